// A package that takes pictures, in Node and in headless Chromium. CHROMIUM may name the browser.

/* global OffscreenCanvas */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { before, test } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { BINARY, root, serve } from "./support.js";

before(() => {
  const digits = join(import.meta.dirname, "../crates/tensmith/demo/digits.onnx");
  const options = ["--image", "image", "--resize", "letterbox"];
  execFileSync(BINARY, ["compile", digits, "-o", join(root, "digits"), ...options], { stdio: "pipe" });
});

test("RGB and RGBA bytes and their tensor give the same, and a wrong picture is named", async () => {
  const model = await (await import(pathToFileURL(join(root, "digits/model.js")))).load();
  const rgba = Uint8ClampedArray.from({ length: 30 * 20 * 4 }, (_, at) => (at * at) % 256);
  const rgb = Buffer.from(rgba.filter((_, at) => at % 4 < 3));
  const wanted = model.runSync({ image: { type: "uint8", dims: [20, 30, 4], data: rgba } });
  for (const [image, message] of [
    [{ data: rgb, width: 30, height: 21 }, /is 30x21 with 1800 bytes/],
    [{ data: new Float32Array(4), width: 1, height: 1 }, /not Float32Array/],
    [new Blob([]), /an ImageData .* of class Blob/],
    ["dog.jpg", /of class String/],
    [{ type: "uint8", dims: [3, 20, 30], data: rgb }, /3 channels for RGB or 4 for RGBA/],
  ]) {
    assert.throws(() => model.runSync({ image }), message);
  }
  assert.deepEqual(model.runSync({ image: { data: rgba, width: 30, height: 20 } }), wanted);
  assert.deepEqual(await model.run({ image: { data: rgb, width: 30, height: 20 } }), wanted);
});

test("a canvas's ImageData is read as it is", async (context) => {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  const server = await serve();
  context.after(server.close);
  const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking"] });
  context.after(() => browser.close());
  writeFileSync(join(root, "empty.html"), "<!doctype html>");
  const page = await browser.newPage();
  await page.goto(`${server.origin}/empty.html`);
  const [scores, scale, padding] = await page.evaluate(async (url) => {
    const canvas = new OffscreenCanvas(200, 400).getContext("2d");
    canvas.fillStyle = "white";
    canvas.fillRect(50, 0, 100, 400);
    const model = await (await import(url)).load();
    const outputs = await model.run({ image: canvas.getImageData(0, 0, 200, 400) });
    return Object.values(outputs).map(({ data }) => [...data]);
  }, `${server.origin}/digits/model.js`);
  assert.equal(scores.indexOf(Math.max(...scores)), 1);
  assert.deepEqual([...scale, ...padding], [Math.fround(0.02), Math.fround(0.02), 2, 0]);
});
