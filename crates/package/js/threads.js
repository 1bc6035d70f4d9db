// Workers over shared memory. The code cuts a step into shares and calls `parallel_for`, which is here.
//
// The caller does share 0, and offers each of the others to a worker. Whoever has done a share helps with the rest,
// so the caller then takes back the offers that are still there, and never waits for a worker that is waking up.

/* global Worker */
/**
 * @import { Exports } from "./generated.js"
 * @import { Assignment } from "./mailbox.js"
 */
import { DONE, VARIANTS } from "./generated.js";
import {
  ASLEEP,
  IDLE,
  INSTANCE,
  MAILBOX_BYTES,
  OFFERED,
  PHASE,
  SPINS,
  STOPPED,
  TRAPPED,
  WORKING,
  relax,
} from "./mailbox.js";

const USUAL_THREADS = 4;
const MOST_PAGES = 1 << 16;
const NAP_MS = 0.05;

/** @type {FinalizationRegistry<Pool>} For models that are dropped without a call of `dispose`. */
const abandoned = globalThis.FinalizationRegistry && new FinalizationRegistry((pool) => pool.stop());

/** Where the package lies, if the host tells. webpack would put its own folder in place of a bare `import.meta.url`. */
function home() {
  try {
    return VARIANTS[0].url();
  } catch {
    return undefined;
  }
}

/** @type {<Name extends "node:os" | "node:worker_threads">(name: Name) => any} */
const builtin = (name) => home()?.protocol === "file:" && globalThis.process?.getBuiltinModule?.(name);

const canShare = () => typeof SharedArrayBuffer === "function" && globalThis.crossOriginIsolated !== false;

/** @param {number | undefined} wanted */
function countThreads(wanted) {
  if (!canShare() || !(builtin("node:worker_threads") || globalThis.Worker)) return 1;
  const cores = globalThis.navigator?.hardwareConcurrency ?? builtin("node:os")?.availableParallelism?.();
  return wanted ?? Math.min(cores || 1, USUAL_THREADS);
}

/** @param {number | undefined} wanted */
export function wouldShare(wanted) {
  return countThreads(wanted) > 1;
}

/** A page's main thread may not. */
function mayWait() {
  try {
    return Boolean(Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 1));
  } catch {
    return false;
  }
}

/**
 * Bundlers find a worker only if it is spelt out in this way.
 * @param {(fault: string | null) => void} settle
 * @returns {{ postMessage(message: Assignment): void, terminate(): unknown, unref?(): void }}
 */
function spawn(settle) {
  const url = new URL("./model.worker.js", import.meta.url);
  const node = builtin("node:worker_threads");
  if (node) {
    // Passing a worker's output on would make the process's own pipes non-blocking.
    const worker = new node.Worker(url, { execArgv: [], stdout: true, stderr: true });
    return worker.on("message", settle).on("error", (/** @type {Error} */ error) => settle(error.message));
  }
  // A worker must have the page's origin, and may import from another.
  const isForeign = globalThis.origin && home()?.origin !== globalThis.origin;
  const script = () => new Blob([`import ${JSON.stringify(url)};`], { type: "text/javascript" });
  const detour = isForeign && URL.createObjectURL(script());
  const worker = detour
    ? new Worker(detour, { type: "module" })
    : new Worker(new URL("./model.worker.js", import.meta.url), { type: "module" });
  worker.onmessage = ({ data }) => (detour && URL.revokeObjectURL(detour), settle(data));
  worker.onerror = ({ message }) => settle(message || "it is missing, or lacks the page's isolation headers");
  return worker;
}

class Pool {
  /** @type {Assignment["mailbox"][]} */
  #mailboxes = [];
  /** @type {(() => void)[]} */
  #endings = [];
  #mayWait = mayWait();
  /** @type {Exports["work"]} */
  work = () => {};

  /**
   * Resolves when the worker is ready, or has been stopped.
   * @param {WebAssembly.Module} module
   * @param {WebAssembly.Memory} memory
   */
  async hire(module, memory) {
    const mailbox = new Int32Array(new SharedArrayBuffer(MAILBOX_BYTES));
    const number = this.#mailboxes.push(mailbox);
    /** @type {ReturnType<typeof spawn> | undefined} */
    let worker;
    const fault = await new Promise((settle) => {
      this.#endings.push(() => (worker?.terminate(), settle(null)));
      worker = spawn(settle);
      worker.postMessage({ module, memory, mailbox, number });
    }).catch(String);
    if (fault !== null)
      throw new Error(`cannot start model.worker.js: ${fault}. With threads: 1 it is not needed`);
    worker?.unref?.();
  }

  /**
   * @param {number} instance
   * @param {number} shares
   */
  parallelFor(instance, shares) {
    const mailboxes = this.#mailboxes;
    for (let at = 0; at < shares - 1; at++) {
      mailboxes[at][INSTANCE] = instance;
      if (Atomics.exchange(mailboxes[at], PHASE, OFFERED) === ASLEEP) Atomics.notify(mailboxes[at], PHASE);
    }
    let trapped = false;
    try {
      this.work(instance, 0);
    } finally {
      for (let at = 0; at < shares - 1; at++) trapped = this.#join(mailboxes[at]) === TRAPPED || trapped;
    }
    if (trapped) throw new WebAssembly.RuntimeError("the code trapped in a worker");
  }

  /**
   * Gives the phase that the worker ended in.
   * @param {Assignment["mailbox"]} mailbox
   */
  #join(mailbox) {
    let phase = Atomics.compareExchange(mailbox, PHASE, OFFERED, IDLE);
    for (let spins = 0; phase === WORKING; phase = Atomics.load(mailbox, PHASE)) {
      // There may be more threads than processors.
      if (++spins > SPINS && this.#mayWait) Atomics.wait(mailbox, PHASE, WORKING, NAP_MS);
      else relax();
    }
    if (phase === TRAPPED) Atomics.store(mailbox, PHASE, IDLE);
    return phase;
  }

  stop() {
    for (const mailbox of this.#mailboxes.splice(0)) {
      Atomics.store(mailbox, PHASE, STOPPED);
      Atomics.notify(mailbox, PHASE);
    }
    for (const end of this.#endings.splice(0)) end();
  }
}

/**
 * Shared memory reserves its addresses at once, and a phone may not have 4 GiB of them.
 * @param {WebAssembly.Module} module
 */
function sharedMemory(module) {
  const [initial] = new Uint32Array(WebAssembly.Module.customSections(module, "pages")[0]);
  for (let maximum = MOST_PAGES; ; maximum >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared: true });
    } catch (error) {
      if (maximum < 2 * initial) throw error;
    }
  }
}

/**
 * The exports, which here also give each instance the workers, and stop those after the last.
 * @param {Exports} exports
 * @param {Pool} pool
 * @param {number} threads
 * @param {Promise<unknown>} started
 * @returns {Exports}
 */
function withPool(exports, pool, threads, started) {
  let instances = 0;
  return {
    ...exports,
    threads,
    started,
    stop: () => pool.stop(),
    create(weights, derived) {
      const instance = exports.create(weights, derived);
      if (!instance || exports.share(instance, threads) !== DONE)
        return instance && (exports.destroy(instance), 0);
      instances++;
      return instance;
    },
    destroy(instance) {
      exports.destroy(instance);
      if (--instances === 0) pool.stop();
    },
  };
}

/**
 * @param {WebAssembly.Module} module
 * @param {string} name
 * @param {number | undefined} wanted
 */
export async function instantiateShared(module, name, wanted) {
  if (!canShare())
    throw new Error(`${name} needs shared memory, which there is none of here: use model.wasm`);
  const [memory, pool, threads] = [sharedMemory(module), new Pool(), countThreads(wanted)];
  const env = { memory, parallel_for: pool.parallelFor.bind(pool) };
  const exports = /** @type {Exports} */ (
    /** @type {unknown} */ ((await WebAssembly.instantiate(module, { env })).exports)
  );
  pool.work = exports.work;
  const started = Promise.all(Array.from({ length: threads - 1 }, () => pool.hire(module, memory)));
  const code = withPool(exports, pool, threads, started);
  abandoned?.register(code, pool);
  return code;
}
