// Headless Chromium with WebGPU, and pages that reach the files of this machine. CHROMIUM may name the browser.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";

import { chromium } from "playwright-core";

const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";
const MEDIA_TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".html": "text/html" };
const QUIET = ["--disable-quic", "--disable-background-networking", "--disable-sync"];
export const SOFTWARE_ADAPTER = [
  "--enable-unsafe-webgpu",
  "--use-webgpu-adapter=swiftshader",
  // SwiftShader's own way of clearing workgroup memory makes it six times as slow.
  "--disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension",
];

/** Without a GPU, `navigator.gpu` finds no adapter. */
export function launch({ hasGpu = true } = {}) {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "install chromium, or name it in CHROMIUM");
  return chromium.launch({
    executablePath,
    args: [...QUIET, ...(hasGpu ? SOFTWARE_ADAPTER : ["--disable-gpu"])],
  });
}

/** Serves each of `folders` under its key, and this one as `tests`, on loopback and under a strict policy. */
export async function serve(folders, { policy = POLICY, headers = {} } = {}) {
  const server = createServer((request, response) => {
    const [, key, ...path] = new URL(request.url, "http://localhost").pathname.split("/");
    const folder = key === "tests" ? import.meta.dirname : folders[key];
    const file = folder && join(folder, ...path);
    if (key && !(file && extname(file) && existsSync(file))) return void response.writeHead(404).end();
    const type = MEDIA_TYPES[key ? extname(file) : ".html"] ?? "application/octet-stream";
    response.writeHead(200, { "Content-Type": type, "Content-Security-Policy": policy, ...headers });
    response.end(key ? readFileSync(file) : "<!doctype html>");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    origin: `http://127.0.0.1:${server.address().port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/** Calls a function that a module of this folder exports, in the page. */
export const inPage = (page, module, name, ...parameters) =>
  page.evaluate(
    async ([module, name, parameters]) => (await import(`/tests/${module}`))[name](...parameters),
    [module, name, parameters],
  );
