// Packages that are compiled with --wasm-threads, in Node.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { before, test } from "node:test";

import { countingTicks, ids, image, isShifted, multipliesExactly } from "../feeds.js";
import { BINARY, compiled, fileOf, load, root, scriptOf } from "../support.js";

/** The model, what its code imports and exports, and its workers. */
async function loadWatched(context, name, options) {
  const spy = context.mock.method(WebAssembly, "instantiate");
  const workers = [];
  const note = (worker) => workers.push(worker);
  process.on("worker", note);
  const model = await load(name, options).finally(() => process.off("worker", note));
  const [
    {
      arguments: [, imports],
      result,
    },
  ] = spy.mock.calls;
  spy.mock.restore();
  return { model, imports, exports: (await result).exports, workers };
}

const exitOf = (worker) => (worker.ref(), once(worker, "exit"));

/** What a script prints, which has `load` and the feeds. It must end by itself. */
function inNode(flags, body) {
  const script = `import { load } from ${JSON.stringify(scriptOf(compiled("slow.threads")))};
    import { image, isShifted } from ${JSON.stringify(new URL("../feeds.js", import.meta.url))}; ${body}`;
  const options = { encoding: "utf8", timeout: 120_000, env: { ...process.env, FORCE_COLOR: "0" } };
  return execFileSync(process.execPath, [...flags, "--input-type=module", "-e", script], options).trim();
}

test("any number of threads gives the bits of a package without them", async () => {
  const feeds = image(2);
  feeds.x.data.forEach((_, at) => (feeds.x.data[at] = Math.sin(at)));
  const expected = (await load("slow")).runSync(feeds);
  for (const threads of [1, 2, 5]) {
    const model = await load("slow.threads.split", { threads });
    assert.equal(model.threads, threads);
    assert.deepEqual(model.runSync(feeds), expected);
    assert.deepEqual(await model.run(feeds, { sliceMs: 1 }), expected);
    model.dispose();
  }
  assert.ok(multipliesExactly(await load("bytes.threads", { threads: 2 })));
});

test("a model says how many threads it has", async (context) => {
  assert.equal((await load("slow.threads")).threads, Math.min(availableParallelism(), 4));
  assert.equal((await load("slow", { threads: 2 })).threads, 1);
  assert.equal((await load("slow.threads", { wasm: fileOf("slow.threads", "model.wasm") })).threads, 1);
  const { exports, workers } = await loadWatched(context, "slow.threads", { threads: 1 });
  assert.ok(exports.memory.buffer instanceof ArrayBuffer && workers.length === 0);
  for (const threads of [0, 1.5, "2", 1025])
    await assert.rejects(load("slow", { threads }), /from 1 to 1024/);
});

test("a worker can do a whole step, and wakes up to do so", async (context) => {
  const { instantiate } = WebAssembly;
  let shared = 0;
  // Here the caller does none of its share, and waits until the worker has taken the offer.
  const offers = context.mock.method(Atomics, "exchange");
  const work = () => {
    const [mailbox, phase, offered] = offers.mock.calls.at(-1).arguments;
    while (Atomics.load(mailbox, phase) === offered);
    shared++;
  };
  context.mock.method(WebAssembly, "instantiate", async (...given) => ({
    exports: { ...(await instantiate(...given)).exports, work },
  }));
  const model = await load("slow.threads", { threads: 2 });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
  assert.ok(isShifted(model.runSync(image(1))) && shared >= 8);
});

test("runs yield, abort and fail as they do on one thread", async () => {
  const model = await load("slow.threads", { threads: 2 });
  const { result, ticks } = await countingTicks(() => model.run(image(2), { sliceMs: 0 }));
  assert.ok(isShifted(result) && ticks > 1);
  const stop = new AbortController();
  setTimeout(() => stop.abort());
  await assert.rejects(model.run(image(8), { signal: stop.signal, sliceMs: 0 }), { name: "AbortError" });
  assert.ok(isShifted(model.runSync(image(1))));

  const lookup = await load("lookup.threads", { threads: 2 });
  assert.throws(() => lookup.runSync(ids(...Array(100_000).fill(0), 1000)), /embedding.*1000/);
  assert.equal(lookup.runSync(ids(...Array(100_000).fill(7))).rows.data.at(-1), 15);
});

test("forks share the workers, which end with the last of them", async (context) => {
  const { model, workers } = await loadWatched(context, "slow.threads", { threads: 3 });
  const fork = model.fork();
  const results = await Promise.all([model, fork].map((it, at) => it.run(image(1, at), { sliceMs: 0 })));
  assert.ok(results.every(isShifted) && fork.threads === 3 && workers.length === 2);
  model.dispose();
  assert.ok(isShifted(fork.runSync(image(1))));
  const exits = workers.map(exitOf);
  fork.dispose();
  await Promise.all(exits);
});

test("addresses may be above 2^31, and a trap is an error and no hang", async (context) => {
  const { model, imports, exports } = await loadWatched(context, "slow.threads", { threads: 2 });
  assert.notEqual(exports.allocate(2 ** 31), 0);
  assert.ok(isShifted(model.fork().runSync(image(2))));
  for (let turn = 0; turn < 100; turn++) {
    assert.throws(() => imports.env.parallel_for(-(2 ** 20), 2), WebAssembly.RuntimeError);
  }
  assert.ok(isShifted(model.runSync(image(1))));
});

test("a load that fails says why, and leaves no worker", async (context) => {
  const exits = [];
  const note = (worker) => exits.push(new Promise((resolve) => worker.once("exit", resolve)));
  process.on("worker", note);
  context.after(() => process.off("worker", note));
  await assert.rejects(load("slow.threads", { threads: 2, weights: join(root, "gone") }), /ENOENT/);

  const folder = join(root, "no-worker");
  cpSync(compiled("lookup.threads"), folder, { recursive: true });
  rmSync(join(folder, "model.worker.js"));
  const copy = await import(scriptOf(folder));
  await assert.rejects(copy.load({ threads: 2 }), /cannot start model.worker.js: Cannot find module/);
  assert.equal((await copy.load({ threads: 1 })).threads, 1);
  assert.equal((await Promise.all(exits)).length, 2);
});

test("workers see the memory grow where bounds are checked in code, and let Node exit", () => {
  const body = `const model = await load({ threads: 2 });
    console.log([1, 2, 4, 8].every((batch) => isShifted(model.runSync(image(batch)))));`;
  assert.equal(inNode(["--wasm-enforce-bounds-checks"], body), "true");
});

test("the workers of a model that is dropped end too", () => {
  const body = `process.on("worker", (worker) => worker.on("exit", () => (console.log("ended"), clearInterval(timer))));
    await load({ threads: 2 }).then(() => {});
    const timer = setInterval(gc, 20);`;
  assert.equal(inNode(["--expose-gc"], body), "ended");
});

test("without shared memory there is one thread", () => {
  const body = `delete globalThis.SharedArrayBuffer;
    const model = await load({ threads: 2 });
    const wasm = ${JSON.stringify(join(compiled("slow.threads"), "model.threads.wasm"))};
    console.log(model.threads, isShifted(model.runSync(image(1))), await load({ wasm }).catch(String));`;
  assert.match(inNode([], body), /^1 true .*needs shared memory.*use model.wasm$/);
});

function tensmith(line, NODE_OPTIONS = "") {
  const env = { ...process.env, NODE: process.execPath, NODE_OPTIONS };
  return spawnSync(BINARY, line.split(" "), { cwd: root, env, encoding: "utf8", timeout: 120_000 });
}
before(() => assert.equal(tensmith("demo -o demo").status, 0));

test("`run` and `bench` take --threads", () => {
  tensmith("compile demo/digits.onnx -o digits --wasm-threads");
  const results = ["demo/package", "digits --threads 3", "demo/digits.onnx --target wasm --threads 2"].map(
    (model) => {
      assert.equal(tensmith(`run ${model} --input demo/input.npz -o results.npy`).stderr, "");
      return readFileSync(join(root, "results.npy"));
    },
  );
  assert.deepEqual(results.slice(1), [results[0], results[0]]);

  const { engine, steps } = JSON.parse(
    tensmith("bench digits --input demo/input.npz --threads 2 --seconds 0 --profile --json").stdout,
  );
  assert.match(engine, /threads.wasm on Node .* and 2 threads/);
  assert.ok(steps.some((step) => step.multiply_adds > 0 && step.ms > 0));
  const { status, stderr } = tensmith("bench demo/package --input demo/input.npz --threads 2");
  assert.deepEqual([status, /--wasm-threads/.test(stderr)], [2, true]);
});

test("`run --threads` gives results that are larger than a pipe", () => {
  const header = "{'descr': '<i8', 'fortran_order': False, 'shape': (500000,)}".padEnd(117);
  const start = Buffer.from(`\x93NUMPY\x01\x00\x76\x00${header}\n`, "latin1");
  writeFileSync(join(root, "ids.npy"), Buffer.concat([start, Buffer.alloc(8 * 500_000)]));
  compiled("lookup.threads");
  assert.equal(tensmith("run lookup.threads --input ids.npy -o rows.npy --threads 2").stderr, "");
  const rows = readFileSync(join(root, "rows.npy"));
  assert.ok(rows.length > 8 * 500_000 && rows.readFloatLE(rows.length - 4) === 1);
});

test("`run` does not wait for a Node that hangs as it exits", () => {
  const hang = join(root, "hang.cjs");
  writeFileSync(
    hang,
    'process.on("exit", () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0));',
  );
  const { status } = tensmith(
    "run demo/package --input demo/input.npz -o late.npy",
    `--require ${JSON.stringify(hang)}`,
  );
  assert.equal(status, 0);
});
