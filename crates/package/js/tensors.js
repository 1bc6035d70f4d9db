// The caller's tensors: what the WebAssembly cannot check of them, and strings.

/** @import * as api from "./api.js" */
import { decodeUtf8, encodeUtf8 } from "./utf8.js";

export const ARRAYS = {
  bool: Uint8Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  string: Uint8Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
/** @type {Partial<Record<api.TensorType, string>>} */
const OTHER_ARRAYS = { float16: "Float16Array", uint8: "Uint8ClampedArray" };

/** @param {unknown} value */
export const quote = (value) => JSON.stringify(value);
/** @param {ArrayBufferView} view */
export const bytesOf = (view) =>
  view.byteLength ? new Uint8Array(view.buffer, view.byteOffset, view.byteLength) : new Uint8Array();
// By tag, so that objects from another realm are known too.
/** @param {unknown} value */
export const classOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/**
 * @param {unknown} data
 * @param {number} count
 */
const areStrings = (data, count) =>
  Array.isArray(data) &&
  data.length === count &&
  data.findIndex((each) => typeof each !== "string" || each.includes("\0")) < 0;

/**
 * Checks what the WebAssembly cannot see.
 * @param {string} role
 * @param {{ name: string, type?: string }} info
 * @param {api.Tensor} tensor
 */
export function checkTensor(role, info, tensor) {
  const { type, dims, data } = tensor;
  const array = classOf(data);
  let fault;
  if (!Object.hasOwn(ARRAYS, type)) {
    fault = `must be a tensor { type, dims, data }${info.type ? ` of type ${info.type}` : ""}, but its type is ${quote(type)}`;
  } else if (type !== "string" && array !== ARRAYS[type].name && array !== OTHER_ARRAYS[type]) {
    fault = `has type ${type}, so its data must be of class ${ARRAYS[type].name}, not ${array}`;
  } else if (!Array.isArray(dims) || dims.findIndex((dim) => !Number.isSafeInteger(dim) || dim < 0) >= 0) {
    fault = `must have an array of whole numbers as its dims, not ${Array.isArray(dims) ? `[${dims}]` : classOf(dims)}`;
  } else if (
    type === "string" &&
    !areStrings(
      data,
      dims.reduce((count, dim) => count * dim, 1),
    )
  ) {
    fault = `has dims [${dims}], so its data must be an array of that many strings, none with U+0000`;
  }
  if (fault) throw new TypeError(`${role} ${quote(info.name)} ${fault}`);
  return { type, dims, data };
}

/**
 * An `ImageData`, or anything with its three fields, stands for the tensor of its bytes.
 * @param {api.TensorInfo} info
 * @param {api.Tensor | api.Picture} given
 */
function fromPicture(info, given) {
  if (info.type !== "uint8" || info.dims.length !== 3 || "dims" in Object(given)) {
    return /** @type {api.Tensor} */ (given);
  }
  const { data, width, height } = /** @type {api.Picture} */ (given);
  const channels = data?.length / (width * height);
  if (channels !== 3 && channels !== 4) {
    throw new TypeError(
      `${quote(info.name)} must be a tensor, or an ImageData or { data, width, height } with 3 or 4 bytes for ` +
        `each pixel, but is ${data ? `${width}x${height} with ${data.length} bytes` : `of class ${classOf(given)}`}`,
    );
  }
  return /** @type {api.Tensor} */ ({ type: "uint8", dims: [height, width, channels], data });
}

/**
 * The tensors in the model's order, and `undefined` for those not given.
 * @param {string} role
 * @param {readonly api.TensorInfo[]} infos
 * @param {Partial<Record<string, api.Tensor>>} given
 */
export function arrange(role, infos, given) {
  let found = 0;
  const tensors = infos.map((info) => {
    if (!Object.hasOwn(given, info.name)) return undefined;
    found++;
    const tensor = given[info.name];
    return tensor ? checkTensor(role, info, fromPicture(info, tensor)) : undefined;
  });
  const keys = Object.keys(given);
  if (keys.length > found) {
    const names = infos.map((info) => info.name);
    const unknown = keys.find((key) => !names.includes(key));
    throw new TypeError(`the model has no ${role} ${quote(unknown)}; its ${role}s are ${quote(names)}`);
  }
  return tensors;
}

/**
 * @param {string} role
 * @param {readonly api.TensorInfo[]} infos
 * @param {Record<string, api.Tensor>} given
 */
export function arrangeAll(role, infos, given) {
  return arrange(role, infos, given ?? {}).map((tensor, index) => {
    if (tensor) return tensor;
    const { name, type, dims } = infos[index];
    throw new TypeError(`${role} ${quote(name)} is missing; it must be ${type}[${dims.join(", ")}]`);
  });
}

/** @param {api.Tensor} tensor */
export function copyOf({ type, dims, data }) {
  return {
    type,
    dims: [...dims],
    data: Array.isArray(data) ? [...data] : new ARRAYS[type](bytesOf(data).slice().buffer),
  };
}

/**
 * Strings become rows of UTF-8, padded with zeros. Other tensors stay as they are.
 * @param {api.Tensor} tensor
 */
export function encodeStrings({ type, dims, data }) {
  if (!Array.isArray(data)) return { type, dims, data };
  const rows = data.map(encodeUtf8);
  const width = rows.reduce((most, row) => Math.max(most, row.length), 1);
  const bytes = new Uint8Array(rows.length * width);
  rows.forEach((row, index) => bytes.set(row, index * width));
  return { type, dims: [...dims, width], data: bytes };
}

/**
 * @param {number[]} dims It loses its last.
 * @param {Uint8Array} bytes
 */
export function decodeStrings(dims, bytes) {
  const width = dims.pop() ?? 0;
  return Array.from(
    { length: dims.reduce((count, dim) => count * dim, 1) },
    (_, index) => decodeUtf8(bytes.subarray(index * width, (index + 1) * width)).split("\0", 1)[0],
  );
}
