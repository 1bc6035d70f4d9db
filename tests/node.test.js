// The JavaScript API of a package, in Node.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { runInNewContext } from "node:vm";
import { gzipSync } from "node:zlib";

import { DOTS, withDot } from "./dot.js";
import { countingTicks, ids, image, isShifted, multipliesExactly } from "./feeds.js";
import { compiled, fileOf, load, root, scriptOf, serve } from "./support.js";

const assertWorks = (model) =>
  assert.deepEqual([...model.runSync(ids(2, 999)).rows.data], [4, 5, 1998, 1999]);

/** Loads a model, and shows its WebAssembly exports to `adapt` before it uses them. */
async function loadWatched(context, name, adapt) {
  const { instantiate } = WebAssembly;
  const spy = context.mock.method(WebAssembly, "instantiate", async (module) => {
    const exports = { ...(await instantiate(module)).exports };
    adapt(exports);
    return { exports };
  });
  return load(name).finally(() => spy.mock.restore());
}

test("outputs are the caller's own, at any shape", async () => {
  const model = await load("lookup");
  assert.deepEqual(model.inputs, [{ name: "ids", type: "int64", dims: ["count"] }]);
  assert.deepEqual(model.outputs, [{ name: "rows", type: "float32", dims: ["count", 2] }]);
  const first = model.runSync(ids(1));
  assert.equal(model.runSync(ids(...Array(100_000).fill(7))).rows.data.at(-1), 15);
  assert.deepEqual(model.runSync(ids()).rows.dims, [0, 2]);
  assert.deepEqual(first, { rows: { type: "float32", dims: [1, 2], data: Float32Array.of(2, 3) } });
});

test("every type goes in and out, and a bool is 0 or 1", async () => {
  const model = await load("every-type");
  const arrays = {
    ...{ bool: Uint8Array, float16: Uint16Array, float32: Float32Array, float64: Float64Array },
    ...{ int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array },
    ...{ uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array },
  };
  const tensor = (type, values) => {
    const data = arrays[type].from([9, ...values], type.endsWith("int64") ? BigInt : Number).subarray(1);
    return { type, dims: [1, 3, 1], data };
  };
  const feeds = Object.fromEntries(Object.keys(arrays).map((type) => [type, tensor(type, [0, 2, -1])]));
  const outputs = model.runSync(feeds);
  for (const type of Object.keys(arrays)) {
    assert.deepEqual(outputs[`${type} out`], tensor(type, type === "bool" ? [0, 1, 1] : [0, 2, -1]));
  }
  assert.deepEqual([...outputs.numbers.data], [0, 1, 1]);
  assert.deepEqual([...feeds.bool.data], [0, 2, 255]);
});

test("tensors may be class instances, or come from another realm", async () => {
  const foreign = runInNewContext(`new (class {
    type = "int64"; dims = [1]; get data() { return BigInt64Array.of(3n); }
  })`);
  assert.deepEqual([...(await load("lookup")).runSync({ ids: foreign }).rows.data], [6, 7]);
});

test("names stay text", async () => {
  for (const name of ["awkward-inputs", "awkward-outputs"]) {
    const model = await load(name);
    const scalars = (infos, sign) =>
      infos.map(({ name }, at) => [name, { type: "float32", dims: [], data: Float32Array.of(sign * at) }]);
    const outputs = model.runSync(Object.fromEntries(scalars(model.inputs, 1)));
    assert.deepEqual(Object.entries(outputs), scalars(model.outputs, -1));
    assert.ok([...model.inputs, ...model.outputs].some(({ name }) => name === "__proto__"));
    assert.throws(() => model.runSync({}), /input "__proto__.*" is missing/);
  }
});

test("a wrong input is named, and the instance stays usable", async () => {
  const model = await load("lookup");
  const good = ids(1, 2).ids;
  const changes = [
    { type: "int32", data: new Int32Array(2) },
    { type: "string", data: ["a", "b"] },
    { type: "toString" },
    { data: [1n, 2n] },
    { data: new Float64Array(2) },
    { data: good.data.subarray(1) },
    ...[[2, 1], [], [-2], [1.5], ["2"], Array(1), [2 ** 32 + 2], 2, undefined].map((dims) => ({ dims })),
  ];
  const tensors = [null, good.data, ...changes.map((change) => ({ ...good, ...change }))];
  for (const feeds of [undefined, {}, { id: good }, ...tensors.map((tensor) => ({ ids: tensor }))]) {
    assert.throws(() => model.runSync(feeds), { name: "TypeError", message: /"ids"/ });
    await assert.rejects(model.run(feeds), { name: "TypeError", message: /"ids"/ });
    assertWorks(model);
  }
  assert.throws(() => model.runSync({ ids: { ...good, dims: undefined } }), /as its dims, not Undefined$/);
  assert.throws(() => model.runSync({ ids: good, extra: good }), /no input "extra"/);
  assert.throws(() => model.runSync(ids(1000)), { name: "RangeError", message: /embedding.*1000/ });
  await assert.rejects(model.run(ids(-1001)), { name: "RangeError", message: /embedding/ });
  await assert.rejects(model.run(ids(1), { sliceMs: NaN }), /sliceMs/);
  await assert.rejects(model.run(ids(1), { rows: good }), /no option "rows"/);
  assert.throws(() => model.runSync(ids(1), ["rows"]), /no option "0"/);
  assertWorks(model);
});

test("`into` reuses arrays that fit, and refuses others", async () => {
  const model = await load("lookup");
  const into = model.runSync(ids(1));
  const { data } = into.rows;
  assert.equal(model.runSync(ids(2), { into }).rows.data, data);
  assert.deepEqual([...data], [4, 5]);
  assert.equal((await model.run(ids(3), { into })).rows.data, data);
  assert.throws(() => model.runSync(ids(1, 2), { into }), /output "rows" is float32\[2,2\]/);
  assert.throws(() => model.runSync(ids(1), { into: { row: into.rows } }), /no output "row"/);
  assert.deepEqual([...data], [6, 7]);
});

test("a steady run allocates nothing, and disposing frees an instance's memory", async (context) => {
  let code;
  const model = await loadWatched(context, "slow", (exports) => (code = exports));
  model.runSync(image(1));
  const allocate = context.mock.method(code, "allocate");
  model.runSync(image(1));
  await model.run(image(1));
  assert.equal(allocate.mock.callCount(), 0);

  const sizes = Array.from({ length: 4 }, () => {
    const fork = model.fork();
    assert.ok(isShifted(fork.runSync(image(1))));
    fork.dispose();
    return code.memory.buffer.byteLength;
  });
  assert.equal(new Set(sizes).size, 1);
});

test("addresses may be above 2^31, and running out of memory is an error", async (context) => {
  let code;
  const model = await loadWatched(context, "lookup", (exports) => (code = exports).allocate(2 ** 31));
  assertWorks(model);
  assert.throws(() => model.runSync(ids(5000)), /embedding/);
  for (let bytes = 2 ** 30; bytes >= 2 ** 16; bytes /= 2) while (code.allocate(bytes));
  assert.throws(() => model.runSync(ids(...Array(100_000).fill(0))), /out of memory/);
  assertWorks(model);
});

test("timers fire during a run, and during a loop of short ones", async () => {
  const model = await load("slow");
  const { result, ticks } = await countingTicks(() => model.run(image(2), { sliceMs: 0 }));
  assert.ok(isShifted(result) && ticks > 1);

  const quick = await load("lookup");
  let fired = false;
  setTimeout(() => (fired = true));
  for (let runs = 0; !fired; runs++) assert.ok((await quick.run(ids(1))) && runs < 1e6);
});

test("overlapping calls queue, and read their feeds when they are made", async () => {
  const model = await load("slow");
  const [feeds, order] = [image(1), []];
  const calls = [1, 2, 3].map(async (offset) => {
    feeds.x.data.set(image(1, offset).x.data);
    assert.ok(isShifted(await model.run(feeds), offset));
    order.push(offset);
  });
  feeds.x.data.fill(NaN);
  assert.throws(() => model.runSync(feeds), /during a run/);
  await Promise.all(calls);
  assert.deepEqual(order, [1, 2, 3]);
  assert.ok(isShifted(model.runSync(image(1))));
});

test("a call is aborted before it starts, in the queue, or as it runs", async () => {
  const model = await load("slow");
  await assert.rejects(model.run(image(1), { signal: AbortSignal.abort() }), { name: "AbortError" });

  const [running, queued] = [new AbortController(), new AbortController()];
  const [first, second, third] = [running, queued, {}].map(({ signal }) =>
    model.run(image(2), { signal, sliceMs: 0 }),
  );
  queued.abort(new Error("second"));
  await assert.rejects(second, /second/);
  setTimeout(() => running.abort(new Error("first")));
  await assert.rejects(first, /first/);
  assert.ok(isShifted(await third));
});

test("disposing rejects pending calls, and leaves a fork running", async () => {
  const model = await load("slow");
  const fork = model.fork();
  const calls = [model, model, fork].map((instance, at) => instance.run(image(1, at), { sliceMs: 0 }));
  model.dispose();
  model.dispose();
  const [first, second, third] = await Promise.allSettled(calls);
  for (const { reason } of [first, second]) assert.match(reason.message, /disposed/);
  assert.ok(isShifted(third.value, 2));
  assert.throws(() => model.runSync(image(1)), /disposed/);
});

test("load takes paths, URLs, responses, bytes and a module", async (context) => {
  const { origin, close } = await serve();
  context.after(close);
  const forms = [
    (file) => join(compiled("lookup"), file),
    (file) => pathToFileURL(join(compiled("lookup"), file)),
    (file) => `${origin}/lookup/${file}`,
    (file) => new Response(fileOf("lookup", file)),
    (file) => Uint8Array.of(0, ...fileOf("lookup", file)).subarray(1),
    (file) => Uint8Array.from(fileOf("lookup", file)).buffer,
  ];
  for (const form of forms) {
    assertWorks(await load("lookup", { wasm: form("model.wasm"), weights: form("model.weights") }));
  }
  assertWorks(await load("lookup", { wasm: new WebAssembly.Module(fileOf("lookup", "model.wasm")) }));
  await assert.rejects(load("lookup", { weights: `${origin}/gone` }), /cannot load .*gone: HTTP 404/);
  await assert.rejects(load("lookup", { wasm: `${origin}/a`, weights: `${origin}/b` }), /a: HTTP 404/);
  await assert.rejects(load("lookup", "model.wasm"), /\{ wasm, weights, hostOps, /);
  await assert.rejects(load("lookup", { weights: 7 }), /weights option must be/);
});

test("files that are not the package's own are named for what they are", async () => {
  const weights = fileOf("lookup", "model.weights");
  const cases = [
    ["weights", weights.subarray(0, -1), /truncated/],
    ["weights", weights.subarray(0, 100), /truncated: it has 100 of/],
    ["weights", weights.subarray(0, 0), /truncated/],
    ["weights", Buffer.concat([weights, weights]), /longer/],
    ["weights", fileOf("other-lookup", "model.weights"), /not hold this model's weights/],
    ["wasm", fileOf("other-lookup", "model.wasm"), /not compiled with this model.js/],
    ["wasm", weights, /cannot compile .*magic/],
    ...["wasm", "weights"].flatMap((option) => [
      [option, Buffer.from("<!doctype html>"), /is an HTML page, not/],
      [option, Buffer.from(`\uFEFF\r\n <html>${"long ".repeat(9999)}`), /is an HTML page, not/],
      [option, Buffer.from("version https://git-lfs.github.com/spec/v1\n"), /is a Git LFS pointer/],
      [option, gzipSync(weights), /is a gzip file.*Content-Encoding/],
    ]),
  ];
  const file = join(root, "damaged");
  for (const [option, bytes, message] of cases) {
    writeFileSync(file, bytes);
    for (const source of [bytes, file, new Response(bytes)]) {
      await assert.rejects(load("lookup", { [option]: source }), message);
    }
  }
  await assert.rejects(load("lookup", { weights: `${file}.gone` }), /cannot load .*gone: ENOENT/);
});

test("a package has only the variants that differ, and names no others", () => {
  const variants = { lookup: [], slow: ["model.relaxed.wasm"], bytes: ["model.dot.wasm"] };
  for (const [name, extra] of Object.entries(variants)) {
    const files = readdirSync(compiled(name)).filter((file) => file.endsWith(".wasm"));
    assert.deepEqual(files.sort(), [...extra, "model.wasm"]);
    assert.deepEqual(`${fileOf(name, "model.js")}`.match(/(?<=URL\("\.\/).*\.wasm/g), files);
  }
});

for (const [kind, dot] of Object.entries(DOTS)) {
  test(`integer products are exact where the relaxed dot product is ${kind}`, async (context) => {
    const { Module } = WebAssembly;
    context.mock.method(WebAssembly, "Module", function (bytes) {
      return new Module(withDot(bytes, dot));
    });
    const spy = context.mock.method(WebAssembly, "compile", async (bytes) => new Module(withDot(bytes, dot)));
    assert.ok(multipliesExactly(await load("bytes")));
    const compiledFiles = spy.mock.calls.map((call) => Buffer.from(call.arguments[0]));
    assert.deepEqual(compiledFiles, [fileOf("bytes", kind === "exact" ? "model.dot.wasm" : "model.wasm")]);

    const forced = load("bytes", { wasm: fileOf("bytes", "model.dot.wasm") });
    if (kind === "exact") assert.ok(multipliesExactly(await forced));
    else await assert.rejects(forced, /exact relaxed dot product.*use model.wasm/);
  });
}

test("integer products are exact in each of this engine's tiers", () => {
  const script = `import { load } from ${JSON.stringify(scriptOf(compiled("bytes")))};
    import { multipliesExactly } from ${JSON.stringify(new URL("feeds.js", import.meta.url))};
    process.stdout.write(String(multipliesExactly(await load())));`;
  for (const tier of ["--liftoff-only", "--no-liftoff"]) {
    const flags = [tier, "--input-type=module", "-e", script];
    assert.equal(execFileSync(process.execPath, flags, { encoding: "utf8", timeout: 60_000 }), "true");
  }
});

test("a package can be moved anywhere, and lets Node exit", () => {
  const folder = join(root, "a #1 100% é?");
  cpSync(compiled("lookup"), folder, { recursive: true });
  const script = `const model = await (await import(${JSON.stringify(scriptOf(folder))})).load();
    const ids = { type: "int64", dims: [1], data: BigInt64Array.of(4n) };
    process.stdout.write((await model.run({ ids }, { sliceMs: 0 })).rows.data.join());`;
  const options = { encoding: "utf8", timeout: 60_000 };
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "-e", script], options), "8,9");
});
