// The same packages in Node, Deno, Bun and workerd. The last three must be on the PATH.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import { root, serve } from "../support.js";
import { assertMissing, expected, weights } from "./hosts.js";

const env = { ...process.env, DENO_NO_UPDATE_CHECK: "1", DENO_DIR: join(root, "deno"), DO_NOT_TRACK: "1" };
const COMMANDS = {
  Node: [process.execPath],
  Deno: ["deno", "run", "--allow-read=.", "--allow-net=127.0.0.1"],
  Bun: ["bun", "--no-install"],
};

for (const [name, [program, ...flags]] of Object.entries(COMMANDS)) {
  test(name, async (context) => {
    const { origin, close } = await serve();
    context.after(close);
    const options = { cwd: root, env, timeout: 120_000 };
    const { stdout } = await promisify(execFile)(program, [...flags, "program.js", origin], options);
    const [report, missing] = JSON.parse(stdout);
    assert.deepEqual(report, expected(2));
    assertMissing(missing);
  });
}

/** Writes the configuration, and a module that has each package's code and weights as a bundler would give them. */
function configureWorkerd(flags) {
  const modules = ["edge.js", "checks.js", "feeds.js", "files.js"].map((file) => ["esModule", file]);
  const imports = [];
  const variableFor = (kind, file) => {
    modules.push([kind, file]);
    return `file${imports.push(`import file${imports.length} from "./${file}";`) - 1}`;
  };
  const members = Object.entries(weights).map(([name, parts]) => {
    modules.push(["esModule", `${name}/model.js`]);
    const data = parts.map((part) => variableFor("data", `${name}/${part}`));
    return `"${name}": { wasm: ${variableFor("wasm", `${name}/model.wasm`)}, weights: [${data}] }`;
  });
  writeFileSync(join(root, "files.js"), `${imports.join("\n")}\nexport const files = { ${members} };`);
  const list = modules.map(([kind, file]) => `(name = "${file}", ${kind} = embed "${file}")`);
  writeFileSync(
    join(root, "config.capnp"),
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [(name = "main", worker = (modules = [${list}], ${flags}))],
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
    );`,
  );
}

for (const [name, flags] of Object.entries({
  workerd: 'compatibilityDate = "2024-01-01"',
  "workerd, with Node's modules": 'compatibilityDate = "2026-01-01", compatibilityFlags = ["nodejs_compat"]',
})) {
  test(name, { timeout: 120_000 }, async (context) => {
    configureWorkerd(flags);
    const stdio = ["ignore", "inherit", "inherit", "pipe"];
    const server = spawn("workerd", ["serve", "config.capnp", "--control-fd=3"], { cwd: root, stdio });
    context.after(() => server.kill("SIGKILL"));
    const [message] = await Promise.race([once(server.stdio[3], "data"), once(server, "exit")]);
    assert.ok(Buffer.isBuffer(message), "workerd has ended");
    const { atStart, inRequest, unaided } = await (
      await fetch(`http://127.0.0.1:${JSON.parse(message).port}`)
    ).json();
    assert.deepEqual([atStart, inRequest], [expected(1), expected(1)]);
    assert.match(unaided, /does not say where model.wasm is: give load the option wasm/);
  });
}
