// The form and the table. serve.js provides the package, the model and onnxruntime-web.

import { compare, contenders, feedsFor } from "./contenders.js";

const [form, status, table] = ["form", "#status", "tbody"].map((selector) =>
  document.querySelector(selector),
);
const element = (tag, textContent, more) =>
  Object.assign(document.createElement(tag), { textContent, ...more });

const { inputs } = await (await fetch("package/model.json")).json();
const open = new Map();
for (const { dims } of inputs) {
  const guess = (axis) => (axis === 0 && dims.length > 1 ? 1 : dims.length > 3 ? 256 : 128);
  dims.forEach((name, axis) => typeof name === "string" && !open.has(name) && open.set(name, guess(axis)));
}
const fields = [...open].map(([name, value]) => {
  const [label, field] = [
    element("label", name),
    element("input", "", { type: "number", min: 1, value, required: true }),
  ];
  label.append(field);
  form.querySelector("label:has([name=seconds])").before(label);
  return [name, field];
});

const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
const { vendor, architecture, description, isFallbackAdapter } = adapter?.info ?? {};
document.querySelector("#adapter").textContent = adapter
  ? `Adapter: ${[vendor, architecture, description].filter(Boolean).join(" ")}.` +
    (isFallbackAdapter ? " It is software, so these times say nothing about a GPU." : "")
  : "This browser offers no WebGPU adapter.";

function show({ name, error, medianMs, p90Ms, runs, loadMs, firstMs, difference }) {
  const row = table.insertRow();
  row.append(element("th", name));
  if (error) return row.append(element("td", error, { colSpan: 6, className: "error" }));
  const times = [medianMs, p90Ms, loadMs, firstMs].map((ms) => `${ms.toFixed(ms < 100 ? 2 : 0)} ms`);
  row.append(...[...times, runs, difference?.toExponential(1)].map((text) => element("td", text)));
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  form.elements.start.disabled = true;
  table.replaceChildren();
  try {
    const [{ load }, ort] = await Promise.all([
      import("./package/model.js"),
      import("./ort/ort.webgpu.min.mjs"),
    ]);
    const lengths = Object.fromEntries(fields.map(([name, field]) => [name, field.valueAsNumber]));
    const all = contenders({ load, ort, onnx: "model.onnx", feeds: feedsFor(inputs, lengths), lengths });
    (await compare(all, form.elements.seconds.valueAsNumber, (text) => (status.textContent = text))).forEach(
      show,
    );
    status.textContent = `Done, with onnxruntime-web ${ort.env.versions.web}.`;
  } catch (error) {
    status.textContent = `Failed: ${error.message}`;
  }
  form.elements.start.disabled = false;
});
form.elements.start.disabled = false;
