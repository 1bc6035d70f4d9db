// Times the packages that `tensmith bench --write-profile` serves, and posts the times. measure.rs has the other side.

/**
 * @import * as api from "../../../package/js/api.js"
 * @typedef {{ feeds: (rows: number) => api.Inputs, model: api.Model & { device: { reason?: string } } }} Probe
 */

/** A probe grows until it takes this much longer than it does with no rows. */
const LONG_ENOUGH_MS = 8;
const REPEATS = 9;

/**
 * The median time of a run.
 * @param {Probe} probe
 * @param {number} rows
 * @param {boolean} onGpu
 */
async function time({ model, feeds }, rows, onGpu) {
  const inputs = feeds(rows);
  /** @type {number[]} */
  const times = [];
  for (let spent = 0; times.length < (spent > 50 * LONG_ENOUGH_MS ? 3 : REPEATS);) {
    // Several runs in a row, where one is too short for the clock.
    const start = performance.now();
    let runs = 0;
    for (; performance.now() - start < 1; runs++) await model.run(inputs, { sliceMs: Infinity });
    times.push((performance.now() - start) / runs);
    spent += performance.now() - start;
  }
  if (onGpu && model.device.reason) throw new Error(model.device.reason);
  return times.sort((a, b) => a - b)[times.length >> 1];
}

/**
 * @param {{ name: string, mostRows: number }} probe
 * @param {GPUDevice | undefined} device
 */
async function measure({ name, mostRows }, device) {
  const folder = `${device ? "webgpu" : "cpu"}/${name}`;
  const { load } = await import(`./${folder}/model.js`);
  /** @type {Probe["model"]} */
  const model = await load(device ? { device } : {});
  /** @param {number} rows */
  const feeds = (rows) => {
    const tensors = model.inputs.map(({ name, type, dims: declared }) => {
      const dims = declared.map((length) => (typeof length === "string" ? rows : length));
      const length = dims.reduce((count, dim) => count * dim, 1);
      const data = type === "uint8" ? new Uint8Array(length).fill(3) : new Float32Array(length).fill(0.3);
      return [name, { type, dims, data }];
    });
    return Object.fromEntries(tensors);
  };
  const at = (/** @type {number} */ rows) => time({ model, feeds }, rows, Boolean(device));
  await at(1);
  const fewMs = await at(1);
  let [rows, ms] = [1, fewMs];
  while (rows < mostRows && ms < fewMs + LONG_ENOUGH_MS) ms = await at((rows *= 4));
  model.dispose();
  return [name, { few_ms: fewMs, rows, ms }];
}

async function measureAll() {
  const probes = await (await fetch(new URL("probes.json", import.meta.url))).json();
  const all = async (/** @type {GPUDevice | undefined} */ device) => {
    const entries = [];
    for (const probe of probes) if (device || probe.onCpu) entries.push(await measure(probe, device));
    return Object.fromEntries(entries);
  };
  // A browser that has only just started may have no adapter yet.
  const cpu = await all(undefined);
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  const { vendor, architecture, description } = adapter?.info ?? {};
  return {
    adapter: [vendor, architecture, description].filter(Boolean).join(" "),
    cpu,
    webgpu: adapter ? await all(await adapter.requestDevice()) : null,
  };
}

const results = await measureAll().then(
  (done) => ({ done }),
  (error) => ({ failed: `${error}` }),
);
await fetch(new URL("results", import.meta.url), { method: "POST", body: JSON.stringify(results) });
globalThis.document?.body.replaceChildren("Done. You may close this page.");
