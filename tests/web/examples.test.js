// The examples in JavaScript, each run in a copy as its README says. MINILM names the folder of that download.
// With SCREENSHOT, the page's picture is written to that file.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import { BINARY, PYTHON, root, serve } from "../support.js";
import { launchChromium } from "./browsers.js";

const REPOSITORY = join(import.meta.dirname, "../..");
const MADE = ["node_modules", "package", "minilm", "smollm2"];

/** Copies an example, and gives a function that runs a program there. */
function copyOf(name) {
  const cwd = join(root, name);
  const filter = (path) => !MADE.includes(basename(path));
  cpSync(join(REPOSITORY, "examples", name), cwd, { recursive: true, filter });
  return (program, ...words) => execFileSync(program, words, { cwd, encoding: "utf8", stdio: "pipe" });
}

/** Against the declarations of the package that the example has compiled. */
function checkTypes(run, file) {
  const modules = join(REPOSITORY, "node_modules");
  const options = "--allowJs --checkJs --noEmit --strict --module preserve --target es2022 --types node";
  run(join(modules, ".bin/tsc"), ...options.split(" "), "--typeRoots", join(modules, "@types"), file);
}

/** Points on an ellipse, with angles in turns. */
const arc = (x, y, across, down, from, to) =>
  Array.from({ length: 17 }, (_, at) => 2 * Math.PI * (from + ((to - from) * at) / 16)).map((angle) => [
    x + across * Math.cos(angle),
    y + down * Math.sin(angle),
  ]);
const line = (...numbers) => numbers.flatMap((x, at) => (at % 2 ? [] : [[x, numbers[at + 1]]]));
const STROKES = [
  [0, arc(140, 140, 62, 98, 0, 1)],
  [2, [...arc(135, 90, 50, 48, -0.45, 0.08), ...line(90, 235, 205, 235)]],
  [7, line(75, 50, 200, 50, 120, 240)],
  [3, [...arc(132, 90, 56, 46, -0.42, 0.25), ...arc(132, 186, 64, 50, -0.25, 0.42)]],
];

test("the page reads drawn digits, and its wave moves meanwhile", async (context) => {
  const run = copyOf("digits");
  run(BINARY, "compile", join(REPOSITORY, "crates/tensmith/demo/digits.onnx"), "-o", "package");
  checkTypes(run, "main.js");
  const [{ origin, close }, browser] = [await serve(), await launchChromium()];
  context.after(() => (close(), browser.close()));
  const page = await browser.newPage({ viewport: { width: 680, height: 560 } });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(`${origin}/digits/index.html`);
  await page.getByText("Ready.").waitFor();

  const pad = await page.locator("#pad").boundingBox();
  const frame = () => page.locator("#wave").evaluate((canvas) => canvas.toDataURL());
  for (const [digit, points] of STROKES) {
    await page.getByRole("button", { name: "Clear" }).click();
    assert.equal(await page.locator("#digit").textContent(), "");
    const before = await frame();
    for (const [at, [x, y]] of points.entries()) {
      await page.mouse.move(pad.x + x, pad.y + y);
      if (at === 0) await page.mouse.down();
    }
    assert.notEqual(await frame(), before, "the wave stood still");
    await page.mouse.up();
    await page.locator("#digit", { hasText: `${digit}` }).waitFor();
  }
  assert.deepEqual(errors, []);
  const clip = { x: 0, y: 0, width: 680, height: 500 };
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT, clip });
});

test("search finds lines that share no word with the query", () => {
  assert.ok(process.env.MINILM, "download the model as examples/search says, and name its folder in MINILM");
  const run = copyOf("search");
  symlinkSync(process.env.MINILM, join(root, "search/minilm"));
  run(
    BINARY,
    ..."compile minilm/onnx/model.onnx -o package --quantize int8-weights --wasm-threads".split(" "),
  );
  run("npm", "install", "--no-audit", "--prefer-offline");
  checkTypes(run, "search.js");
  const queries = ["How do I make bread?", "My kitchen faucet leaks", "saving money ".repeat(400)];
  const lines = run(process.execPath, "search.js", "notes.txt", ...queries).split("\n");
  [/sourdough/, /dripping tap/, /pension/].forEach((best, at) => assert.match(lines[4 * at + 1], best));
});

test("generate reads a long prompt in pieces, and forgets it before the next", () => {
  const run = copyOf("generate");
  run(PYTHON, join(import.meta.dirname, "parrot.py"), ".");
  run(BINARY, "compile", "model.onnx", "-o", "package", "--state", "after=before");
  run("npm", "install", "--no-audit", "--prefer-offline");
  const prompts = ["one two two three ".repeat(20).trim(), "three one"];
  const lines = run(process.execPath, "generate.js", "package", ".", ...prompts).split("\n");
  assert.deepEqual([lines[0], lines[3]], prompts);
  assert.match(lines[1], /^\[85 tokens read and 80 written/);
});
