// Reads the weights, from one file or from several parts, straight to where they stay.

/**
 * @import * as api from "./api.js"
 * @import { Exports } from "./generated.js"
 */
import { ALIGNMENT, FOREIGN_WEIGHTS, WEIGHTS, WEIGHTS_BYTES } from "./generated.js";
import { allocate } from "./instance.js";
import { Reader, locate } from "./sources.js";

// With the code's, that is the six that a browser or workerd allows at once.
const DOWNLOADS = 5;

/**
 * @typedef {object} Part
 * @property {Reader} reader
 * @property {number} start Where its bytes lie in the weights.
 * @property {number} bytes
 * @property {string} [stamp] The text that comes before them in the file. Whole weights have a header instead.
 */

/**
 * @param {api.LoadOptions["weights"]} given
 * @returns {Part[]}
 */
export function partsOf(given) {
  const sources = given ?? WEIGHTS.map((file) => locate("weights", file));
  if (!Array.isArray(sources))
    return [{ reader: new Reader("weights", sources), start: 0, bytes: WEIGHTS_BYTES }];
  if (sources.length !== WEIGHTS.length) {
    const files = WEIGHTS.map(({ file }) => file).join(", ");
    throw new TypeError(`the weights option has ${sources.length} files, and must have these: ${files}`);
  }
  return WEIGHTS.map((part, at) => ({ ...part, reader: new Reader(`weights[${at}]`, sources[at]) }));
}

/** @param {Part[]} parts */
export function beginDownloads(parts) {
  for (const { reader } of parts.slice(0, DOWNLOADS)) reader.open();
}

/**
 * A file of another model is known by its first bytes, before the rest is read.
 * @param {Exports} code
 * @param {number} weights
 * @param {Part} part
 * @param {(bytes: number) => void} advance
 */
async function loadPart(code, weights, { reader, start, bytes, stamp }, advance) {
  const place = new Uint8Array(code.memory.buffer, weights + start, bytes);
  const [head, body] = stamp
    ? [new Uint8Array(stamp.length), place]
    : [place.subarray(0, ALIGNMENT), place.subarray(ALIGNMENT)];
  const wanted = stamp ? "this part of the model's weights" : "this model's weights";
  let length = await reader.fill(head);
  const isOwn = stamp
    ? stamp.startsWith(String.fromCharCode(...head.subarray(0, length)))
    : !length || code.check_weights(weights, length) !== FOREIGN_WEIGHTS;
  if (!isOwn) {
    reader.refuseStandIn(head.subarray(0, length), "weights");
    throw new Error(`${reader.name} does not hold ${wanted}: use the files of one package together`);
  }
  if (!stamp) advance(length);
  length += await reader.fill(body, advance);
  length += await reader.fill(new Uint8Array(1));
  const size = head.length + body.length;
  if (length !== size) {
    const fault = length < size ? `is truncated: it has ${length} of` : "is longer than";
    throw new Error(`${reader.name} ${fault} the ${size} bytes of ${wanted}`);
  }
  reader.close();
}

/**
 * Gives their address.
 * @param {Exports} code
 * @param {Part[]} parts
 * @param {api.LoadOptions["onProgress"]} onProgress
 */
export async function loadWeights(code, parts, onProgress) {
  const address = allocate(code, WEIGHTS_BYTES, "the weights");
  let loaded = 0;
  const advance = (/** @type {number} */ bytes) => {
    loaded += bytes;
    onProgress?.({ loaded, total: WEIGHTS_BYTES });
  };
  advance(0);
  const waiting = parts.values();
  const downloads = Array.from({ length: DOWNLOADS }, async () => {
    for (const part of waiting) await loadPart(code, address, part, advance);
  });
  await Promise.all(downloads);
  return address;
}
