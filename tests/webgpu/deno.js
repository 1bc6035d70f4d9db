// Stands in for cases.js. Deno's WebGPU is wgpu, as Firefox's is, which compiles shaders otherwise than Chromium's.

import process from "node:process";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { runCase } from "./case.js";

for await (const line of createInterface({ input: process.stdin })) {
  const { folder, calls } = JSON.parse(line);
  const outcomes = runCase(pathToFileURL(`${folder}/model.js`).href, JSON.stringify(calls));
  console.log(await outcomes.catch((error) => JSON.stringify(error.message)));
}
