// One instance in the WebAssembly's memory. Any call may grow that memory, so no view of it is kept.

/**
 * @import * as api from "./api.js"
 * @import { Exports } from "./generated.js"
 */
import {
  ALIGNMENT,
  DONE,
  INVALID_INPUT,
  TENSOR_BYTES,
  TENSOR_DATA,
  TENSOR_DIMS,
  TENSOR_RANK,
  TENSOR_TYPE,
  TENSOR_WORDS,
  TYPE_CODES,
} from "./generated.js";
import { ARRAYS, bytesOf, decodeStrings, encodeStrings, quote } from "./tensors.js";
import { decodeUtf8 } from "./utf8.js";

/** @param {number} bytes */
const align = (bytes) => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
const TYPE_NAMES = Object.fromEntries(Object.entries(TYPE_CODES).map(([name, code]) => [code, name]));

/**
 * @param {Exports} code
 * @param {number} bytes
 * @param {string} purpose
 */
export function allocate(code, bytes, purpose) {
  const address = bytes < 2 ** 32 ? code.allocate(bytes) >>> 0 : 0;
  if (!address) throw new RangeError(`out of memory: ${bytes} bytes are needed for ${purpose}`);
  return address;
}

export class Instance {
  /** Where the tensors for each export lie. A run's inputs stay there while it takes a host op's results. */
  #blocks = { start: [0, 0], restore: [0, 0], resume: [0, 0] };

  /**
   * @param {Exports} code
   * @param {number} weights
   * @param {number} derived
   */
  constructor(code, weights, derived) {
    this.code = code;
    this.weights = weights;
    this.derived = derived;
    this.address = code.create(weights, derived) >>> 0;
    if (!this.address) throw new RangeError("out of memory: there is no room for an instance of the model");
  }

  /**
   * @param {"start" | "restore" | "resume"} entry
   * @param {api.Tensor[]} given
   */
  enter(entry, given) {
    const tensors = given.map(encodeStrings);
    const table = align(4 * TENSOR_WORDS * tensors.length);
    const size = tensors.reduce(
      (sum, { dims, data }) => sum + align(8 * dims.length) + align(data.byteLength),
      table,
    );
    const block = this.#reserve(this.#blocks[entry], size);
    let free = block + table;
    const { buffer } = this.code.memory;
    const view = new DataView(buffer);
    tensors.forEach(({ type, dims, data }, index) => {
      const words = new Uint32Array(buffer, block + 4 * TENSOR_WORDS * index, TENSOR_WORDS);
      words[TENSOR_TYPE] = TYPE_CODES[type];
      words[TENSOR_RANK] = dims.length;
      words[TENSOR_DIMS] = free;
      dims.forEach((dim, axis) => view.setBigInt64(free + 8 * axis, BigInt(dim), true));
      words[TENSOR_DATA] = free += align(8 * dims.length);
      words[TENSOR_BYTES] = data.byteLength;
      const bytes = new Uint8Array(buffer, free, data.byteLength);
      bytes.set(bytesOf(data));
      if (type === "bool") for (let at = 0; at < bytes.length; at++) bytes[at] &&= 1;
      free += align(data.byteLength);
    });
    this.check(this.code[entry](this.address, block));
  }

  /**
   * @param {number[]} block Its address and its capacity.
   * @param {number} size
   */
  #reserve(block, size) {
    if (size > block[1] || !block[0]) {
      this.code.release(block[0]);
      block.fill(0);
      block[0] = allocate(this.code, Math.max(size, 1), "the inputs");
      block[1] = size;
    }
    return block[0];
  }

  /** @param {number} budget */
  step(budget) {
    return this.code.step(this.address, budget);
  }

  /** @param {number} status */
  check(status) {
    if (status === DONE) return;
    const message = this.text(this.code.message(this.address) >>> 0);
    throw status === INVALID_INPUT ? new TypeError(message) : new RangeError(message);
  }

  /** @param {number} address */
  text(address) {
    const rest = new Uint8Array(this.code.memory.buffer, address);
    return decodeUtf8(rest.subarray(0, rest.indexOf(0)));
  }

  /**
   * Copies an array of tensors out. Writes to no target unless all of them fit.
   * @param {number} table
   * @param {number} count
   * @param {(api.Tensor | undefined)[]} targets
   * @param {readonly api.TensorInfo[]} infos What to call the targets.
   * @returns {api.Tensor[]}
   */
  read(table, count, targets = [], infos = []) {
    const { buffer } = this.code.memory;
    const view = new DataView(buffer);
    const fills = Array.from({ length: count }, (_, index) => {
      const words = new Uint32Array(buffer, (table >>> 0) + 4 * TENSOR_WORDS * index, TENSOR_WORDS);
      const type = /** @type {api.TensorType} */ (TYPE_NAMES[words[TENSOR_TYPE]]);
      /** @type {number[]} */
      const dims = [];
      for (let axis = 0; axis < words[TENSOR_RANK]; axis++) {
        dims.push(Number(view.getBigInt64(words[TENSOR_DIMS] + 8 * axis, true)));
      }
      const source = new Uint8Array(buffer, words[TENSOR_BYTES] && words[TENSOR_DATA], words[TENSOR_BYTES]);
      const strings = type === "string" ? decodeStrings(dims, source) : undefined;
      const length = strings?.length ?? source.length / ARRAYS[type].BYTES_PER_ELEMENT;
      const target = targets[index];
      if (
        target &&
        (target.type !== type || `${target.dims}` !== `${dims}` || target.data.length !== length)
      ) {
        const given = `${target.type}[${target.dims}] with ${target.data.length} elements`;
        throw new TypeError(
          `output ${quote(infos[index].name)} is ${type}[${dims}], but \`into\` has ${given}`,
        );
      }
      return () => {
        const tensor = target ?? { type, dims, data: strings ?? new ARRAYS[type](length) };
        if (Array.isArray(tensor.data)) Object.assign(tensor.data, strings);
        else bytesOf(tensor.data).set(source);
        return tensor;
      };
    });
    return fills.map((fill) => fill());
  }

  /**
   * @param {"outputs" | "saved"} array
   * @param {readonly api.TensorInfo[]} infos
   * @param {(api.Tensor | undefined)[]} [targets]
   */
  named(array, infos, targets) {
    const tensors = this.read(this.code[array](this.address), infos.length, targets, infos);
    return Object.fromEntries(tensors.map((tensor, index) => [infos[index].name, tensor]));
  }

  destroy() {
    for (const [address] of Object.values(this.#blocks)) this.code.release(address);
    this.code.destroy(this.address);
  }
}
