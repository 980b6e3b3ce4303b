// The heat map's colors, as the 32-bit pixels of an ImageData.

// One logarithmic scale for every map, so that a color always means the same: a rack is yellow, a zone green,
// a region teal, a continent blue, an ocean dark purple. There is no red, which is kept for unreachable pairs.
const SHORTEST_MS = 0.03, LONGEST_MS = 300;
export const TICKS_MS = [0.03, 0.3, 3, 30, 300];
const STOPS = [
  [255, 252, 205], [250, 224, 96], [140, 206, 100], [66, 186, 150], [52, 168, 190],
  [84, 146, 226], [66, 98, 208], [88, 50, 156], [34, 12, 62],
];
export const SHADES = 256;

const pixel = (red, green, blue) => new Uint32Array(Uint8Array.of(red, green, blue, 255).buffer)[0];

export const RAMP = Uint32Array.from({ length: SHADES }, (_, shade) => {
  const position = (shade / SHADES) * (STOPS.length - 1);
  const below = Math.floor(position), part = position - below;
  return pixel(...STOPS[below].map((value, channel) => value + part * (STOPS[below + 1][channel] - value)));
});

export function shadeOf(rttMs) {
  const share = Math.log(rttMs / SHORTEST_MS) / Math.log(LONGEST_MS / SHORTEST_MS);
  return Math.min(Math.max(Math.floor(SHADES * share), 0), SHADES - 1);
}

/** A color of the style sheet, as #rrggbb. */
export function themeColor(name) {
  const context = document.createElement("canvas").getContext("2d");
  context.fillStyle = getComputedStyle(document.body).getPropertyValue(`--${name}`);
  return context.fillStyle;
}

export const themePixel = (name) => pixel(...themeColor(name).match(/\w\w/g).map((hex) => parseInt(hex, 16)));

export function putPixels(canvas, pixels, width) {
  Object.assign(canvas, { width, height: pixels.length / width });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), width), 0, 0);
}
