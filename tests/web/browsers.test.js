// The same packages in Chromium and Firefox: in pages, workers and worklets, and as bundlers build them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";

import { ISOLATION, root, serve } from "../support.js";
import { BROWSERS } from "./browsers.js";
import { assertMissing, expected } from "./hosts.js";

const reports = new EventEmitter();
const intercept = (request, response) =>
  request.url === "/report" && json(request).then((result) => reports.emit("report", result, response));

const HEADERS = {
  plain: {},
  isolated: ISOLATION,
  // Vite puts small files into data: URLs, and a worker from another origin starts from a blob.
  lax: { ...ISOLATION, "Content-Security-Policy": "default-src * data: blob: 'wasm-unsafe-eval'" },
  foreign: { "Access-Control-Allow-Origin": "*" },
};
const servers = {};
before(async () => {
  execFileSync("vite", ["build", "--base=/dist/", "--logLevel=error"], { cwd: root });
  const webpack = [
    "./bundled.js",
    "--mode=production",
    "--output-path=packed",
    "--output-filename=[name].js",
  ];
  execFileSync("webpack", webpack, { cwd: root });
  writeFileSync(join(root, "packed/index.html"), '<meta charset="utf-8"><script src="main.js"></script>');
  for (const [name, headers] of Object.entries(HEADERS)) servers[name] = await serve({ headers, intercept });
});
after(() => Object.values(servers).forEach((server) => server.close()));

for (const [name, open] of Object.entries(BROWSERS)) {
  describe(name, { timeout: 300_000 }, () => {
    let close, waiting;
    after(() => close?.());

    /** The page's report, and the files that it has fetched. */
    async function visit(server, query, folder = "") {
      const { origin, requests } = servers[server];
      const [url, reported] = [`${origin}${folder}/index.html?task=${query}`, once(reports, "report")];
      requests.length = 0;
      if (waiting) waiting.end(url);
      else close = await open(url);
      const [result, response] = await reported;
      waiting = response;
      return { result, fetched: (pattern) => requests.filter((path) => pattern.test(path)).sort() };
    }

    test("a plain page has one thread, and fetches nothing for more", async () => {
      const { result, fetched } = await visit("plain", "page");
      assert.deepEqual(result, expected(1));
      assert.deepEqual(fetched(/^.slow.*(wasm|worker.js)$/), ["/slow.threads.split/model.relaxed.wasm"]);
    });

    test("an isolated page has threads", async () => {
      const { result, fetched } = await visit("isolated", "page");
      assert.deepEqual(result, expected(2));
      assert.deepEqual(fetched(/^.slow.*wasm$/), ["/slow.threads.split/model.relaxed.threads.wasm"]);
    });

    test("a 404 and an HTML page are named", async () => {
      assertMissing((await visit("plain", "missing")).result);
    });

    test("a module worker, which has threads if it is isolated", async () => {
      assert.deepEqual((await visit("plain", "worker")).result, expected(1));
      assert.deepEqual((await visit("isolated", "worker")).result, expected(2));
    });

    test("an AudioWorklet", async () => {
      const { unaided, sum, ...result } = (await visit("plain", "worklet")).result;
      assert.deepEqual(result, expected(1));
      // A hundred blocks, each with 64 copies of its row.
      assert.equal(sum, (64 * 199 * 200) / 2);
      assert.match(unaided, /give load the option wasm|no fetch here/);
    });

    test("a package from another origin has threads too", async () => {
      assert.deepEqual((await visit("lax", `foreign&from=${servers.foreign.origin}`)).result, expected(2));
    });

    test("a production build of Vite, in the page and in a worker", async () => {
      for (const task of ["page", "worker"]) {
        const { result, fetched } = await visit("lax", task, "/dist");
        assert.deepEqual(result, expected(2));
        assert.deepEqual(fetched(/^(?!.dist|.report|.favicon)/), []);
      }
    });

    test("a production build of webpack, under the strict policy", async () => {
      assert.deepEqual((await visit("isolated", "page", "/packed")).result, expected(2));
      for (const file of readdirSync(join(root, "packed"))) {
        assert.ok(!readFileSync(join(root, "packed", file)).includes(root), `${file} names its folder`);
      }
    });
  });
}
