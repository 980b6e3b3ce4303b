// The network's health, and its incidents on a timeline.

import { byId, count, duration, element, fill, quiet } from "./elements.js";

// Open ones come first. The command `dmfpeer incidents` lists them all.
const MAX_ROWS = 50;
// The timeline covers the shortest of these that holds every incident. Older starts are cut off.
const SPANS = [[600, "10 minutes"], [3600, "1 hour"], [6 * 3600, "6 hours"], [24 * 3600, "24 hours"]];

function moment(unixS) {
  const date = new Date(1000 * unixS);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

function bar({ started, ended }, nowS, spanS) {
  const ago = (unixS) => 100 * Math.min(Math.max((nowS - unixS) / spanS, 0), 1);
  const made = element("i");
  made.style.right = `${ago(ended ?? nowS)}%`;
  made.style.width = `${ago(started) - ago(ended ?? nowS)}%`;
  return made;
}

function words({ id, kind, started, ended, summary }) {
  const when = ended === null ? `since ${moment(started)}` : `${moment(started)}, for ${duration(ended - started)}`;
  const details = element("span", { className: "quiet" }, `${when} · ${id}`);
  return [element("span", { className: "kind" }, kind), element("span", {}, summary, " ", details)];
}

/** `status` says whether this peer can judge. `nowS` is on the daemon's clock, as the incidents' times are. */
export function showHealth(incidents, { ready, members }, nowS) {
  const open = incidents.filter(({ state }) => state === "open"), closed = incidents.filter(({ state }) => state !== "open");
  const sighted = ready && members.alive > 1;
  byId("health").className = open.length ? "bad" : sighted ? "good" : "";
  fill("health", open.length ? `${count(open.length)} open incident${open.length > 1 ? "s" : ""}` : sighted ? "Healthy" : "Not known");
  fill("health-note", sighted ? `${count(closed.length)} closed in the last day` : "this peer measures no other member");

  const shown = [...open, ...closed].slice(0, MAX_ROWS);
  const [spanS, spanName] = SPANS.find(([length]) => shown.every(({ started }) => started >= nowS - length)) ?? SPANS.at(-1);
  const rows = (content) => shown.map((incident) => element("li", { className: incident.state }, ...content(incident)));
  // The bars move at each refresh. They are kept apart from the words, so that selected text survives.
  fill("incidents", ...rows(words));
  fill("bars", ...rows((incident) => [bar(incident, nowS, spanS)]));
  fill("span", `${spanName} ago`);
  byId("timeline").hidden = byId("axis").hidden = !shown.length;
  const more = incidents.length - shown.length;
  const note = more ? `And ${count(more)} more: see dmfpeer incidents.` : !shown.length && "None in the last day.";
  fill("incidents-note", ...(note ? [quiet(note)] : []));
}
