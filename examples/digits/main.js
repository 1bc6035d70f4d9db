/* global ImageData, document, requestAnimationFrame */
import { load } from "./package/model.js";
import { SIDE, viewsOf } from "./pixels.js";

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [pad, seen, wave] = ["pad", "seen", "wave"].map((id) => {
  const canvas = /** @type {HTMLCanvasElement} */ (element(id));
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { willReadFrequently: true }));
});
const say = (/** @type {string} */ text) => (element("status").textContent = text);

const bars = Array.from({ length: 10 }, (_, digit) => {
  const [row, bar] = [document.createElement("li"), document.createElement("progress")];
  row.append(`${digit}`, Object.assign(bar, { value: 0 }));
  element("bars").append(row);
  return bar;
});

/**
 * JavaScript draws each frame, so the wave would stand still if the model held the thread.
 * @param {number} time
 */
function animate(time) {
  const { width, height } = wave.canvas;
  wave.clearRect(0, 0, width, height);
  wave.fillStyle = "#2563c9";
  wave.beginPath();
  for (let x = 12; x < width; x += 24) {
    const y = height * (0.5 + 0.38 * Math.sin(x / 90 - time / 250));
    wave.moveTo(x, y);
    wave.arc(x, y, 6, 0, 2 * Math.PI);
  }
  wave.fill();
  requestAnimationFrame(animate);
}
requestAnimationFrame(animate);

const model = await load({
  onProgress: ({ loaded, total }) => say(`Loading… ${Math.round((100 * loaded) / total)}%`),
}).catch((error) => Promise.reject((say(error.message), error)));
say("Ready.");

/**
 * @param {number[]} chances
 * @param {Float32Array} [pixels]
 */
function show(chances, pixels) {
  element("digit").textContent = pixels ? `${chances.indexOf(Math.max(...chances))}` : "";
  bars.forEach((bar, digit) => (bar.value = chances[digit] ?? 0));
  const picture = new ImageData(SIDE, SIDE);
  pixels?.subarray(0, SIDE * SIDE).forEach((ink, at) => (picture.data[4 * at + 3] = 255 * ink));
  seen.putImageData(picture, 0, 0);
}

let latest = new AbortController();

/** Reads the drawing as it is now, and gives up on any earlier state of it. */
async function read() {
  latest.abort();
  const { signal } = (latest = new AbortController());
  const image = viewsOf(pad.getImageData(0, 0, pad.canvas.width, pad.canvas.height));
  if (!image) return show([]);
  try {
    const start = performance.now();
    const { probabilities } = await model.run({ image }, { signal });
    const [views] = probabilities.dims;
    const chances = Array(bars.length).fill(0);
    probabilities.data.forEach((chance, at) => (chances[at % bars.length] += chance / views));
    show(chances, image.data);
    say(`Read ${views} views of the drawing in ${(performance.now() - start).toFixed(1)} ms.`);
  } catch (error) {
    if (!signal.aborted) say(`${error}`);
  }
}

Object.assign(pad, { lineWidth: 34, lineCap: "round", strokeStyle: "#1c2430" });
let last = [0, 0];
pad.canvas.onpointerdown = pad.canvas.onpointermove = (event) => {
  const scale = pad.canvas.width / pad.canvas.clientWidth;
  const [x, y] = [event.offsetX * scale, event.offsetY * scale];
  if (event.type === "pointerdown") {
    pad.canvas.setPointerCapture(event.pointerId);
    last = [x, y];
  }
  if (!pad.canvas.hasPointerCapture(event.pointerId)) return;
  pad.beginPath();
  pad.moveTo(last[0], last[1]);
  pad.lineTo(x, y);
  pad.stroke();
  last = [x, y];
  read();
};
element("clear").onclick = () => {
  pad.clearRect(0, 0, pad.canvas.width, pad.canvas.height);
  say("Ready.");
  read();
};
