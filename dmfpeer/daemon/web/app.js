// Ties the controls, the daemon's answers and the panels together.

import { Refusal, ask, askDistances, poll, queryString } from "./api.js";
import { byId, fill, quiet } from "./elements.js";
import { HeatMap } from "./heatmap.js";
import { abovePrediction, summarize } from "./matrix.js";
import * as panels from "./panels.js";

const { choice } = panels;
const map = new HeatMap((from, to) => choose({ from, to }));
let shown = {};

function choose(changes) {
  location.hash = queryString({ ...choice(), ...changes });
}

/** Only fields whose choice has changed are set, since another may be half typed. */
function showChoice() {
  const chosen = choice();
  for (const id of ["from", "to", "tag"]) {
    if (chosen[id] !== shown[id]) byId(id).value = chosen[id];
  }
  byId("csv").search = queryString({ format: "csv", tag: chosen.tag });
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
  panels.showStatus(await ask("status", {}, signal));
  showOffline(false);
}

async function loadPeers(signal) {
  panels.showPeers((await ask("peers", {}, signal)).peers);
}

async function loadMap(signal) {
  const { tag } = choice();
  const matrix = await ask("matrix", { tag }, signal);
  const { pairs, longestMs, measured } = summarize(matrix);
  panels.showPairs(pairs);
  if (matrix.names.length < 2) {
    showMapMessage(tag ? `Fewer than two live members have the tag ${tag}.` : "No other host is known yet. Start one with --join.");
  } else {
    showMapMessage("");
    map.show(matrix, longestMs);
    fill("as-of", new Date().toLocaleTimeString());
  }
  // Asking for these predictions alone halves the daemon's work, against a second matrix.
  try {
    panels.showSlow(abovePrediction(await askDistances(measured, signal)));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    fill("slow", quiet(error.message));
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
    fill("answer", quiet("Type a name or an address, or click the map."));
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
  if (choice().tag !== shown.tag) refreshMap();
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
byId("mode").addEventListener("change", ({ target }) => map.colorBySource(target.value === "source"));
byId("zoom-in").addEventListener("click", () => map.zoom(2));
byId("zoom-out").addEventListener("click", () => map.zoom(1 / 2));
byId("zoom-fit").addEventListener("click", () => map.zoom(0));
