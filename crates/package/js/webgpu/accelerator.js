// Answers one instance's offers of clusters. Whatever it declines, the WebAssembly computes itself.

/**
 * @import * as api from "../api.js"
 * @import { Instance } from "../instance.js"
 * @import { DeviceStatus } from "./api.js"
 */
import { HOST_OPS } from "../generated.js";
import { OPTIONS } from "../load.js";
import { extension } from "../model.js";
import { ARRAYS } from "../tensors.js";
import { GpuCluster } from "./cluster.js";
import { GpuContext, requestGpu } from "./context.js";
import { GPU_OP, GPU_PLAN } from "./plan.js";

/** @param {boolean} hasRun */
const verdict = (hasRun) =>
  /** @type {api.Tensor} */ ({ type: "bool", dims: [], data: Uint8Array.of(+hasRun) });

class Accelerator {
  /** @type {GpuContext | string} Or why there is none. */
  #context;
  /** @type {GpuCluster[]} */
  #clusters = [];
  /** @type {{ canWait: boolean, reason?: string } | undefined} The latest run. */
  #run;

  /** @param {GpuContext | string} context */
  constructor(context) {
    this.#context = context;
    if (typeof context === "string") return;
    context.retain();
    this.#clusters = GPU_PLAN.clusters.map((cluster) => new GpuCluster(context, cluster));
  }

  /**
   * Never rejects for want of a GPU.
   * @param {Instance} instance
   * @param {unknown} choice
   */
  static async open(instance, choice) {
    const given = /** @type {GPUDevice | undefined} */ (choice);
    if (choice === "cpu") return new Accelerator("load was asked for the CPU");
    if (choice !== undefined && typeof given?.createComputePipelineAsync !== "function") {
      throw new TypeError('the device option must be "cpu" or a GPUDevice');
    }
    if (!GPU_PLAN.clusters.length) return new Accelerator("no op was placed on the GPU");
    let context, accelerator;
    try {
      context = new GpuContext(given ?? (await requestGpu()), !given);
      accelerator = new Accelerator(context);
      const uploaded = context.upload(instance);
      const compiled = accelerator.#clusters.map((it, number) =>
        it.layOut(GPU_PLAN.clusters[number].typical),
      );
      // A cluster that fails here fails again in a run, and leaves the others on the GPU.
      const [, outcomes] = await Promise.all([uploaded, Promise.allSettled(compiled)]);
      context.obstacle = outcomes.find((outcome) => outcome.status === "rejected")?.reason.message;
      return accelerator;
    } catch (error) {
      const reason = context?.loss ?? /** @type {Error} */ (error).message;
      accelerator?.dispose();
      return new Accelerator(reason);
    }
  }

  get #absence() {
    return typeof this.#context === "string" ? this.#context : this.#context.loss;
  }

  /**
   * Gives a model its `device`, and returns all its handlers.
   * @param {object} model
   * @param {api.HostOps} handlers
   * @returns {api.HostOps}
   */
  join(model, handlers) {
    /** @returns {DeviceStatus} */
    const get = () => {
      const outlook = this.#absence ?? /** @type {GpuContext} */ (this.#context).obstacle;
      const reason = this.#run ? this.#run.reason : outlook;
      return reason ? { name: "cpu", reason } : { name: "webgpu" };
    };
    Object.defineProperty(model, "device", { get, enumerable: true });
    const own = HOST_OPS.map((op) => [op, handlers[op].bind(handlers)]);
    return Object.fromEntries([...own, [GPU_OP, this.#answer.bind(this)]]);
  }

  /** @param {boolean} canWait */
  begin(canWait) {
    this.#run = {
      canWait,
      reason: this.#absence ?? (canWait ? undefined : "runSync cannot wait for the GPU"),
    };
  }

  /** @param {api.Tensor[]} operands */
  #answer([header, ...inputs]) {
    const [number, ...symbols] = Array.from(/** @type {BigInt64Array} */ (header.data), Number);
    const run = this.#run ?? { canWait: false };
    const decline = (/** @type {string | undefined} */ reason) => {
      run.reason ??= reason;
      const empty = GPU_PLAN.clusters[number].outputs.map(({ type }) => ({
        type,
        dims: [0],
        data: new ARRAYS[type](),
      }));
      return [verdict(false), ...empty];
    };
    if (this.#absence || !run.canWait) return decline(this.#absence);
    const isWanted = () => this.#run === run && this.#clusters.length > 0;
    return this.#clusters[number].run(symbols, inputs, isWanted).then(
      (results) => [verdict(true), ...results],
      (error) => decline(this.#absence ?? error.message),
    );
  }

  fork() {
    return new Accelerator(this.#context);
  }

  dispose() {
    const clusters = this.#clusters.splice(0);
    clusters.forEach((cluster) => cluster.free());
    if (clusters.length) /** @type {GpuContext} */ (this.#context).release();
  }
}

OPTIONS.push("device");
extension.accelerate = (instance, options) =>
  new Promise((resolve, reject) => {
    const { signal } = options;
    signal?.throwIfAborted();
    // Compiling shaders may take long and cannot be stopped, so what an abort leaves behind is freed when it is done.
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    Accelerator.open(instance, Reflect.get(options, "device"))
      .then((accelerator) => (signal?.aborted ? accelerator.dispose() : resolve(accelerator)), reject)
      .finally(() => signal?.removeEventListener("abort", abort));
  });
