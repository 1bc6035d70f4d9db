// Reads a file from wherever it is: a URL, a response, a path or memory.

/** @import { PackageFile } from "./generated.js" */
import { bytesOf, classOf } from "./tensors.js";

const PARALLEL_READS = 4;
const LARGEST_READ = 1 << 23;

/**
 * @typedef {object} Stream
 * @property {(target: Uint8Array) => Promise<number>} read Counts the bytes, which are 0 only at the end.
 * @property {() => Promise<unknown>} close
 */

/**
 * @param {() => Promise<Uint8Array | undefined>} next Gives the chunks in turn.
 * @param {Stream["close"]} close
 * @returns {Stream}
 */
function chunkStream(next, close) {
  /** @type {Uint8Array | undefined} */
  let rest = new Uint8Array();
  return {
    async read(target) {
      while (rest?.length === 0) rest = await next();
      if (!rest) return 0;
      const length = Math.min(rest.length, target.length);
      target.set(rest.subarray(0, length));
      rest = rest.subarray(length);
      return length;
    },
    close,
  };
}

/**
 * @param {Response | Promise<Response>} pending
 * @param {AbortController} [download]
 */
function responseStream(pending, download) {
  const response = Promise.resolve(pending);
  const body = response.then(({ body }) => body?.getReader());
  // A failure is reported when the body is wanted, which may be never.
  body.catch(() => {});
  const next = async () => {
    const { ok, status, statusText } = await response;
    if (!ok) throw new Error(`HTTP ${status} ${statusText}`.trim());
    return (await (await body)?.read())?.value;
  };
  return chunkStream(next, async () => (download ? download.abort() : (await body)?.cancel()));
}

/**
 * @param {Promise<import("node:fs/promises").FileHandle>} opened
 * @returns {Stream}
 */
function fileStream(opened) {
  opened.catch(() => {});
  let position = 0;
  return {
    async read(target) {
      const [file, start] = [await opened, position];
      // Most of the time goes on faulting fresh pages in, which the thread pool can do side by side.
      const share = Math.min(Math.ceil(target.length / PARALLEL_READS), LARGEST_READ);
      const reads = Array.from({ length: PARALLEL_READS }, (_, turn) => {
        const piece = target.subarray(turn * share, (turn + 1) * share);
        return piece.length ? file.read(piece, 0, piece.length, start + turn * share) : { bytesRead: 0 };
      });
      for (const { bytesRead } of await Promise.all(reads)) {
        position += bytesRead;
        if (bytesRead < share) break;
      }
      return position - start;
    },
    close: async () => (await opened).close(),
  };
}

/** @param {string | URL} place */
function openPlace(place) {
  const scheme = /^([a-z][a-z\d+.-]+):/i.exec(`${place}`)?.[1].toLowerCase();
  // Asked for in this way, Node's module is invisible to bundlers.
  const fs = (!scheme || scheme === "file") && globalThis.process?.getBuiltinModule?.("node:fs")?.promises;
  if (fs) return fileStream(fs.open(scheme ? new URL(place) : place));
  if (!globalThis.fetch)
    return responseStream(Promise.reject(new Error("there is no fetch here: pass bytes")));
  const download = new AbortController();
  return responseStream(fetch(place, { signal: download.signal }), download);
}

/**
 * @param {string} failure
 * @returns {(cause: Error) => never}
 */
export const rethrow = (failure) => (cause) => {
  throw new Error(`${failure}: ${cause.message}`, { cause });
};

/**
 * The URL of a file beside this module.
 * @param {string} option
 * @param {PackageFile} packageFile
 */
export function locate(option, { file, url }) {
  try {
    return url();
  } catch (cause) {
    throw new Error(`this host does not say where ${file} is: give load the option ${option}`, { cause });
  }
}

export class Reader {
  /** @type {() => Stream} */
  #open;
  /** @type {Stream | undefined} */
  #stream;
  #isClosed = false;

  /**
   * @param {string} option
   * @param {any} source
   */
  constructor(option, source) {
    const kind = classOf(source);
    /** What to call it in an error. */
    this.name = `the ${option} option`;
    if (ArrayBuffer.isView(source) || kind.endsWith("ArrayBuffer")) {
      const chunks = [ArrayBuffer.isView(source) ? bytesOf(source) : new Uint8Array(source)];
      const next = async () => chunks.pop();
      this.#open = () => chunkStream(next, next);
    } else if (kind === "Response") {
      this.name = source.url || `the ${option} response`;
      this.#open = () => responseStream(source);
    } else if (kind === "String" || kind === "URL") {
      // A bundler may have put a whole file into its URL.
      this.name = `${source}`.replace(/^data:.*/s, `the data: URL for ${option}`);
      this.#open = () => openPlace(source);
    } else {
      throw new TypeError(`the ${option} option must be a URL, a Response or bytes, not ${kind}`);
    }
  }

  /** Begins the download, unless it has begun. */
  open() {
    if (this.#isClosed) throw new Error("loading has ended");
    return (this.#stream ??= this.#open());
  }

  /**
   * Reads on until the file or the target ends, and counts the bytes.
   * @param {Uint8Array} target
   * @param {(bytes: number) => void} [advance]
   */
  async fill(target, advance) {
    let filled = 0;
    while (filled < target.length) {
      const stream = this.open();
      const bytes = await stream.read(target.subarray(filled)).catch(rethrow(`cannot load ${this.name}`));
      if (!bytes || this.#isClosed) break;
      filled += bytes;
      advance?.(bytes);
    }
    return filled;
  }

  async whole() {
    let bytes = new Uint8Array(1 << 18);
    let length = await this.fill(bytes);
    while (length === bytes.length) {
      const larger = new Uint8Array(2 * length);
      larger.set(bytes);
      length += await this.fill((bytes = larger).subarray(length));
    }
    return bytes.subarray(0, length);
  }

  /**
   * Throws if the file is one of those that servers send in place of the right one.
   * @param {Uint8Array} start
   * @param {string} wanted
   */
  refuseStandIn(start, wanted) {
    const text = String.fromCharCode(...start.subarray(0, 64));
    const [, kind, advice] = STAND_INS.find(([pattern]) => pattern.test(text)) ?? [];
    if (kind) throw new Error(`${this.name} is ${kind}, not ${wanted}: ${advice}`);
  }

  close() {
    if (!this.#isClosed) this.#stream?.close().catch(() => {});
    this.#isClosed = true;
  }
}

/** @type {[RegExp, string, string][]} */
const STAND_INS = [
  [
    /^(\xef\xbb\xbf)?\s*<[!?a-z]/i,
    "an HTML page",
    "the server may send that for a file that it does not have",
  ],
  [/^version https:..git-lfs/, "a Git LFS pointer", "deploy the file that it points to"],
  // eslint-disable-next-line no-control-regex
  [/^\x1f\x8b\x08/, "a gzip file", "serve it with Content-Encoding: gzip, or unpack it"],
];
