/* global AudioWorkletProcessor, registerProcessor */
import { check, unaided } from "./checks.js";
import { ids } from "./feeds.js";
import { load } from "./lookup/model.js";

/** Does the checks, and then has a model make each block of sound from its number. */
class Checks extends AudioWorkletProcessor {
  blocks = 0;

  constructor({ processorOptions }) {
    super();
    this.prepare(processorOptions)
      .catch((error) => ({ failure: `${error}` }))
      .then((result) => this.port.postMessage(result));
  }

  async prepare(files) {
    this.model = await load(files.lookup);
    return { ...(await check(files)), unaided: await unaided() };
  }

  process(_, [[samples]]) {
    const into = { rows: { type: "float32", dims: [samples.length / 2, 2], data: samples } };
    this.model.runSync(ids(...Array(samples.length / 2).fill(this.blocks++)), { into });
    return true;
  }
}

registerProcessor("checks", Checks);
