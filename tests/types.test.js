// A package's declarations, as a TypeScript project sees them.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { compiled, root } from "./support.js";

const PROGRAM = `
import { load } from "./lookup/model.js";
import type { Inputs } from "./awkward-inputs/model.js";
import type { Inputs as EveryType } from "./every-type/model.js";
import type { HostOps } from "./program/model.js";

const model = await load({ weights: new URL("file:///model.weights") });
const ids = { type: "int64", dims: [1], data: new BigInt64Array(1) } as const;
export const rows: Float32Array = (await model.run({ ids }, { into: model.runSync({ ids }) })).rows.data;
export const awkward = (inputs: Inputs): Float32Array => inputs["__proto__"].data;
// @ts-expect-error: an input is missing
model.runSync({});
// @ts-expect-error: the array is of another type
model.runSync({ ids: { ...ids, data: new Int32Array(1) } });
// @ts-expect-error: there is no such output
model.runSync({ ids }).row;
export const name: "ids" = model.inputs[0].name;
await load({ weights: ["a", new Response()], threads: model.threads, onProgress: (it) => it.loaded / it.total });

export const picture = (image: ImageData): EveryType["uint8"] => image;
// @ts-expect-error: only bytes can be pixels
export const floats = (image: ImageData): EveryType["float32"] => image;
// @ts-expect-error: two host ops are missing
export const hostOps: HostOps = { Scale: (operands) => operands };
`;

test("the declarations name the model's tensors and their types", () => {
  ["lookup", "awkward-inputs", "every-type", "program"].forEach(compiled);
  writeFileSync(join(root, "program.mts"), PROGRAM);
  const tsc = join(import.meta.dirname, "../node_modules/typescript/bin/tsc");
  const options = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2022", "program.mts"];
  const { status, stdout } = spawnSync(process.execPath, [tsc, ...options], { cwd: root, encoding: "utf8" });
  assert.deepEqual({ status, stdout }, { status: 0, stdout: "" });
});
