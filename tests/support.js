// Compiles the models of models.py with the binary that `cargo build` makes, and serves them on loopback.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { pathToFileURL } from "node:url";

export const BINARY = process.env.TENSMITH ?? join(import.meta.dirname, "../target/debug/tensmith");
export const PYTHON = process.env.PYTHON ?? "python3";
const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";
const OPTIONS = {
  program: ["--state=all=seen", "--host-op=Scale=in0", "--host-op=Spell=string[in0.0]", "--host-op=my.Log="],
};
const EXTRAS = { threads: "--wasm-threads", split: "--split-weights=30kB", crumbs: "--split-weights=1kB" };
const MEDIA_TYPES = { ".js": "text/javascript", ".html": "text/html", ".css": "text/css" };
export const ISOLATION = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

export const root = mkdtempSync(join(tmpdir(), "tensmith-"));
process.on("exit", () => rmSync(root, { recursive: true }));

/** The folder of a model's package. Words of `EXTRAS` may follow the model's name, as in `slow.threads`. */
export function compiled(name) {
  const [model, ...extras] = name.split(".");
  const [folder, file] = [join(root, name), join(root, `${model}.onnx`)];
  if (!existsSync(file)) execFileSync(PYTHON, [join(import.meta.dirname, "models.py"), model, file]);
  if (!existsSync(folder)) {
    const options = [...(OPTIONS[model] ?? []), ...extras.map((extra) => EXTRAS[extra])];
    execFileSync(BINARY, ["compile", file, "-o", folder, ...options], { stdio: "pipe" });
  }
  return folder;
}

export const scriptOf = (folder) => pathToFileURL(join(folder, "model.js"));
export const load = async (name, options) => (await import(scriptOf(compiled(name)))).load(options);
export const fileOf = (name, file) => readFileSync(join(compiled(name), file));

/**
 * Serves `root` under a strict Content-Security-Policy, with no media type for WebAssembly.
 * `headers` may add to that or replace it, and `intercept` gives true for a request that it has taken.
 */
export async function serve({ headers = {}, intercept = () => false } = {}) {
  const requests = [];
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url, "http://localhost");
    const file = join(root, pathname);
    requests.push(pathname);
    if (intercept(request, response)) return;
    const common = { "Content-Security-Policy": POLICY, "Cache-Control": "no-store", ...headers };
    if (!extname(file) || !existsSync(file)) return void response.writeHead(404, common).end("not here");
    const type = MEDIA_TYPES[extname(file)] ?? "application/octet-stream";
    response.writeHead(200, { "Content-Type": type, ...common }).end(readFileSync(file));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  return { origin: `http://127.0.0.1:${server.address().port}`, requests, close };
}
