// The heat map. It is painted once an update, a pixel a pair; zooming and panning only copy from that image.

import { RAMP, SHADES, TICKS_MS, putPixels, shadeOf, themeColor, themePixel } from "./colors.js";
import { byId, count, element, fill, ms } from "./elements.js";
import { SOURCES } from "./matrix.js";

const LABEL_HEIGHT_PX = 11;
const LABEL_GAP_PX = 5;
const MAX_LABEL_CHARACTERS = 18;
const SMALLEST_DOTTED_CELL_PX = 6;
// An unreachable pair stays visible when its cell is under a pixel.
const SMALLEST_CUT_PX = 3;
// Past this, unreachable pairs are plain to see without being enlarged.
const MAX_ENLARGED_CUTS = 20_000;
const SMALLEST_NUMBERED_CELL_PX = 34;
const FEWEST_CELLS = 8;
const DRAG_PX = 4;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
// Names that are alike differ at the end.
const shorten = (name) => (name.length > MAX_LABEL_CHARACTERS ? `${name.slice(0, 6)}…${name.slice(7 - MAX_LABEL_CHARACTERS)}` : name);

export class HeatMap {
  #canvas = byId("map");
  #image = document.createElement("canvas");
  #matrix;
  #order = [];
  #names = [];
  #cuts = [];
  #selected = [];
  #bySource = false;
  // The cells in view: the first row and column, and how many of each.
  #view = { row: 0, column: 0, span: 0 };
  #marginPx = 0;
  #cellPx = 1;
  #press = null;

  /** `onPick(from, to)` is called for a click on a cell. A click on a name picks its cell on the diagonal. */
  constructor(onPick) {
    const canvas = this.#canvas;
    putPixels(byId("ramp"), RAMP, SHADES);
    fill("ticks", ...TICKS_MS.map((tick, at) => element("span", {}, at ? tick : `${tick} ms`)));
    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#paint());
    canvas.addEventListener("pointerdown", (event) => {
      this.#press = { x: event.clientX, y: event.clientY, view: this.#view, dragged: false };
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => (this.#press ? this.#drag(event) : this.#hover(event)));
    canvas.addEventListener("pointerup", (event) => {
      const cell = this.#cellAt(event);
      if (cell && this.#press && !this.#press.dragged) onPick(...cell.map((place) => this.#names[place]));
    });
    canvas.addEventListener("lostpointercapture", () => (this.#press = null));
    canvas.addEventListener("pointerleave", () => (byId("tooltip").hidden = true));
    canvas.addEventListener("dblclick", () => this.zoom(2));
  }

  /** The names as they are drawn. */
  get names() {
    return this.#names;
  }

  /** `order` has places in the matrix. A map of another subject starts zoomed out. */
  show(matrix, order, isAnotherSubject) {
    const fitted = isAnotherSubject || this.#view.span >= this.#names.length;
    this.#matrix = matrix;
    this.#order = order;
    this.#names = order.map((host) => matrix.names[host]);
    this.#setView(fitted ? { ...this.#view, span: Infinity } : this.#view);
    if (isAnotherSubject) byId("tooltip").hidden = true;
    this.#paint();
  }

  colorBySource(bySource) {
    this.#bySource = bySource;
    this.#paint();
  }

  select(from, to) {
    this.#selected = [from, to];
    this.#draw();
  }

  /** Zooms in on the selected pair, if there is one; otherwise about the middle. */
  zoom(factor) {
    const view = this.#view;
    const span = Math.max(view.span / factor, FEWEST_CELLS);
    const middle = [view.row + view.span / 2, view.column + view.span / 2];
    const [row, column] = (factor > 1 && this.#selectedCell()) || middle;
    this.#setView({ row: row - span / 2, column: column - span / 2, span });
    this.#draw();
  }

  #selectedCell() {
    const cell = this.#selected.map((name) => this.#names.indexOf(name));
    return cell.length && !cell.includes(-1) ? cell : null;
  }

  #setView({ row, column, span }) {
    const size = this.#names.length;
    span = Math.min(Math.round(span), size);
    const first = (place) => clamp(Math.round(place) || 0, 0, size - span);
    this.#view = { row: first(row), column: first(column), span };
    this.#canvas.classList.toggle("zoomed", span < size);
  }

  #paint() {
    if (!this.#matrix) return;
    const order = this.#order, size = order.length;
    const flat = Object.fromEntries(Object.entries(SOURCES).map(([letter, name]) => [letter, themePixel(name === "self" ? "card" : name)]));
    const pixels = new Uint32Array(size * size);
    this.#cuts = [];
    for (let row = 0; row < size; row++) {
      const rttMs = this.#matrix.rtt_ms[order[row]], sources = this.#matrix.sources[order[row]];
      for (let column = 0; column < size; column++) {
        const value = rttMs[order[column]], source = sources[order[column]];
        pixels[row * size + column] = value && !this.#bySource ? RAMP[shadeOf(value)] : flat[source];
        if (source === "u" && this.#cuts.length < MAX_ENLARGED_CUTS) this.#cuts.push([row, column]);
      }
    }
    putPixels(this.#image, pixels, size);
    this.#draw();
  }

  #draw() {
    const canvas = this.#canvas, widthPx = canvas.clientWidth;
    if (!this.#matrix || !widthPx) return;
    canvas.width = canvas.height = Math.round(widthPx * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `${LABEL_HEIGHT_PX}px system-ui, sans-serif`;
    const longest = this.#names.reduce((most, name) => (name.length > most.length ? name : most));
    this.#marginPx = Math.ceil(Math.min(1.1 * context.measureText(shorten(longest)).width, widthPx / 5)) + LABEL_GAP_PX;
    const { row, column, span } = this.#view, sidePx = widthPx - this.#marginPx;
    this.#cellPx = sidePx / span;

    context.translate(this.#marginPx, this.#marginPx);
    this.#drawLabels(context);
    context.beginPath();
    context.rect(0, 0, sidePx, sidePx);
    context.clip();
    context.imageSmoothingEnabled = this.#cellPx * devicePixelRatio < 1;
    context.drawImage(this.#image, column, row, span, span, 0, 0, sidePx, sidePx);

    const dotted = !this.#bySource && this.#cellPx >= SMALLEST_DOTTED_CELL_PX;
    byId("legend").className = this.#bySource ? "by-source" : dotted ? "dotted" : "undotted";
    if (dotted) this.#drawMarks(context);
    context.fillStyle = themeColor("unreachable");
    for (const cut of this.#cuts) context.fillRect(...this.#square(cut, SMALLEST_CUT_PX));
    this.#drawSelection(context);
  }

  /** Where every name does not fit, every second, third, ... is drawn. */
  #drawLabels(context) {
    const { row, column, span } = this.#view, roomPx = this.#marginPx - LABEL_GAP_PX;
    const step = Math.ceil((this.#cellPx >= LABEL_HEIGHT_PX ? 1 : 2 * LABEL_HEIGHT_PX) / this.#cellPx);
    Object.assign(context, { fillStyle: themeColor("quiet"), textBaseline: "middle" });
    for (let at = Math.floor((step - 1) / 2); at < span - (step - 1) / 2; at += step) {
      const middlePx = (at + 0.5) * this.#cellPx;
      context.textAlign = "right";
      context.fillText(shorten(this.#names[row + at]), -LABEL_GAP_PX, middlePx, roomPx);
      context.rotate(-Math.PI / 2);
      context.textAlign = "left";
      context.fillText(shorten(this.#names[column + at]), LABEL_GAP_PX, middlePx, roomPx);
      context.rotate(Math.PI / 2);
    }
  }

  /** A dot for each measurement, and the RTT where there is room. */
  #drawMarks(context) {
    const { row, column, span } = this.#view, cellPx = this.#cellPx;
    const numbered = cellPx >= SMALLEST_NUMBERED_CELL_PX;
    context.textAlign = "center";
    for (let y = 0; y < span; y++) {
      for (let x = 0; x < span; x++) {
        const a = this.#order[row + y], b = this.#order[column + x], rttMs = this.#matrix.rtt_ms[a][b];
        if (!rttMs) continue;
        const xPx = (x + 0.5) * cellPx, yPx = (y + 0.5) * cellPx;
        context.fillStyle = shadeOf(rttMs) > 0.65 * SHADES ? "#fffd" : "#000b";
        if (numbered) context.fillText(rttMs.toFixed(rttMs >= 10 ? 0 : rttMs >= 1 ? 1 : 2), xPx, yPx);
        if (this.#matrix.sources[a][b] !== "m") continue;
        context.beginPath();
        context.arc(xPx, yPx + numbered * LABEL_HEIGHT_PX, numbered ? 2 : clamp(cellPx / 9, 1, 4), 0, 2 * Math.PI);
        context.fill();
      }
    }
  }

  #drawSelection(context) {
    const cell = this.#selectedCell();
    if (!cell) return;
    for (const [strokeStyle, lineWidth] of [["#fff", 4], ["#000", 2]]) {
      Object.assign(context, { strokeStyle, lineWidth }).strokeRect(...this.#square(cell, 10));
    }
  }

  #square([row, column], smallestPx) {
    const sidePx = Math.max(this.#cellPx, smallestPx);
    const start = (cells) => (cells + 0.5) * this.#cellPx - sidePx / 2;
    return [start(column - this.#view.column), start(row - this.#view.row), sidePx, sidePx];
  }

  #cellAt({ offsetX, offsetY }) {
    const [y, x] = [offsetY, offsetX].map((px) => Math.floor((px - this.#marginPx) / this.#cellPx));
    const { row, column, span } = this.#view;
    if (Math.max(x, y) < 0 || Math.max(x, y) >= span) return null;
    return [y < 0 ? column + x : row + y, x < 0 ? row + y : column + x];
  }

  #drag({ clientX, clientY }) {
    const { x, y, view } = this.#press;
    this.#press.dragged ||= Math.hypot(clientX - x, clientY - y) > DRAG_PX;
    if (!this.#press.dragged) return;
    byId("tooltip").hidden = true;
    const row = view.row - (clientY - y) / this.#cellPx, column = view.column - (clientX - x) / this.#cellPx;
    this.#setView({ row, column, span: view.span });
    this.#draw();
  }

  #hover(event) {
    const tooltip = byId("tooltip"), cell = this.#cellAt(event);
    tooltip.hidden = !cell;
    if (!cell) return;
    const [a, b] = cell.map((place) => this.#order[place]);
    const { names, sizes, rtt_ms, sources } = this.#matrix;
    const value = rtt_ms[a][b] === null ? "" : `${ms(rtt_ms[a][b])}, `;
    const ends = a === b && sizes?.[a] > 1 ? `${names[a]}: ${count(sizes[a])} hosts. Click to open.` : `${names[a]} → ${names[b]}`;
    tooltip.textContent = `${ends}\n${value}${SOURCES[sources[a][b]]}`;
    tooltip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tooltip.offsetWidth - 20)}px`;
    tooltip.style.top = `${Math.max(event.clientY - tooltip.offsetHeight - 8, 0)}px`;
  }
}
