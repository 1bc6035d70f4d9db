// Does the task that the address names. The page runs it by itself, since a driver's code is exempt from its policy.

/* global AudioWorkletNode, OfflineAudioContext, Worker, location */
import { check, checkMissing } from "./checks.js";
import { report } from "./report.js";

const query = new URLSearchParams(location.search);
const messageFrom = (port) =>
  new Promise((resolve, reject) => {
    port.onmessage = ({ data }) => resolve(data);
    port.onerror = ({ message }) => reject(new Error(message));
  });
const download = async (file) => (await fetch(file)).arrayBuffer();

const tasks = {
  page: check,
  missing: () => checkMissing(location.origin),
  worker: () => messageFrom(new Worker(new URL("./worker.js", import.meta.url), { type: "module" })),
  foreign: async () => (await import(/* @vite-ignore */ `${query.get("from")}/checks.js`)).check(),

  async worklet() {
    const files = {};
    for (const [name, weights] of Object.entries(await (await fetch("weights.json")).json())) {
      files[name] = {
        wasm: await download(`${name}/model.wasm`),
        weights: await Promise.all(weights.map((file) => download(`${name}/${file}`))),
      };
    }
    const context = new OfflineAudioContext(1, 100 * 128, 48_000);
    await context.audioWorklet.addModule("worklet.js");
    const node = new AudioWorkletNode(context, "checks", { processorOptions: files });
    node.connect(context.destination);
    const result = await messageFrom(node.port);
    const sound = (await context.startRendering()).getChannelData(0);
    return { ...result, sum: sound.reduce((sum, sample) => sum + sample) };
  },
};

report(tasks[query.get("task")]);
