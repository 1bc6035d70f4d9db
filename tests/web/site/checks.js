// What every host does with the same packages. `expected` in ../hosts.js says what must come of it.

import { load as bytes } from "./bytes/model.js";
import { ids, image, isShifted, multipliesExactly } from "./feeds.js";
import { load as lookup } from "./lookup/model.js";
import { load as program } from "./program/model.js";
import { load as slow } from "./slow.threads.split/model.js";

const failureOf = async (work) => (async () => work())().then(() => "none", String);

async function spell(files) {
  const hostOps = {
    Scale: (operands) => operands,
    Spell: ([x]) => [{ type: "string", dims: x.dims, data: Array.from(x.data, (each) => `№${each}😀`) }],
    "my.Log": () => {},
  };
  const model = await program({ ...files, hostOps });
  const x = { type: "float32", dims: [1], data: Float32Array.of(7) };
  const feeds = { x, rounds: { type: "int64", dims: [], data: BigInt64Array.of(1n) } };
  model.runSync(feeds);
  return (await model.run(feeds)).words.data;
}

async function convolve(files) {
  let share;
  const model = await slow({
    ...files,
    threads: 2,
    onProgress: ({ loaded, total }) => (share = loaded / total),
  });
  const results = [model.runSync(image(1)), await model.run(image(3), { sliceMs: 1 })];
  const error = await failureOf(() => model.runSync({ x: { ...image(1).x, dims: [1, 32, 64, 32] } }));
  return {
    right: results.every((it) => isShifted(it)),
    share,
    threads: model.threads,
    named: /"x"/.test(error),
  };
}

/** `files` has the options of `load` for each package, on a host where a package cannot find its own. */
export async function check(files = {}) {
  const table = await lookup(files.lookup);
  const page = Uint8Array.from("<!doctype html>", (letter) => letter.charCodeAt(0));
  return {
    error: /^RangeError.*embedding.*1000/.test(await failureOf(() => table.runSync(ids(1000)))),
    rows: [...table.runSync(ids(2, 999)).rows.data],
    exact: multipliesExactly(await bytes(files.bytes)),
    words: await spell(files.program),
    html: /is an HTML page/.test(await failureOf(() => lookup({ ...files.lookup, weights: page }))),
    ...(await convolve(files["slow.threads.split"])),
  };
}

/** What `load` says when it must find its own files. */
export const unaided = () => failureOf(lookup);

/** What it says of a server's answers for files that are not there. */
export const checkMissing = (origin) =>
  Promise.all(
    [{ weights: `${origin}/gone.weights` }, { wasm: `${origin}/index.html` }].map((options) =>
      failureOf(() => lookup(options)),
    ),
  );
