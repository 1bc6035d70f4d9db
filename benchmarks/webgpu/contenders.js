// What is compared, and how. Every run takes its inputs from JavaScript's memory and leaves its outputs there.

const ARRAYS = { bool: Uint8Array, float16: Uint16Array, int64: BigInt64Array, uint64: BigUint64Array };
const ROUNDS = 4;
const GPU_COPIED_STORAGE = 0x80 | 0x08 | 0x04;

/** Floats are spread over -1 to 1, the same each time, and anything else is 1, which suits tokens and masks. */
export function feedsFor(inputs, lengths) {
  const tensor = ({ type, dims: declared }) => {
    const dims = declared.map((length) => lengths[length] ?? length);
    const array = ARRAYS[type] ?? globalThis[`${type[0].toUpperCase()}${type.slice(1)}Array`];
    const data = new array(dims.reduce((count, dim) => count * dim, 1));
    const element = (_, at) => (/float(32|64)/.test(type) ? Math.sin(at * at) : /64/.test(type) ? 1n : 1);
    return { type, dims, data: data.map(element) };
  };
  return Object.fromEntries(inputs.map((input) => [input.name, tensor(input)]));
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));

/** Each gives a function that runs the model once. onnxruntime-web is told the open dimensions in advance. */
export function contenders({ load, ort, onnx, feeds, lengths }) {
  const tensmith = (options) => async () => {
    const model = await load(options);
    return async () => {
      const outputs = await model.run(feeds);
      if (!options.device && model.device.name !== "webgpu") throw new Error(model.device.reason);
      return outputs;
    };
  };
  const session = (options) =>
    ort.InferenceSession.create(onnx, {
      executionProviders: ["webgpu"],
      freeDimensionOverrides: lengths,
      ...options,
    });
  return {
    "tensmith, WebGPU": tensmith({}),
    "tensmith, CPU": tensmith({ device: "cpu" }),
    async "onnxruntime-web, WebGPU"() {
      const [model, tensors] = [
        await session({}),
        mapValues(feeds, (it) => new ort.Tensor(it.type, it.data, it.dims)),
      ];
      return () => model.run(tensors);
    },
    // It replays recorded commands, which needs fixed shapes, every op on the GPU, and tensors that live there.
    async "onnxruntime-web, WebGPU with graph capture"() {
      const model = await session({ enableGraphCapture: true, preferredOutputLocation: "gpu-buffer" });
      const device = await ort.env.webgpu.device;
      const tensors = mapValues(feeds, ({ type, dims, data }) => {
        const buffer = device.createBuffer({
          size: Math.ceil(data.byteLength / 16) * 16,
          usage: GPU_COPIED_STORAGE,
        });
        return ort.Tensor.fromGpuBuffer(buffer, { dataType: type, dims });
      });
      return async () => {
        for (const name in feeds) device.queue.writeBuffer(tensors[name].gpuBuffer, 0, feeds[name].data);
        const outputs = Object.entries(await model.run(tensors));
        return Object.fromEntries(
          await Promise.all(outputs.map(async ([name, it]) => [name, { data: await it.getData() }])),
        );
      };
    },
  };
}

/** The largest difference in any output, as a share of that output's largest magnitude. */
function difference(outputs, reference) {
  const largest = (data, value) =>
    data.reduce((most, it, at) => Math.max(most, Math.abs(value(Number(it), at))), 0);
  const each = Object.entries(reference).map(
    ([name, { data }]) =>
      largest(data, (it, at) => it - Number(outputs[name].data[at])) / (largest(data, (it) => it) || 1),
  );
  return Math.max(...each);
}

async function timed(work) {
  const start = performance.now();
  return [await work(), performance.now() - start];
}

/** The contenders take turns, each for `seconds` in all. The first round warms them up. */
export async function compare(all, seconds, progress = () => {}) {
  const rows = Object.entries(all).map(([name, open]) => ({ name, open, times: [] }));
  const forEach = async (stage, work) => {
    for (const row of rows.filter(({ error }) => !error)) {
      progress(`${stage}: ${row.name}`);
      await work(row).catch((error) => (row.error = `${error.message ?? error}`));
    }
  };
  await forEach("Loading", async (row) => {
    [row.run, row.loadMs] = await timed(row.open);
    [row.outputs, row.firstMs] = await timed(row.run);
  });
  for (let round = 0; round < ROUNDS; round++) {
    await forEach(`Round ${round + 1} of ${ROUNDS}`, async (row) => {
      for (let spent = 0; spent <= (1000 * seconds) / ROUNDS;) {
        const [outputs, ms] = await timed(row.run);
        [row.outputs, spent] = [outputs, spent + ms];
        if (round) row.times.push(ms);
      }
    });
  }
  const reference = rows.find(({ name }) => name === "tensmith, CPU")?.outputs;
  return rows.map(({ name, error, loadMs, firstMs, outputs, times }) => {
    if (error) return { name, error };
    const [medianMs, p90Ms] = [0.5, 0.9].map(
      (share) => times.sort((a, b) => a - b)[Math.floor(share * times.length)],
    );
    return {
      name,
      medianMs,
      p90Ms,
      runs: times.length,
      loadMs,
      firstMs,
      difference: reference && difference(outputs, reference),
    };
  });
}
