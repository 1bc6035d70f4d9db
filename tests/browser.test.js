// A package in headless Chromium, under a strict Content-Security-Policy. CHROMIUM may name the browser.

import assert from "node:assert/strict";
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { compiled, root, serve } from "./support.js";
import { launchChromium } from "./web/browsers.js";

let server, browser;
before(async () => {
  ["lookup", "slow", "bytes"].forEach(compiled);
  for (const file of ["feeds.js", "page.js"]) copyFileSync(join(import.meta.dirname, file), join(root, file));
  writeFileSync(join(root, "page.html"), '<!doctype html><script type="module" src="page.js"></script>');
  server = await serve();
  browser = await launchChromium();
});
after(async () => {
  server?.close();
  await browser?.close();
});

/** What a task of page.js gives. The page runs it by itself, since a driver's code is exempt from the policy. */
async function inPage(task) {
  const page = await browser.newPage();
  server.requests.length = 0;
  const report = page.waitForEvent("console", (message) => message.type() === "info");
  await page.goto(`${server.origin}/page.html#${task}`);
  const result = JSON.parse((await report).text());
  await page.close();
  return result;
}

test("the policy is in force", async () => {
  assert.match((await inPage("evaluate")).error, /EvalError/);
});

test("load fetches one variant, and runSync is right", async () => {
  assert.deepEqual(await inPage("runSync"), [4, 5, 1998, 1999]);
  const fetched = server.requests.filter((path) => path.startsWith("/lookup/")).sort();
  assert.deepEqual(fetched, ["/lookup/model.js", "/lookup/model.wasm", "/lookup/model.weights"]);
});

test("relaxed SIMD is chosen where it changes the code", async () => {
  await inPage("run");
  assert.deepEqual(
    server.requests.filter((path) => path.endsWith(".wasm")),
    ["/slow/model.relaxed.wasm"],
  );
});

test("integer products are exact in whichever variant the probe allows", async () => {
  assert.equal(await inPage("bytes"), true);
  assert.equal(server.requests.filter((path) => path.endsWith(".wasm")).length, 1);
});

test("a timer moves during a run of either variant", async () => {
  for (const task of ["run", "runBaseline"]) {
    assert.deepEqual(await inPage(task), { right: true, moved: true });
  }
});

test("a timer aborts a run, and the instance stays usable", async () => {
  assert.deepEqual(await inPage("abort"), { reason: "AbortError", right: true });
});

test("a missing file is named", async () => {
  assert.match((await inPage("missing")).error, /cannot load gone.weights: HTTP 404/);
});
