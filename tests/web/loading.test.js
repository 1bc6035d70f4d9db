// Weights in parts, progress, and loads that are aborted.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { decodeUtf8, encodeUtf8 } from "../../crates/package/js/utf8.js";
import { ids } from "../feeds.js";
import { BINARY, compiled, fileOf, load, root, serve } from "../support.js";

const PARTS = Array.from({ length: 9 }, (_, at) => `model.${at + 1}.weights`);
const TOTAL = fileOf("lookup", "model.weights").length;
const EVERY_ROW = ids(...Array(1000).keys());

const partsOf = (name) => PARTS.map((part) => fileOf(name, part));
const assertWhole = (model) =>
  assert.deepEqual([...model.runSync(EVERY_ROW).rows.data], [...Array(2000).keys()]);
const compile = (folder, ...options) =>
  spawnSync(BINARY, ["compile", join(root, "lookup.onnx"), "-o", folder, ...options], { encoding: "utf8" });

test("no part is over the limit, and together they are the weights", async (context) => {
  const folder = compiled("lookup.crumbs");
  assert.deepEqual(
    readdirSync(folder).filter((file) => file.endsWith(".weights")),
    PARTS,
  );
  assert.ok(PARTS.every((part) => statSync(join(folder, part)).size <= 1000));
  assertWhole(await load("lookup.crumbs"));

  const { origin, close } = await serve();
  context.after(close);
  for (const weights of [
    PARTS.map((part) => `${origin}/lookup.crumbs/${part}`),
    partsOf("lookup.crumbs"),
    partsOf("lookup.crumbs").map((bytes) => new Response(bytes)),
    fileOf("lookup", "model.weights"),
  ]) {
    assertWhole(await load("lookup.crumbs", { weights }));
  }
});

test("a part that is wrong is named", async () => {
  const parts = partsOf("lookup.crumbs");
  for (const [sixth, message] of [
    [parts[6], /weights\[5\] option does not hold this part/],
    [partsOf("other-lookup.crumbs")[5], /weights\[5\] option does not hold this part/],
    [parts[5].subarray(0, 20), /weights\[5\] option is truncated: it has 20 of the 960 bytes/],
    [parts[5].subarray(0, -1), /is truncated: it has 959 of/],
    [Buffer.concat([parts[5], Buffer.of(0)]), /is longer than/],
    [Buffer.from("<!DOCTYPE html>"), /is an HTML page/],
    [join(root, "gone"), /cannot load .*gone: ENOENT/],
    [undefined, /weights\[5\] option must be a URL/],
  ]) {
    await assert.rejects(load("lookup.crumbs", { weights: parts.with(5, sixth) }), message);
  }
  await assert.rejects(load("lookup.crumbs", { weights: parts.slice(1) }), /has 8 files.*model.9.weights/);
  await assert.rejects(load("lookup.crumbs", { weights: parts[0] }), /does not hold this model's weights/);
});

test("compiling again leaves no file of the earlier layout, and takes none of the user's", () => {
  const folder = join(root, "again");
  cpSync(compiled("lookup.crumbs.threads"), folder, { recursive: true });
  assert.equal(compile(folder, "--split-weights=1MiB").status, 0);
  assert.deepEqual(readdirSync(folder), readdirSync(compiled("lookup")));

  writeFileSync(join(folder, "model.worker.js"), "mine");
  assert.equal(compile(folder).status, 0);
  assert.match(compile(folder, "--wasm-threads").stderr, /model.worker.js is in the way/);
  for (const options of [["--split-weights=25"], ["--split-weights=1MB", "--target=reference"]]) {
    assert.equal(compile(folder, ...options).status, 2);
  }
});

test("progress rises from 0 to the weights' size, also when they come compressed", async (context) => {
  const packed = gzipSync(fileOf("lookup", "model.weights"));
  const { origin, close } = await serve({
    intercept: (_, response) => response.writeHead(200, { "Content-Encoding": "gzip" }).end(packed),
  });
  context.after(close);
  for (const [name, weights] of [["lookup"], ["lookup.crumbs"], ["lookup", `${origin}/packed`]]) {
    const reports = [];
    assertWhole(await load(name, { weights, onProgress: (progress) => reports.push(progress) }));
    assert.deepEqual(
      [reports[0], reports.at(-1)],
      [0, TOTAL].map((loaded) => ({ loaded, total: TOTAL })),
    );
    assert.ok(reports.length > 2 && reports.slice(1).every(({ loaded }, at) => loaded > reports[at].loaded));
  }
  await assert.rejects(load("lookup", { onProgress: () => assert.fail("mine") }), { message: "mine" });
  await assert.rejects(load("lookup", { onProgress: 1 }), /must be a function/);
});

test("progress is reported during a download, and an abort ends that", async (context) => {
  let closed;
  const { origin, close } = await serve({
    intercept(_, response) {
      closed = once(response, "close");
      response.write(fileOf("lookup", "model.weights").subarray(0, 5000));
      return true;
    },
  });
  context.after(close);
  for (const open of [() => `${origin}/stalled`, () => fetch(`${origin}/stalled`)]) {
    const stop = new AbortController();
    const onProgress = ({ loaded }) => loaded === 5000 && setTimeout(() => stop.abort(new Error("enough")));
    await assert.rejects(
      load("lookup", { weights: await open(), onProgress, signal: stop.signal }),
      /enough/,
    );
    await closed;
  }
  await assert.rejects(load("lookup", { signal: AbortSignal.abort() }), { name: "AbortError" });
});

test("UTF-8 is the same without TextEncoder and TextDecoder", async () => {
  const { TextEncoder, TextDecoder } = globalThis;
  Object.assign(globalThis, { TextEncoder: undefined, TextDecoder: undefined });
  const bare = await import("../../crates/package/js/utf8.js?bare");
  Object.assign(globalThis, { TextEncoder, TextDecoder });
  for (const text of ["", "100% a\n", "\uFEFFé№😀", "a\uD800b\uDC00"]) {
    assert.deepEqual(bare.encodeUtf8(text), encodeUtf8(text));
    assert.equal(bare.decodeUtf8(encodeUtf8(text)), text.toWellFormed());
  }
  const damaged = Uint8Array.of(0x61, 0xff, 0x62, 0xc3);
  assert.equal(bare.decodeUtf8(damaged), decodeUtf8(damaged));
});
