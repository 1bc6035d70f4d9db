// From a drawing to images like those that the model was trained on: 8×8, with the digit as tall as the image.

export const SIDE = 8;
/** Each pixel is the share of ink among this many points, across and down. */
const POINTS = 4;
/** The training digits are at most this wide, over their height. */
const WIDEST = 0.72;
/** Each view leans and widens the digit a little. Their average is steadier than any one. */
const VIEWS = [0, -0.12, 0.12].flatMap((lean) => [1, 0.85, 1.15].map((stretch) => ({ lean, stretch })));

/** @param {ImageData} drawing */
function boxAround({ data, width, height }) {
  let [left, top, right, bottom] = [width, height, 0, 0];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      if (data[4 * (y * width + x) + 3] === 0) continue;
      [left, right] = [Math.min(left, x), Math.max(right, x + 1)];
      [top, bottom] = [Math.min(top, y), Math.max(bottom, y + 1)];
    }
  }
  return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
}

/**
 * A batch of views, the plain one first, or nothing for an empty drawing.
 * @param {ImageData} drawing
 */
export function viewsOf(drawing) {
  const box = boxAround(drawing);
  if (box.width <= 0) return undefined;
  /** @type {(x: number, y: number) => number} */
  const ink = (x, y) =>
    x < 0 || x >= drawing.width
      ? 0
      : drawing.data[4 * (Math.floor(y) * drawing.width + Math.floor(x)) + 3] / 255;

  const data = new Float32Array(VIEWS.length * SIDE * SIDE);
  const across = Math.max(box.width / WIDEST, box.height);
  const offset = (/** @type {number} */ point) => (point + 0.5) / (SIDE * POINTS) - 0.5;
  VIEWS.forEach(({ lean, stretch }, view) => {
    for (let row = 0; row < SIDE * POINTS; row++) {
      for (let column = 0; column < SIDE * POINTS; column++) {
        const x = box.x + (offset(column) / stretch + lean * offset(row)) * across;
        const pixel = (view * SIDE + Math.floor(row / POINTS)) * SIDE + Math.floor(column / POINTS);
        data[pixel] += ink(x, box.y + offset(row) * box.height) / POINTS ** 2;
      }
    }
  });
  return { type: /** @type {const} */ ("float32"), dims: [VIEWS.length, 1, SIDE, SIDE], data };
}
