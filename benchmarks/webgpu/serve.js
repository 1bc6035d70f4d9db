// node serve.js PACKAGE MODEL.onnx: serves the benchmark page on loopback, and prints its address.

import { createReadStream, existsSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";

const [folder, model] = process.argv.slice(2);
const ort = join(import.meta.dirname, "node_modules/onnxruntime-web/dist");
const fault =
  (!model && "usage: node serve.js PACKAGE MODEL.onnx") ||
  (!existsSync(join(folder, "model.js")) &&
    `${folder} is no package: compile it with --devices webgpu,cpu`) ||
  (!existsSync(model) && `${model} does not exist`) ||
  (!existsSync(ort) && `run npm install in ${import.meta.dirname}`);
if (fault) {
  console.error(fault);
  process.exit(2);
}

const MEDIA_TYPES = {
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".html": "text/html",
  ".wasm": "application/wasm",
};
// An isolated page has a finer clock.
const ISOLATED = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

const server = createServer((request, response) => {
  const [, first, second = ""] = request.url.split(/[/?]/);
  const places = new Map([
    ["package", join(folder, second)],
    ["ort", join(ort, second)],
    ["model.onnx", model],
  ]);
  const file = places.get(first) ?? join(import.meta.dirname, first || "index.html");
  if (!existsSync(file) || !statSync(file).isFile()) return void response.writeHead(404).end();
  response.writeHead(200, {
    "Content-Type": MEDIA_TYPES[extname(file)] ?? "application/octet-stream",
    ...ISOLATED,
  });
  createReadStream(file).pipe(response);
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/`));
