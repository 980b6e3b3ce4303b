// Everything on the page that is text.

import { queryString } from "./api.js";
import { byId, count, duration, element, fill, ms, percent, quiet, table } from "./elements.js";

export const LISTED = 6;
// A median of fewer checked predictions is mostly chance.
const FEWEST_SAMPLES = 8;
// A smaller cluster gives the model little to learn from, and has little need of it.
const FEWEST_MEMBERS = 30;
// Suggestions for the tag filter. Any other tag can still be typed.
const MAX_SUGGESTED_TAGS = 1000;

const WHY_NO_RTT = {
  unreachable: "The path is known to fail, or one end is down.",
  unknown: "Too little is known yet.",
};

/** A link that changes what is picked. */
function link(text, changes) {
  return element("a", { href: `#${queryString({ ...choice(), ...changes })}` }, text);
}

function firstFew(items, describe) {
  const more = items.length > LISTED ? ` and ${count(items.length - LISTED)} more` : "";
  return items.slice(0, LISTED).map(describe).join(", ") + more;
}

/** What the reader has picked. It lives in the address, so that a view can be shared. */
export function choice() {
  return { from: "", to: "", tag: "", site: "", show: "", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

export function showNotice(id, text) {
  byId(id).hidden = !text;
  fill(id, text);
}

export function showStatus({ name, version, members, problems }) {
  document.title = `dmfpeer: ${name}`;
  byId("from").placeholder = name;
  fill("identity", `as seen from ${name} · version ${version}`);
  fill("problems", ...problems.map((problem) => element("p", { className: "notice" }, problem)));
  const others = Object.entries(members).filter(([state, hosts]) => hosts && state !== "alive");
  fill("members", count(members.alive));
  fill("members-note", others.map(([state, hosts]) => `${count(hosts)} ${state}`).join(", ") || "none down");
}

export function showAccuracy({ members, accuracy: { samples, median_relative_error, interval_coverage } }) {
  if (members.alive < FEWEST_MEMBERS) {
    fill("accuracy", quiet(`Scored from ${FEWEST_MEMBERS} members on. A smaller cluster can measure every pair.`));
  } else if (samples < FEWEST_SAMPLES) {
    fill("accuracy", quiet(`Not scored yet: ${samples} of the ${FEWEST_SAMPLES} checks needed.`));
  } else {
    const within = interval_coverage === null ? "" : `; ${percent(interval_coverage, 0)} were within the 90% interval`;
    const basis = `On the last ${samples} measurements that the model was not trained on${within}.`;
    fill("accuracy", element("p", {}, `Median error ${percent(median_relative_error)}`), quiet(basis));
  }
}

export function showPeers(peers) {
  const options = (values) => values.map((value) => element("option", { value }));
  const tags = new Set(peers.flatMap((peer) => Object.entries(peer.tags).map((tag) => tag.join("="))));
  fill("hosts", ...options(peers.map((peer) => peer.name)));
  fill("tags", ...options([...tags].sort().slice(0, MAX_SUGGESTED_TAGS)));
  const down = peers.filter(({ state }) => state === "suspect" || state === "dead");
  const listed = firstFew(down, ({ name, state }) => `${name} (${state})`);
  showNotice("down", listed && `Down, and left off the map: ${listed}`);
}

export function showMisplaced(misplaced) {
  const listed = firstFew(misplaced, ({ name, tag, expected }) => `${name} (${tag}, but among ${expected})`);
  showNotice("misplaced", listed && `Tags that contradict the measured place: ${listed}`);
}

/** The way back out of a site, and the ways further in. */
export function showSites(tree, site) {
  const open = (name) => link(name || "All", { site: name, show: "" });
  const outer = site ? ["", ...tree.path(site).slice(0, -1)] : [];
  fill("path", ...outer.flatMap((name) => [open(name), " › "]), site);
  const rows = tree.inner(site).map(({ name, hosts }) => [open(name), count(hosts.length)]);
  byId("sites-card").hidden = !rows.length;
  fill("sites-title", site ? `Sites in ${site}` : "Sites");
  fill("sites", table(["Site", "Hosts"], rows));
}

export function showPairs(pairs) {
  const all = Object.values(pairs).reduce((sum, number) => sum + number);
  const shares = [[pairs.m, "measured"], [pairs.p, "predicted"], [pairs.u, "unreachable"], [pairs["?"], "unknown"]];
  fill("pairs", count(all));
  fill("pairs-note", shares.filter(([number]) => number).map(([number, name]) => `${count(number)} ${name}`).join(", "));
}

export function clearSummary() {
  fill("pairs", "–");
  fill("pairs-note");
}

export function showNearest({ from, peers }, tag) {
  fill("nearest-title", `Nearest to ${from}${tag && `, with ${tag}`}`);
  const rows = peers.map(({ name, rtt_ms, source, loss }) => [link(name, { from, to: name }), source, percent(loss), ms(rtt_ms)]);
  fill("nearest", rows.length ? table(["Peer", "Source", "Loss", "RTT"], rows) : quiet("No such peer has a known RTT."));
}

export function showAnswer({ rtt_ms, source, predicted_ms, low_ms, high_ms, age_s, loss, jitter_ms }, [relay]) {
  const badge = element("span", { className: `source ${source}` }, source);
  const details = [];
  if (source === "measured" || source === "predicted") {
    details.push(`90% interval ${ms(low_ms)} to ${ms(high_ms)} · ${duration(age_s)} old`);
    details.push(`Loss ${percent(loss)} · jitter ${ms(jitter_ms)}`);
  }
  if (source === "measured" && predicted_ms !== null) details.push(`The model predicts ${ms(predicted_ms)}.`);
  if (source in WHY_NO_RTT) details.push(WHY_NO_RTT[source]);
  if (relay) details.push(`Through ${relay.name} it would take ${ms(relay.rtt_ms)}.`);
  fill("answer", element("p", { className: "headline" }, rtt_ms === null ? "No RTT" : ms(rtt_ms), badge), ...details.map(quiet));
}
