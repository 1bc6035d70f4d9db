// One cluster of one instance: its buffers, and its dispatches for the sizes that it last had.

/**
 * @import * as api from "../api.js"
 * @import { GpuContext } from "./context.js"
 * @import { Cluster, Operators, Size } from "./plan.js"
 * @typedef {Awaited<ReturnType<GpuCluster["layOut"]>>} Layout
 */
import { ARRAYS, bytesOf } from "../tensors.js";
import { GPU_READABLE, GPU_STORAGE, GPU_UNIFORM } from "./context.js";

const GPU_STATUS_BYTES = 16;
const GPU_MAP_READ = 1;

/** @type {Operators} */
const GPU_OPERATORS = {
  div: (a, b) => (b > 0 ? Math.floor(a / b) : 0),
  min: Math.min,
  max: Math.max,
  broadcast: (a, b) => (a === 1 ? b : a),
};

/**
 * @param {number} bytes
 * @param {number} unit
 */
const roundUp = (bytes, unit) => Math.ceil(bytes / unit) * unit;

export class GpuCluster {
  #context;
  #plan;
  /** @type {GPUBuffer[]} They grow, and are kept. */
  #buffers = [];
  /** @type {GPUBuffer | undefined} */
  #sizes;
  /** @type {GPUBuffer | undefined} A run takes it along, so that one that is abandoned holds up no other. */
  #readable;
  /** @type {GPUBindGroup[]} By step. */
  #groups = [];
  /** @type {Layout | undefined} What the buffers are ready for. */
  #layout;
  #runs = 0;

  /**
   * @param {GpuContext} context
   * @param {Cluster} plan
   */
  constructor(context, plan) {
    this.#context = context;
    this.#plan = plan;
  }

  /**
   * Works out the sizes, and compiles the shaders that they need.
   * @param {number[]} symbols
   */
  async layOut(symbols) {
    const [context, plan] = [this.#context, this.#plan];
    const values = plan.sizes(symbols, GPU_OPERATORS);
    const value = (/** @type {Size} */ size) => (typeof size === "string" ? values[+size] : size);
    const { minUniformBufferOffsetAlignment, maxComputeWorkgroupsPerDimension } = context.device.limits;
    let sizesBytes = 0;
    const pending = plan.steps.map(async (step, number) => {
      const [offset, workgroups, sizes] = [sizesBytes, value(step.workgroups), step.sizes.map(value)];
      sizesBytes += roundUp(4 * sizes.length, minUniformBufferOffsetAlignment);
      if (!workgroups || (step.ifAtMost && value(step.ifAtMost[0]) > value(step.ifAtMost[1]))) return [];
      if (sizes.some((size) => size !== (size | 0))) throw new Error("a size does not fit the GPU's 32 bits");
      step.bindings.forEach((binding) => binding < 0 && context.weights(~binding));
      const rows = Math.ceil(workgroups / maxComputeWorkgroupsPerDimension);
      const pipeline = await context.pipeline(step.shader);
      return [{ number, offset, sizes, pipeline, rows, columns: Math.ceil(workgroups / rows) }];
    });
    let readableBytes = GPU_STATUS_BYTES;
    const outputs = plan.outputs.map(({ buffer, type, count }) => {
      const [offset, bytes] = [readableBytes, value(count) * ARRAYS[type].BYTES_PER_ELEMENT];
      readableBytes += roundUp(bytes, 8);
      return { buffer, type, offset, bytes };
    });
    const buffers = [GPU_STATUS_BYTES, ...plan.buffers.map((tensors) => Math.max(...tensors.map(value)))];
    const steps = (await Promise.all(pending)).flat();
    return { key: `${symbols}`, steps, outputs, buffers, sizesBytes, readableBytes };
  }

  /** @param {Layout} layout */
  #adopt(layout) {
    const context = this.#context;
    const { device } = context;
    this.#layout = undefined;
    layout.buffers.forEach((bytes, number) => {
      if (this.#buffers[number]?.size >= bytes) return;
      const larger = context.allocate(bytes, GPU_STORAGE);
      this.#buffers[number]?.destroy();
      this.#buffers[number] = larger;
      this.#groups = [];
    });
    if (!this.#readable || this.#readable.size < layout.readableBytes) {
      const larger = context.allocate(layout.readableBytes, GPU_READABLE);
      this.#readable?.destroy();
      this.#readable = larger;
    }
    const buffer = (this.#sizes ??= context.allocate(layout.sizesBytes, GPU_UNIFORM));
    const words = new Int32Array(layout.sizesBytes / 4);
    for (const { number, offset, sizes, pipeline } of layout.steps) {
      words.set(sizes, offset / 4);
      const storage = this.#plan.steps[number].bindings.map((binding) => ({
        buffer: binding < 0 ? context.weights(~binding) : this.#buffers[binding],
      }));
      const resources = [{ buffer, offset, size: roundUp(4 * sizes.length, 16) }, ...storage];
      this.#groups[number] ??= device.createBindGroup({
        layout: pipeline.getBindGroupLayout(0),
        entries: resources.map((resource, binding) => ({ binding, resource })),
      });
    }
    // Deno crashes on an empty array.
    if (words.length) device.queue.writeBuffer(buffer, 0, words);
    this.#layout = layout;
  }

  /**
   * Gives the results as vectors, or rejects with the reason why the CPU must compute them.
   * @param {number[]} symbols
   * @param {api.Tensor[]} inputs
   * @param {() => boolean} isWanted Whether the run has neither ended nor been followed by another.
   */
  async run(symbols, inputs, isWanted) {
    let layout = this.#layout;
    if (layout?.key !== `${symbols}` || !this.#readable) {
      const next = (layout = await this.layOut(symbols));
      if (!isWanted()) return [];
      await this.#context
        .checked(() => this.#adopt(next))
        .catch((error) => {
          this.free();
          throw error;
        });
      if (!isWanted()) return [];
    }
    const [readable, run] = [
      /** @type {GPUBuffer} */ (this.#readable),
      (this.#runs = (this.#runs % 2 ** 30) + 1),
    ];
    this.#readable = undefined;
    try {
      this.#submit(layout, inputs, readable, run);
      await readable.mapAsync(GPU_MAP_READ, 0, layout.readableBytes);
      const mapped = readable.getMappedRange(0, layout.readableBytes);
      const [echo, isOutOfRange] = new Uint32Array(mapped, 0, 2);
      // A submission that the device rejects is dropped in silence, and would leave an earlier run's results here.
      if (echo !== run) throw new Error("the GPU did not run its commands");
      if (isOutOfRange) throw new Error("the GPU met an index that is out of range");
      return layout.outputs.map(({ type, offset, bytes }) => {
        const data = new ARRAYS[type](mapped.slice(offset, offset + bytes));
        return { type, dims: [data.length], data };
      });
    } finally {
      readable.unmap();
      if (this.#layout === layout && !this.#readable) this.#readable = readable;
      else readable.destroy();
    }
  }

  /**
   * @param {Layout} layout
   * @param {api.Tensor[]} inputs
   * @param {GPUBuffer} readable
   * @param {number} run
   */
  #submit({ steps, outputs }, inputs, readable, run) {
    const [{ device }, buffers] = [this.#context, this.#buffers];
    device.queue.writeBuffer(buffers[0], 0, Uint32Array.of(run, 0));
    inputs.forEach(({ data }, number) => {
      const [buffer, bytes] = [
        buffers[this.#plan.inputs[number]],
        bytesOf(/** @type {ArrayBufferView} */ (data)),
      ];
      // The queue takes whole words.
      const whole = bytes.length - (bytes.length % 4);
      if (whole) device.queue.writeBuffer(buffer, 0, bytes, 0, whole);
      if (whole < bytes.length)
        device.queue.writeBuffer(buffer, whole, Uint8Array.of(...bytes.subarray(whole), 0, 0, 0), 0, 4);
    });
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (const { number, pipeline, columns, rows } of steps) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, this.#groups[number]);
      pass.dispatchWorkgroups(columns, rows);
    }
    pass.end();
    for (const { buffer, offset, bytes } of [{ buffer: 0, offset: 0, bytes: 8 }, ...outputs]) {
      encoder.copyBufferToBuffer(buffers[buffer], 0, readable, offset, roundUp(bytes, 4));
    }
    device.queue.submit([encoder.finish()]);
  }

  free() {
    [...this.#buffers, this.#sizes, this.#readable].forEach((buffer) => buffer?.destroy());
    [this.#buffers, this.#groups] = [[], []];
    this.#sizes = this.#readable = this.#layout = undefined;
  }
}
