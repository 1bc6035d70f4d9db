// Packages that are split between WebGPU and the CPU, in headless Chromium with a software adapter and with none.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { BINARY, ISOLATION } from "../support.js";
import { SOFTWARE_ADAPTER, inPage, launch, serve } from "./browser.js";

const DEVICES = "--devices=webgpu,cpu";
const LAYERS = [DEVICES, "--place=layer*=webgpu"];

const root = mkdtempSync(join(tmpdir(), "tensmith-"));
const tensmith = (...parameters) => execFileSync(BINARY, parameters, { cwd: root, stdio: "pipe" }).toString();
let server, browser;

/** In a page of its own. */
async function call(name, ...parameters) {
  const page = await browser.newPage();
  await page.goto(server.origin);
  return inPage(page, "page.js", name, ...parameters).finally(() => page.close());
}

/** What the encoder gives when it is compiled for the CPU alone, by the count of its ids. */
const expected = {};

function assertRan({ values, name, reason, error }, wanted, why) {
  assert.equal(error, undefined);
  assert.equal(values.length, wanted.length);
  values.forEach((value, at) =>
    assert.ok(Math.abs(value - wanted[at]) < 1e-5, `${value} at ${at} is not ${wanted[at]}`),
  );
  assert.equal(name, why ? "cpu" : "webgpu", reason);
  if (why) assert.match(reason, why);
}

before(async () => {
  execFileSync(process.env.PYTHON ?? "python3", [join(import.meta.dirname, "gpu_models.py"), root]);
  tensmith("compile", "encoder.onnx", "-o", "plain");
  tensmith("compile", "encoder.onnx", "-o", "encoder", ...LAYERS);
  tensmith("compile", "calling.onnx", "-o", "calling", ...LAYERS, "--host-op=Watch=in0");
  [server, browser] = await Promise.all([serve({ packages: root }, { headers: ISOLATION }), launch()]);
  const counts = [0, 5, 70, 2000];
  const [, ...outcomes] = await call("encode", "plain", counts);
  counts.forEach((count, at) => (expected[count] = outcomes[at].values));
});
after(async () => {
  server?.close();
  await browser?.close();
  rmSync(root, { recursive: true });
});

test("run uses the GPU, at any size", async () => {
  const counts = [5, 70, 0, 5];
  const [atLoad, ...outcomes] = await call("encode", "encoder", counts);
  assert.deepEqual(atLoad, { name: "webgpu" });
  counts.forEach((count, at) => assertRan(outcomes[at], expected[count]));
  assert.equal(await call("steadyAllocations"), 0);
});

test("the GPU reads split weights, from the memory that threads share", async () => {
  tensmith("compile", "encoder.onnx", "-o", "shared", ...LAYERS, "--wasm-threads", "--split-weights=100kB");
  assert.ok(existsSync(join(root, "shared/model.2.weights")));
  const outcome = await call("withThreads", "shared", 70);
  assertRan(outcome, expected[70]);
  assert.equal(outcome.threads, 2);
});

test("a detector is split around its non-maximum suppression", async () => {
  tensmith("compile", "detector.onnx", "-o", "whole");
  tensmith("compile", "detector.onnx", "-o", "detector", DEVICES);
  const placement = tensmith("inspect", "detector");
  assert.match(
    placement,
    /on the GPU +100% .*on webgpu: .*on cpu: .*suppress "nms": it takes its elements in order/s,
  );
  const [whole, split] = [await call("detect", "whole"), await call("detect", "detector")];
  assert.equal(whole.values.length, 10 * (3 + 4));
  assertRan(split, whole.values);
  assert.equal(split.submissions, 1);
});

test("a picture is resized on the CPU, and goes on to the GPU", async () => {
  tensmith("compile", "detector.onnx", "-o", "picture", DEVICES, "--image=image");
  const [split, whole] = await call("detectInPicture");
  assertRan(split, whole.values);
});

test("without an adapter, or when asked, the same package runs on the CPU and says why", async () => {
  assertRan((await call("encode", "encoder", [5], { device: "cpu" }))[1], expected[5], /asked for the CPU/);
  await assert.rejects(call("encode", "encoder", [], { device: "gpu" }), /must be "cpu" or a GPUDevice/);
  await assert.rejects(call("encode", "plain", [], { device: "cpu" }), /load takes nothing, or/);

  const model = await (await import(join(root, "encoder/model.js"))).load();
  assert.deepEqual(model.device, { name: "cpu", reason: "this environment has no WebGPU" });

  const withGpu = browser;
  browser = await launch({ hasGpu: false });
  try {
    assertRan((await call("encode", "encoder", [70]))[1], expected[70], /no adapter/);
  } finally {
    await browser.close();
    browser = withGpu;
  }
});

test("load passes over an emulated GPU, and need not wait for a real one once it is aborted", async () => {
  const { load } = await import(join(root, "encoder/model.js"));
  try {
    navigator.gpu = { requestAdapter: async () => ({ info: { isFallbackAdapter: true } }) };
    assert.match((await load()).device.reason, /only a software adapter/);
    const controller = new AbortController();
    navigator.gpu.requestAdapter = () => new Promise(() => controller.abort());
    await assert.rejects(load({ signal: controller.signal }), { name: "AbortError" });
  } finally {
    delete navigator.gpu;
  }
});

test("runSync, errors, queued runs and forks work as they do on the CPU", async () => {
  const [sync, outOfRange, ...others] = await call("mixCalls");
  assertRan(sync, expected[5], /runSync/);
  assert.match(outOfRange.error, /^RangeError: node "layer 0": .*1000/);
  assert.equal(others.length, 4);
  others.forEach((each) => assertRan(each, expected[5]));
});

test("a run whose device is lost, or drops its commands, ends on the CPU", async () => {
  const lost = await call("interrupt", "lose");
  assertRan(lost[0], expected[5], /./);
  assertRan(lost[1], expected[70], /the GPU device was lost/);
  const dropped = await call("interrupt", "drop");
  assertRan(dropped[0], expected[5], /did not run its commands/);
  assertRan(dropped[1], expected[70]);
});

test("a host op between two clusters is called once in each run, also if the device is lost meanwhile", async () => {
  const { outcomes, calls, submissions } = await call("loseBetweenClusters");
  const { values } = outcomes[0];
  assertRan(outcomes[1], values, /lost/);
  assert.deepEqual([outcomes[0].name, values.length, calls, submissions], ["webgpu", 5 * 32, 2, 3]);
});

test("a run on the GPU can be aborted, and its model disposed of", async () => {
  const [aborted, next] = await call("interrupt", "abort");
  assert.match(aborted.error, /AbortError/);
  assertRan(next, expected[70]);
  for (const { error } of await call("interrupt", "dispose")) assert.match(error, /disposed of/);
  assert.deepEqual(await call("destroyedDevices"), [0, 0, 1, 1]);
});

test("the device's limits are kept", async () => {
  const narrow = await call("limit", { maxComputeWorkgroupsPerDimension: 24 }, [2000]);
  assertRan(narrow.outcomes[1], expected[2000]);
  assert.ok(narrow.widest <= 24);
  const { outcomes } = await call("limit", { maxStorageBufferBindingSize: 200_000 }, [2000, 70]);
  assertRan(outcomes[1], expected[2000], /a buffer of 256000 bytes is needed, and the GPU allows 200000/);
  assertRan(outcomes[2], expected[70]);
  const tiny = await call("limit", { maxBufferSize: 100_000 }, [5]);
  assert.equal(tiny.outcomes[0].name, "cpu");
  assertRan(tiny.outcomes[1], expected[5], /weights is larger/);
});

test("a measured profile is one that compile takes", () => {
  // The same browser, with the software adapter in place of a real one.
  const [wrapper, flags] = [join(root, "browser"), SOFTWARE_ADAPTER.join(" ")];
  const command = `exec "${process.env.CHROMIUM ?? "chromium"}" --headless ${flags} "\${@:5}"`;
  writeFileSync(wrapper, `#!/usr/bin/env bash\n${command}\n`, { mode: 0o755 });
  const env = { ...process.env, CHROMIUM: wrapper };
  execFileSync(BINARY, ["bench", "--write-profile", "profile.json"], { cwd: root, env, stdio: "pipe" });
  const { description } = JSON.parse(readFileSync(join(root, "profile.json")));
  assert.match(description, /^measured with the adapter/);
  assert.ok(
    tensmith("inspect", "encoder.onnx", DEVICES, "--cost-profile=profile.json").includes(description),
  );
});

test("the benchmark page runs a package beside onnxruntime-web", async (t) => {
  const script = join(import.meta.dirname, "../../benchmarks/webgpu/serve.js");
  const child = spawn(process.execPath, [script, "encoder", "encoder.onnx"], {
    cwd: root,
    stdio: ["ignore", "pipe", "inherit"],
  });
  t.after(() => child.kill());
  const page = await browser.newPage();
  await page.goto(`${(await once(child.stdout, "data"))[0]}`.trim());
  await page.getByLabel("Seconds").fill("0");
  await page.getByRole("button").click({ timeout: 0 });
  await page.getByText(/^(Done|Failed)/).waitFor({ timeout: 0 });
  assert.match(await page.textContent("#adapter"), /It is software/);
  for (const name of ["tensmith, WebGPU", "onnxruntime-web, WebGPU"]) {
    const row = page.getByRole("row").filter({ has: page.getByText(name, { exact: true }) });
    const cells = await row.locator("td").allTextContents();
    assert.ok(Number(cells[5]) < 1e-4, `${name}: ${cells}`);
  }
});
