// Ties the controls, the daemon's answers and the panels together.

import { Refusal, answeredAtS, ask, poll, queryString } from "./api.js";
import { byId, fill, quiet } from "./elements.js";
import { HeatMap } from "./heatmap.js";
import { showHealth } from "./incidents.js";
import { proximityOrder, summarize } from "./matrix.js";
import * as panels from "./panels.js";
import { SiteTree } from "./sites.js";

const { choice } = panels;
const map = new HeatMap((from, to) => choose(from === to && tree.has(from) ? { site: from, show: "" } : { from, to }));
let shown = {};
let tree, drawnSubject;

const subject = ({ tag, site, show }) => queryString({ tag, site, show });

function choose(changes) {
  location.hash = queryString({ ...choice(), ...changes });
}

/** Only fields whose choice has changed are set, since another may be half typed. */
function showChoice() {
  const chosen = choice();
  for (const id of ["from", "to", "tag"]) {
    if (chosen[id] !== shown[id]) byId(id).value = chosen[id];
  }
  shown = chosen;
}

function showMapMessage(text) {
  panels.showNotice("map-message", text);
  byId("map-body").hidden = Boolean(text);
}

function showOffline(offline) {
  document.body.classList.toggle("stale", offline);
  panels.showNotice("offline", offline ? "The daemon does not answer, so what is shown is out of date. Still trying." : "");
}

/** An error handler that hands a refusal's message to `show`. Any other failure is for the banner. */
const onRefusal = (show) => (error) => (error instanceof Refusal ? show(error.message) : showOffline(true));

async function loadStatus(signal) {
  const [status, { incidents }] = await Promise.all([ask("status", {}, signal), ask("incidents", {}, signal)]);
  panels.showStatus(status);
  panels.showAccuracy(status);
  showHealth(incidents, status, answeredAtS);
  showOffline(false);
}

async function loadPeers(signal) {
  panels.showPeers((await ask("peers", {}, signal)).peers);
}

async function loadMap(signal) {
  const chosen = choice(), { tag, site } = chosen;
  const [{ sites, misplaced }, status] = await Promise.all([ask("sites", {}, signal), ask("status", {}, signal)]);
  tree = new SiteTree(sites, status.members.alive);
  panels.showSites(tree, site);
  panels.showMisplaced(misplaced);
  const by = (chosen.show ? chosen.show === "sites" : tree.isBestGrouped(site)) && "site";
  let matrix = await ask("matrix", { by, site, tag }, signal);
  // A tag may leave only one site, which is then opened.
  for (let inner; by && matrix.names.length === 1 && tree.has((inner = matrix.names[0])); ) {
    matrix = await ask("matrix", { by, site: inner, tag }, signal);
  }
  byId("show").value = by ? "sites" : "hosts";
  byId("csv").search = queryString({ format: "csv", by, site, tag });
  const summary = summarize(matrix);
  panels.showPairs(summary.pairs);
  if (matrix.names.length < 2) {
    showMapMessage(tag ? `Fewer than two live members have the tag ${tag}.` : "No other host is known yet. Start one with --join.");
  } else {
    showMapMessage("");
    const order = tree.order(matrix.names, site) ?? proximityOrder(matrix, summary.longestMs || 1, map.names);
    map.show(matrix, order, drawnSubject !== subject(chosen));
    drawnSubject = subject(chosen);
    fill("as-of", new Date().toLocaleTimeString());
  }
}

async function loadNearest(signal) {
  const { from, tag } = choice();
  panels.showNearest(await ask("nearest", { from, tag, limit: panels.LISTED }, signal), tag);
}

async function loadAnswer(signal) {
  const { from, to } = choice();
  if (!to) {
    map.select();
    fill("answer", quiet("Type a name, an address or a tag, or click the map."));
    return;
  }
  const [answer, { relays }] = await Promise.all([
    ask("distance", { from, to }, signal),
    ask("detour", { from, to, limit: 1 }, signal),
  ]);
  panels.showAnswer(answer, relays);
  map.select(answer.from, answer.to);
}

showChoice();
poll(loadStatus, () => showOffline(true));
poll(loadPeers, () => showOffline(true));
const refreshMap = poll(loadMap, onRefusal((message) => {
  showMapMessage(message);
  panels.clearSummary();
}));
const refreshNearest = poll(loadNearest, onRefusal((message) => {
  fill("nearest-title", "Nearest");
  fill("nearest", quiet(message));
}));
const refreshAnswer = poll(loadAnswer, onRefusal((message) => {
  map.select();
  fill("answer", quiet(message));
}));

addEventListener("hashchange", () => {
  if (subject(choice()) !== subject(shown)) refreshMap();
  showChoice();
  refreshAnswer();
  refreshNearest();
});
for (const [form, fields] of [["lookup", ["from", "to"]], ["filter", ["tag"]]]) {
  for (const type of ["submit", "change"]) {
    byId(form).addEventListener(type, (event) => {
      event.preventDefault();
      choose(Object.fromEntries(fields.map((id) => [id, byId(id).value.trim()])));
    });
  }
}
byId("show").addEventListener("change", ({ target }) => choose({ show: target.value }));
byId("mode").addEventListener("change", ({ target }) => map.colorBySource(target.value === "source"));
byId("zoom-in").addEventListener("click", () => map.zoom(2));
byId("zoom-out").addEventListener("click", () => map.zoom(1 / 2));
byId("zoom-fit").addEventListener("click", () => map.zoom(0));
