// Building elements and formatting numbers. Names come from other hosts: they only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const quiet = (text) => element("p", { className: "quiet" }, text);

export function table(titles, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, row("th", titles), ...rows.map((cells) => row("td", cells)));
}

/** An element that would not change is left alone, so that focus and selected text survive a refresh. */
export function fill(id, ...children) {
  const present = byId(id);
  const fresh = present.cloneNode();
  for (const child of children) fresh.append(child);
  if (!fresh.isEqualNode(present)) present.replaceChildren(...fresh.childNodes);
}

export const ms = (value) => (value === null ? "–" : `${value.toFixed(value >= 10 ? 1 : value >= 1 ? 2 : 3)} ms`);
export const percent = (share, digits = 1) => (share === null ? "–" : `${(100 * share).toFixed(digits)}%`);
export const count = (number) => number.toLocaleString("en-US");
export const duration = (s) => (s >= 7200 ? `${Math.round(s / 3600)} h` : s >= 120 ? `${Math.round(s / 60)} min` : `${Math.round(s)} s`);
