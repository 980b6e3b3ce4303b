// The tree of sites, and what the map shows of it.

// So few hosts are easier to read one by one.
const FEW_HOSTS = 16;
// The daemon's limit for a matrix.
const MAX_HOSTS = 2000;

/** rack-9 comes before rack-10. */
const byName = new Intl.Collator("en", { numeric: true }).compare;

export class SiteTree {
  #sites;
  #members;
  #innermost = new Map();

  /** `sites` is as /v1/sites lists them, outer before inner. `members` counts the live ones. */
  constructor(sites, members) {
    this.#sites = new Map(sites.map((site) => [site.name, site]));
    this.#members = members;
    for (const { name, hosts } of sites) for (const host of hosts) this.#innermost.set(host, name);
  }

  has(name) {
    return this.#sites.has(name);
  }

  /** Here and below, the name "" is the whole fleet. */
  size(name) {
    return this.#sites.get(name)?.hosts.length ?? this.#members;
  }

  inner(name) {
    return [...this.#sites.values()].filter(({ parent }) => (parent ?? "") === name).sort((a, b) => byName(a.name, b.name));
  }

  /** From the outermost site down to this one. */
  path(name) {
    return this.has(name) ? [...this.path(this.#sites.get(name).parent), name] : [];
  }

  /** Whether the map of a site is best drawn by its inner sites. */
  isBestGrouped(name) {
    const size = this.size(name);
    return size > MAX_HOSTS || (size > FEW_HOSTS && this.#isMostlyInSites(name));
  }

  /**
   * Places in `names`, site by site and then by name, so that no change of an RTT moves anything.
   * Null where most hosts are in no site.
   */
  order(names, within) {
    if (!within && !this.#isMostlyInSites(within)) return null;
    const keys = names.map((name) => (this.has(name) ? this.path(name) : [...this.path(this.#innermost.get(name)), "", name]));
    const compare = (a, b) => {
      const at = a.findIndex((part, depth) => part !== b[depth]);
      return at < 0 ? 0 : !a[at] - !b[at] || byName(a[at], b[at] ?? "");
    };
    return [...names.keys()].sort((a, b) => compare(keys[a], keys[b]));
  }

  #isMostlyInSites(name) {
    return 2 * this.inner(name).reduce((sum, { hosts }) => sum + hosts.length, 0) > this.size(name);
  }
}
