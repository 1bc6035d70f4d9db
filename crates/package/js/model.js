// The public face of an instance: its queue of calls, and its state.

/** @import * as api from "./api.js" */
import { INPUTS, OUTPUTS, SENT, STATE, UNLIMITED } from "./generated.js";
import { HostCall } from "./host.js";
import { Instance } from "./instance.js";
import { SLICE_MS, inSlices } from "./slices.js";
import { arrange, arrangeAll, copyOf } from "./tensors.js";

const DISPOSED = "the model has been disposed of";

for (const list of [INPUTS, OUTPUTS, STATE]) {
  for (const info of Object.freeze(list)) Object.freeze(Object.freeze(info).dims);
}

/**
 * An instance's share of another device, whose work the code offers as a host op.
 * @typedef {object} Accelerator
 * @property {(model: object, handlers: api.HostOps) => api.HostOps} join Adds that op's handler.
 * @property {(canWait: boolean) => void} begin A run begins.
 * @property {() => Accelerator} fork
 * @property {() => void} dispose
 */

/** @type {{ accelerate?: (instance: Instance, options: api.LoadOptions) => Promise<Accelerator> }} Set by `--devices`. */
export const extension = {};

/**
 * Other libraries take outputs, or their names, in the place of a run's options.
 * @param {NonNullable<Parameters<api.Model["run"]>[1]>} options
 */
function checked(options) {
  for (const key in options) {
    if (key !== "into" && key !== "signal" && key !== "sliceMs") {
      throw new TypeError(`a run has no option "${key}": it takes { into, signal, sliceMs }`);
    }
  }
  return options;
}

/** @implements {api.Model} */
export class Model {
  inputs = INPUTS;
  outputs = OUTPUTS;
  state = STATE;
  /** @type {Instance | undefined} */
  #instance;
  #handlers;
  /** @type {HostCall | undefined} The last that `run` has made. */
  #call;
  #accelerator;
  #running = false;
  /** @type {Set<() => void>} */
  #queue = new Set();

  /**
   * @param {Instance} instance
   * @param {api.HostOps} handlers
   * @param {Accelerator} [accelerator]
   */
  constructor(instance, handlers, accelerator) {
    this.#accelerator = accelerator;
    this.#handlers = accelerator?.join(this, handlers) ?? handlers;
    this.#instance = instance;
    this.threads = instance.code.threads ?? 1;
  }

  get #live() {
    if (!this.#instance) throw new Error(DISPOSED);
    return this.#instance;
  }

  /** @param {string} method */
  #idle(method) {
    const instance = this.#live;
    if (this.#running) throw new Error(`${method} was called during a run: await that, or use fork()`);
    return instance;
  }

  /** @type {api.Model["runSync"]} */
  runSync(feeds, options = {}) {
    const { into } = checked(options);
    const instance = this.#idle("runSync");
    const targets = into ? arrange("output", OUTPUTS, into) : [];
    instance.enter("start", arrangeAll("input", INPUTS, feeds));
    this.#accelerator?.begin(false);
    // A handler may call this model, or dispose of it.
    this.#running = true;
    try {
      for (let call; ;) {
        const status = this.#live.step(UNLIMITED);
        if (status < SENT) return this.#finish(status, targets);
        if (status === SENT) call = new HostCall(instance, this.#handlers);
        const results = call && status !== SENT ? call.now() : [];
        this.#live.enter("resume", results);
      }
    } finally {
      this.#leave();
    }
  }

  /**
   * @param {number} status
   * @param {(api.Tensor | undefined)[]} targets
   */
  #finish(status, targets) {
    this.#live.check(status);
    return this.#live.named("outputs", OUTPUTS, targets);
  }

  #leave() {
    const [next] = this.#queue;
    this.#running = this.#queue.delete(next);
    next?.();
  }

  /** @type {api.Model["run"]} */
  async run(feeds, options = {}) {
    const { into, signal, sliceMs = SLICE_MS } = checked(options);
    if (!(sliceMs >= 0)) throw new TypeError(`sliceMs must be a number from 0 up, not ${sliceMs}`);
    const live = () => (signal?.throwIfAborted(), this.#live);
    live();
    const targets = into ? arrange("output", OUTPUTS, into) : [];
    let inputs = arrangeAll("input", INPUTS, feeds);
    if (this.#running) {
      // The caller is free to reuse its arrays as soon as this call returns.
      inputs = inputs.map(copyOf);
      await this.#turn(signal);
    }
    this.#running = true;
    try {
      live().enter("start", inputs);
      this.#accelerator?.begin(true);
      for (let call; ;) {
        const status = await inSlices((budget) => live().step(budget), sliceMs);
        // A run that has ended has changed the state, so it is too late to abort it.
        if (status < SENT) return this.#finish(status, targets);
        if (status === SENT) this.#call = call = new HostCall(live(), this.#handlers, signal);
        live();
        const results = call && status !== SENT ? await call.later() : [];
        live().enter("resume", results);
      }
    } finally {
      this.#leave();
    }
  }

  /**
   * Resolves when the calls ahead have ended.
   * @param {AbortSignal | undefined} signal
   * @returns {Promise<void>}
   */
  #turn(signal) {
    return new Promise((resolve, reject) => {
      const proceed = () => resolve(signal?.removeEventListener("abort", leave));
      const leave = () => (this.#queue.delete(proceed), reject(signal?.reason));
      signal?.addEventListener("abort", leave, { once: true });
      this.#queue.add(proceed);
    });
  }

  reset() {
    const { code, address } = this.#idle("reset");
    code.reset(address);
  }

  saveState() {
    const instance = this.#idle("saveState");
    instance.code.save(instance.address);
    instance.check(instance.step(UNLIMITED));
    return instance.named("saved", STATE);
  }

  /** @param {api.State} state */
  restoreState(state) {
    const instance = this.#idle("restoreState");
    instance.enter("restore", arrangeAll("state", STATE, state));
    instance.check(instance.step(UNLIMITED));
  }

  fork() {
    const { code, weights, derived } = this.#live;
    return new Model(new Instance(code, weights, derived), this.#handlers, this.#accelerator?.fork());
  }

  dispose() {
    this.#instance?.destroy();
    this.#instance = undefined;
    this.#accelerator?.dispose();
    this.#call?.cancel?.(new Error(DISPOSED));
  }
}
