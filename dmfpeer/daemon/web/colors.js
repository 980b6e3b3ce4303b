// The heat map's colors, as the 32-bit pixels of an ImageData.

// Pale is near. Lightness falls all the way and there is no red, which is kept for unreachable pairs.
const STOPS = [[255, 253, 214], [199, 233, 180], [127, 205, 187], [65, 170, 196], [36, 110, 176], [26, 42, 110]];
export const SHADES = 256;

const pixel = (red, green, blue) => new Uint32Array(Uint8Array.of(red, green, blue, 255).buffer)[0];

export const RAMP = Uint32Array.from({ length: SHADES }, (_, shade) => {
  const position = (shade / SHADES) * (STOPS.length - 1);
  const below = Math.floor(position), part = position - below;
  return pixel(...STOPS[below].map((value, channel) => value + part * (STOPS[below + 1][channel] - value)));
});

/** Shades follow the root of the RTT, so that short paths can be told apart too. */
export const shadeOf = (rttMs, longestMs) => Math.min(SHADES - 1, Math.floor(SHADES * Math.sqrt(rttMs / longestMs)));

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
