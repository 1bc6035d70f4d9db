// The page's side of api.test.js. Each export gives what a run gave, what it said of its device, and what it saw.

const open = async (name, options) => (await import(`/packages/${name}/model.js`)).load(options);
const newDevice = async () => (await navigator.gpu.requestAdapter()).requestDevice();

function ids(count, first = 0) {
  const data = BigInt64Array.from({ length: count }, (_, at) => BigInt(first + (at % 900)));
  return { ids: { type: "int64", dims: [count], data } };
}

function image() {
  const data = Float32Array.from({ length: 3 * 128 * 128 }, (_, at) => Math.sin(at * at));
  return { image: { type: "float32", dims: [1, 3, 128, 128], data } };
}

async function outcome(model, run) {
  try {
    const outputs = Object.values(await run);
    return { values: outputs.flatMap(({ data }) => Array.from(data, Number)), ...model.device };
  } catch (error) {
    return { error: `${error}` };
  }
}

/** Records the arguments of a method's calls. */
function spy(type, method) {
  const [calls, original] = [[], type.prototype[method]];
  type.prototype[method] = function (...parameters) {
    calls.push(parameters);
    return original.apply(this, parameters);
  };
  return calls;
}

export async function encode(name, counts, options) {
  const model = await open(name, options);
  const outcomes = [model.device];
  for (const count of counts) outcomes.push(await outcome(model, model.run(ids(count))));
  return outcomes;
}

export async function withThreads(name, count) {
  const model = await open(name, { threads: 2 });
  return { ...(await outcome(model, model.run(ids(count)))), threads: model.threads };
}

export async function detect(name) {
  const [model, submissions] = [await open(name), spy(GPUQueue, "submit")];
  return { ...(await outcome(model, model.run(image()))), submissions: submissions.length };
}

export async function detectInPicture() {
  const data = Uint8ClampedArray.from({ length: 4 * 90 * 70 }, (_, at) => 128 + 127 * Math.sin(at * at));
  const [model, feeds] = [await open("picture"), { image: new ImageData(data, 90) }];
  return [await outcome(model, model.run(feeds)), await outcome(model, model.runSync(feeds))];
}

export async function mixCalls() {
  const model = await open("encoder");
  const outcomes = [
    await outcome(model, model.runSync(ids(5))),
    await outcome(model, model.run(ids(5, 999))),
  ];
  const fork = model.fork();
  const runs = [model, model, fork].map((each) => outcome(each, each.run(ids(5))));
  outcomes.push(...(await Promise.all(runs)));
  model.dispose();
  return [...outcomes, await outcome(fork, fork.run(ids(5)))];
}

export async function steadyAllocations() {
  const model = await open("encoder");
  await model.run(ids(70));
  const buffers = spy(GPUDevice, "createBuffer");
  for (const count of [70, 5, 0, 70]) await model.run(ids(count));
  return buffers.length;
}

/** Does something to a run once its commands have been submitted. */
export async function interrupt(how) {
  const [device, controller, { submit }] = [await newDevice(), new AbortController(), GPUQueue.prototype];
  const model = await open("encoder", { device });
  await model.run(ids(5, 7));
  GPUQueue.prototype.submit = function (commands) {
    GPUQueue.prototype.submit = submit;
    if (how !== "drop") submit.call(this, commands);
    if (how === "abort") controller.abort();
    if (how === "lose") device.destroy();
    if (how === "dispose") queueMicrotask(() => model.dispose());
  };
  const first = await outcome(model, model.run(ids(5), { signal: controller.signal }));
  return [first, await outcome(model, model.run(ids(70)))];
}

export async function loseBetweenClusters() {
  const [device, submissions] = [await newDevice(), spy(GPUQueue, "submit")];
  let calls = 0;
  async function Watch([{ type, dims, data }]) {
    if (++calls === 2) await (device.destroy(), device.lost);
    return [{ type, dims, data: data.map(Math.tanh) }];
  }
  const model = await open("calling", { device, hostOps: { Watch } });
  const outcomes = [await outcome(model, model.run(ids(5))), await outcome(model, model.run(ids(5)))];
  return { outcomes, calls, submissions: submissions.length };
}

/** No device has limits below the defaults, so this one only says that it has. */
export async function limit(limits, counts) {
  const [device, all] = [await newDevice(), {}];
  for (const name in device.limits) all[name] = limits[name] ?? device.limits[name];
  Object.defineProperty(device, "limits", { value: all });
  const dispatches = spy(GPUComputePassEncoder, "dispatchWorkgroups");
  return { outcomes: await encode("encoder", counts, { device }), widest: Math.max(...dispatches.flat()) };
}

export async function destroyedDevices() {
  const [device, destroyed] = [await newDevice(), spy(GPUDevice, "destroy")];
  (await open("encoder", { device })).dispose();
  const counts = [destroyed.length];
  const model = await open("encoder");
  for (const each of [model.fork(), model, model]) counts.push((each.dispose(), destroyed.length));
  return counts;
}
