// For Node, Deno and Bun. It must end by itself, with its workers still there.

import process from "node:process";

import { check, checkMissing } from "./checks.js";

console.log(JSON.stringify([await check(), await checkMissing(process.argv[2])]));
