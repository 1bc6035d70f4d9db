// The page's side of cases.js. Tensors travel with their bytes in hexadecimal.

const ARRAYS = { bool: Uint8Array, float16: Uint16Array, int64: BigInt64Array, uint64: BigUint64Array };

function decode({ type, dims, hex }) {
  const array = ARRAYS[type] ?? globalThis[`${type[0].toUpperCase()}${type.slice(1)}Array`];
  return { type, dims, data: new array(Uint8Array.fromHex(hex).buffer) };
}

const encode = ({ type, dims, data }) => ({ type, dims, hex: new Uint8Array(data.buffer).toHex() });

const complaints = [];
const device = await (await navigator.gpu.requestAdapter()).requestDevice();
device.addEventListener("uncapturederror", ({ error }) => complaints.push(error.message));

export async function runCase(url, calls) {
  const model = await (await import(url)).load({ device });
  const outcomes = { gpu: [], cpu: [] };
  for (const [name, method] of Object.entries({ gpu: "run", cpu: "runSync" })) {
    model.reset();
    for (const inputs of JSON.parse(calls)) {
      const feeds = Object.fromEntries(inputs.map((tensor, at) => [model.inputs[at].name, decode(tensor)]));
      try {
        const results = await model[method](feeds);
        outcomes[name].push({
          outputs: model.outputs.map(({ name }) => encode(results[name])),
          ...model.device,
        });
      } catch (error) {
        outcomes[name].push({ error: error.message });
      }
    }
  }
  model.dispose();
  return JSON.stringify({ ...outcomes, complaints: complaints.splice(0) });
}
