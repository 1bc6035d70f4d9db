// Chooses, fetches and checks the code, and makes the first instance.

/**
 * @import * as api from "./api.js"
 * @import { Exports, Variant } from "./generated.js"
 */
import { FINGERPRINT, MOST_WORKERS, VARIANTS } from "./generated.js";
import { checkHandlers } from "./host.js";
import { Instance, allocate } from "./instance.js";
import { Model, extension } from "./model.js";
import { SLICE_MS, inSlices } from "./slices.js";
import { Reader, locate, rethrow } from "./sources.js";
import { classOf } from "./tensors.js";
import { decodeUtf8 } from "./utf8.js";
import { beginDownloads, loadWeights, partsOf } from "./weights.js";

export const OPTIONS = ["wasm", "weights", "hostOps", "threads", "onProgress", "signal"];

/** @param {api.LoadOptions} options */
function checkOptions(options) {
  if (classOf(options) !== "Object" || Object.keys(options).some((key) => !OPTIONS.includes(key))) {
    throw new TypeError(`load takes nothing, or { ${OPTIONS.join(", ")} }`);
  }
  const { threads = 1, onProgress = () => {}, hostOps = {} } = options;
  if (!Number.isInteger(threads) || threads < 1 || threads > MOST_WORKERS) {
    throw new TypeError(`the threads option must be a whole number from 1 to ${MOST_WORKERS}`);
  }
  if (typeof onProgress !== "function") throw new TypeError("the onProgress option must be a function");
  checkHandlers(hostOps);
}

/** @param {Variant} variant */
function isExact({ passes }) {
  if (!passes) return true;
  try {
    const { exports } = new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array(passes)));
    return /** @type {(zero: number) => number} */ (exports.probe)(0) === 1;
  } catch {
    return false;
  }
}

/** @param {number | undefined} threads */
function fastestVariant(threads) {
  const canRun = (/** @type {Variant} */ variant) =>
    (variant.suits?.(threads) ?? true) &&
    (!variant.valid || WebAssembly.validate(new Uint8Array(variant.valid))) &&
    isExact(variant);
  return /** @type {Variant} */ (VARIANTS.find(canRun));
}

/** @param {Reader} reader */
async function compile(reader) {
  const bytes = await reader.whole();
  reader.refuseStandIn(bytes, "WebAssembly");
  return WebAssembly.compile(bytes).catch(rethrow(`cannot compile ${reader.name}`));
}

/**
 * @param {WebAssembly.Module} module
 * @param {string} name
 * @param {number | undefined} threads
 */
async function instantiate(module, name, threads) {
  const [section = new ArrayBuffer(0)] = WebAssembly.Module.customSections(module, "tensmith");
  const stamp = decodeUtf8(new Uint8Array(section));
  const variant = VARIANTS.find(({ file }) => stamp === `${FINGERPRINT} ${file}`);
  if (!variant) {
    throw new Error(`${name} was not compiled with this model.js: use the files of one package together`);
  }
  if (!isExact(variant)) {
    throw new Error(`${name} needs an exact relaxed dot product, which this engine lacks: use model.wasm`);
  }
  if (variant.instantiate) return variant.instantiate(module, name, threads);
  const { exports } = await WebAssembly.instantiate(module);
  return /** @type {Exports} */ (/** @type {unknown} */ (exports));
}

/** @type {typeof api.load} */
export async function load(options = {}) {
  checkOptions(options);
  const { hostOps = {}, threads, onProgress, signal } = options;
  signal?.throwIfAborted();
  const wasm = options.wasm ?? locate("wasm", fastestVariant(threads));
  const binary = wasm instanceof WebAssembly.Module ? undefined : new Reader("wasm", wasm);
  const parts = partsOf(options.weights);
  const closeAll = () => [binary, ...parts.map(({ reader }) => reader)].forEach((reader) => reader?.close());
  /** @type {Exports | undefined} */
  let code;
  const giveUp = () => (closeAll(), code?.stop?.());
  signal?.addEventListener("abort", giveUp);
  try {
    binary?.open();
    beginDownloads(parts);
    code = await instantiate(
      binary ? await compile(binary) : wasm,
      binary?.name ?? "the wasm option",
      threads,
    );
    const [weights] = await Promise.all([loadWeights(code, parts, onProgress), code.started]);
    const derived = allocate(code, Math.max(code.derived_bytes() >>> 0, 1), "the transformed weights");
    const instance = new Instance(code, weights, derived);
    code.prepare(instance.address);
    instance.check(await inSlices((budget) => (signal?.throwIfAborted(), instance.step(budget)), SLICE_MS));
    signal?.throwIfAborted();
    // From here on an abort is too late, and must not stop the model's workers.
    signal?.removeEventListener("abort", giveUp);
    closeAll();
    return new Model(instance, hostOps, await extension.accelerate?.(instance, options));
  } catch (error) {
    giveUp();
    throw signal?.aborted ? signal.reason : error;
  } finally {
    signal?.removeEventListener("abort", giveUp);
  }
}
