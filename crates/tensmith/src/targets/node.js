// Serves `tensmith run` and `tensmith bench` on standard input and output. node.rs has the other side.

/**
 * @import * as api from "../../../package/js/api.js"
 * @import { Exports } from "../../../package/js/generated.js"
 * @typedef {{ name: string, type: api.TensorType, dims: number[], bytes: number }} Described
 * @typedef {{ ms: number, atLeast: number }} Repeat
 * @typedef {{ folder: string, threads: number, repeat: Repeat, feeds: api.Inputs }} Request
 * @typedef {{ done: unknown, data?: ArrayBufferView[] }} Answer
 */
import { readSync, writeSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const LARGEST_TRANSFER = 1 << 30;
const PAUSED = 1;
const ONE_STEP = -1;

/**
 * Gives no bytes if the input ends first.
 * @param {number} length
 */
function read(length) {
  const bytes = new Uint8Array(length);
  for (let at = 0; at < length;) {
    const count = readSync(0, bytes, at, Math.min(length - at, LARGEST_TRANSFER), null);
    if (!count) return new ArrayBuffer(0);
    at += count;
  }
  return bytes.buffer;
}

/** @param {ArrayBufferView} view */
function write({ buffer, byteOffset, byteLength }) {
  for (let at = 0; at < byteLength;) {
    at += writeSync(1, new Uint8Array(buffer, byteOffset + at, Math.min(byteLength - at, LARGEST_TRANSFER)));
  }
}

/**
 * A typed array's class is named after its elements: `Float32Array`, `BigUint64Array`.
 * @param {Described} tensor
 */
function readTensor({ name, type, dims, bytes }) {
  if (type === "string") {
    const [width, rows] = [dims.pop() ?? 0, Buffer.from(read(bytes))];
    const text = (/** @type {unknown} */ _, /** @type {number} */ row) =>
      rows.toString("utf8", row * width, (row + 1) * width).split("\0", 1)[0];
    return [name, { type, dims, data: Array.from({ length: bytes / width }, text) }];
  }
  const element = { bool: "uint8", float16: "uint16" }[/** @type {string} */ (type)] ?? type;
  const array = `${/int64/.test(type) ? "Big" : ""}${element[0].toUpperCase()}${element.slice(1)}Array`;
  return [name, { type, dims, data: new (Reflect.get(globalThis, array))(read(bytes)) }];
}

/**
 * Strings travel as rows of UTF-8.
 * @param {api.Tensor} tensor
 */
function padded({ type, dims, data }) {
  if (!Array.isArray(data)) return { type, dims, data };
  const width = data.reduce((most, text) => Math.max(most, Buffer.byteLength(text)), 1);
  const rows = Buffer.alloc(data.length * width);
  data.forEach((text, row) => rows.write(text, row * width));
  return { type, dims: [...dims, width], data: rows };
}

/**
 * @template T
 * @param {Repeat} limits
 * @param {() => T} measure
 */
function repeatedly({ ms, atLeast }, measure) {
  const results = [];
  const deadline = performance.now() + ms;
  while (results.length < atLeast || performance.now() < deadline) {
    if (restored) model.restoreState(restored);
    else model.reset();
    results.push(measure());
  }
  return results;
}

/** @type {api.Model} */
let model;
/** @type {api.State | undefined} What each timed call starts from. */
let restored;
/** @type {string} The file of code that model.js chose. */
let variant;
/** @type {Map<number, { ms: number, visits: number }> | undefined} Where a run that is profiled keeps its times. */
let stepTimes;

/**
 * Runs to the end one step at a time, and reads the clock between them.
 * @param {Exports} code
 * @param {number} instance
 * @param {NonNullable<typeof stepTimes>} times
 */
function stepByStep(code, instance, times) {
  let status = PAUSED;
  while (status === PAUSED) {
    const position = code.position(instance);
    const start = performance.now();
    status = code.step(instance, ONE_STEP);
    const elapsed = performance.now() - start;
    const { ms, visits } = times.get(position) ?? { ms: 0, visits: 0 };
    times.set(position, { ms: ms + elapsed, visits: visits + 1 });
  }
  return status;
}

// model.js has no API for profiles, so the `step` that it gets is one that can keep times.
const { instantiate } = WebAssembly;
Reflect.set(
  WebAssembly,
  "instantiate",
  async (/** @type {WebAssembly.Module} */ module, /** @type {WebAssembly.Imports} */ imports) => {
    const [stamp] = WebAssembly.Module.customSections(module, "tensmith");
    [, variant] = Buffer.from(stamp).toString().split(" ");
    const code = /** @type {Exports} */ (
      /** @type {unknown} */ ((await instantiate(module, imports)).exports)
    );
    /** @type {Exports["step"]} */
    const step = (instance, budget) =>
      stepTimes ? stepByStep(code, instance, stepTimes) : code.step(instance, budget);
    return { exports: { ...code, step } };
  },
);

/** @type {Record<string, (request: Request) => Answer | Promise<Answer>>} */
const tasks = {
  async load({ folder, threads }) {
    if (!process.getBuiltinModule) throw new Error(`Node ${process.version} is too old: use 20.16 or later`);
    const { load } = await import(pathToFileURL(resolve(folder, "model.js")).href);
    model = await load({ threads });
    if (model.threads !== threads) throw new Error("this Node has no shared memory: leave out --threads");
    return { done: { version: process.versions.node, variant } };
  },

  run({ feeds }) {
    const results = model.runSync(feeds);
    const outputs = model.outputs.map(({ name }) => ({ name, ...padded(results[name]) }));
    return {
      done: outputs.map(({ data, ...rest }) => ({ ...rest, bytes: data.byteLength })),
      data: outputs.map(({ data }) => data),
    };
  },

  restore({ feeds }) {
    model.restoreState((restored = feeds));
    return { done: null };
  },

  time({ feeds, repeat }) {
    const done = repeatedly(repeat, () => {
      const start = performance.now();
      model.runSync(feeds);
      return performance.now() - start;
    });
    return { done };
  },

  profile({ feeds, repeat }) {
    /** @type {Map<number, number[]>} */
    const samples = new Map();
    const last = new Map();
    repeatedly(repeat, () => {
      last.clear();
      stepTimes = last;
      model.runSync(feeds);
      stepTimes = undefined;
      for (const [position, { ms }] of last) {
        if (!samples.get(position)?.push(ms)) samples.set(position, [ms]);
      }
    });
    const rows = [...samples].map(([position, times]) => {
      const median = times.sort((a, b) => a - b)[times.length >> 1];
      return [position, median, last.get(position).visits];
    });
    return { done: rows.filter(([position]) => position >= 0).sort(([a], [b]) => a - b) };
  },
};

// Node is left to end by itself, since `process.exit` can deadlock with its compiler's threads.
for (let length; (length = Number(new BigUint64Array(read(8))[0]));) {
  const { task, inputs = [], ...request } = JSON.parse(Buffer.from(read(length)).toString());
  const feeds = Object.fromEntries(inputs.map(readTensor));
  const { data = [], ...reply } = await (async () => tasks[task]({ ...request, feeds }))().catch((error) => ({
    [error instanceof WebAssembly.RuntimeError ? "crashed" : "refused"]: error.message,
    data: [],
  }));
  const text = Buffer.from(JSON.stringify(reply));
  [BigUint64Array.of(BigInt(text.length)), text, ...data].forEach(write);
}
