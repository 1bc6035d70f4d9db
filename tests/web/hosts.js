// Puts the files of site/ beside the packages that they use, and says what every host must make of them.

import assert from "node:assert/strict";
import { copyFileSync, cpSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { compiled, root } from "../support.js";

/** The files of each package's weights, in order. */
export const weights = Object.fromEntries(
  ["lookup", "bytes", "program", "slow.threads.split"].map((name) => [
    name,
    readdirSync(compiled(name)).filter((file) => file.endsWith(".weights")),
  ]),
);

cpSync(join(import.meta.dirname, "site"), root, { recursive: true });
copyFileSync(join(import.meta.dirname, "../feeds.js"), join(root, "feeds.js"));
writeFileSync(join(root, "weights.json"), JSON.stringify(weights));
writeFileSync(join(root, "package.json"), '{ "type": "module" }');

export const expected = (threads) => ({
  error: true,
  rows: [4, 5, 1998, 1999],
  exact: true,
  words: ["№7😀", "№7😀"],
  html: true,
  right: true,
  share: 1,
  threads,
  named: true,
});

export function assertMissing([gone, page]) {
  assert.match(gone, /cannot load http:.*gone.weights: HTTP 404/);
  assert.match(page, /index.html is an HTML page, not WebAssembly/);
}
