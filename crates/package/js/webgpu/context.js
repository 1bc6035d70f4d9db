// What the instances of one load share on the GPU: the device, the weights and the pipelines.

/** @import { Instance } from "../instance.js" */
import { GPU_PLAN } from "./plan.js";

// The values of GPUBufferUsage, which is not defined where there is no WebGPU.
export const GPU_STORAGE = 0x80 | 0x08 | 0x04;
export const GPU_UNIFORM = 0x40 | 0x08;
export const GPU_READABLE = 0x01 | 0x08;

/** Shaders count in 32-bit integers, and a workgroup may count a little past the end. */
const GPU_MOST_BYTES = 2 ** 31 - 2 ** 16;

/** @returns {Promise<GPUDevice>} */
export async function requestGpu() {
  const gpu = globalThis.navigator?.gpu;
  if (!gpu) throw new Error("this environment has no WebGPU");
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("WebGPU has no adapter here");
  // WebAssembly is far faster than an emulated GPU. Chromium offers its SwiftShader only to those who ask for it.
  if (adapter.info?.isFallbackAdapter && adapter.info.architecture !== "swiftshader") {
    throw new Error("WebGPU has only a software adapter here");
  }
  const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
  return adapter.requestDevice({ requiredLimits: { maxBufferSize, maxStorageBufferBindingSize } });
}

export class GpuContext {
  /** @type {string | undefined} Why the device is gone. */
  loss;
  /** @type {string | undefined} Why some cluster could not be made ready at load. */
  obstacle;
  /** @type {(GPUBuffer | undefined)[]} */
  #weights = [];
  /** @type {Promise<GPUComputePipeline>[]} */
  #pipelines = [];
  #users = 0;
  #isOwned;

  /**
   * @param {GPUDevice} device
   * @param {boolean} isOwned
   */
  constructor(device, isOwned) {
    this.device = device;
    this.#isOwned = isOwned;
    const { maxBufferSize, maxStorageBufferBindingSize } = device.limits;
    this.mostBytes = Math.min(maxBufferSize, maxStorageBufferBindingSize, GPU_MOST_BYTES);
    device.lost.then(({ message }) => {
      this.loss = `the GPU device was lost${message ? `: ${message.trim()}` : ""}`;
    });
  }

  /**
   * Copies the weights out of the WebAssembly's memory, but for any that no buffer can hold.
   * @param {Instance} instance
   */
  upload({ code, weights }) {
    return this.checked(() => {
      this.#weights = GPU_PLAN.weights.map((parts) => {
        const total = parts.reduce((sum, [, bytes]) => sum + bytes, 0);
        if (total > this.mostBytes) return undefined;
        const buffer = this.allocate(total, GPU_STORAGE);
        let at = 0;
        for (const [position, bytes] of parts) {
          this.device.queue.writeBuffer(
            buffer,
            at,
            new Uint8Array(code.memory.buffer, weights + position, bytes),
          );
          at += bytes;
        }
        return buffer;
      });
    });
  }

  /**
   * Does the work at once, and rejects if the device objects to it.
   * @param {() => void} work
   */
  async checked(work) {
    const { device } = this;
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    let errors;
    try {
      work();
    } finally {
      errors = Promise.all([device.popErrorScope(), device.popErrorScope()]);
      errors.catch(() => {});
    }
    const error = (await errors).find(Boolean);
    if (error) throw new Error(`the GPU failed: ${error.message.trim()}`);
  }

  /**
   * @param {number} bytes
   * @param {number} usage
   */
  allocate(bytes, usage) {
    const size = Math.max(Math.ceil(bytes / 16), 1) * 16;
    const most = usage === GPU_STORAGE ? this.mostBytes : this.device.limits.maxBufferSize;
    if (size > most) throw new Error(`a buffer of ${size} bytes is needed, and the GPU allows ${most}`);
    return this.device.createBuffer({ size, usage });
  }

  /** @param {number} number */
  weights(number) {
    const buffer = this.#weights[number];
    if (!buffer) throw new Error(`a tensor of weights is larger than the GPU's ${this.mostBytes} bytes`);
    return buffer;
  }

  /** @param {number} shader */
  pipeline(shader) {
    const { device } = this;
    const compile = () => ({ module: device.createShaderModule({ code: GPU_PLAN.shaders[shader] }) });
    return (this.#pipelines[shader] ??= device.createComputePipelineAsync({
      layout: "auto",
      compute: compile(),
    }));
  }

  retain() {
    this.#users++;
  }

  release() {
    if (--this.#users) return;
    this.#weights.forEach((buffer) => buffer?.destroy());
    if (this.#isOwned) this.device.destroy();
  }
}
