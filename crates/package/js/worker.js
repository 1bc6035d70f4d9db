// A worker's life: it watches its mailbox, since the next step is usually microseconds away, and then sleeps.

/* global addEventListener, close, postMessage */
/** @import { Assignment } from "./mailbox.js" */
import {
  ASLEEP,
  IDLE,
  INSTANCE,
  OFFERED,
  PHASE,
  SPINS,
  STOPPED,
  TRAPPED,
  WORKING,
  relax,
} from "./mailbox.js";

/**
 * @param {Assignment["mailbox"]} mailbox
 * @param {(instance: number) => void} work
 */
function serve(mailbox, work) {
  for (let phase, spins = 0; (phase = Atomics.load(mailbox, PHASE)) !== STOPPED;) {
    if (phase === OFFERED && Atomics.compareExchange(mailbox, PHASE, OFFERED, WORKING) === OFFERED) {
      let outcome = IDLE;
      try {
        work(mailbox[INSTANCE]);
      } catch {
        outcome = TRAPPED;
      }
      Atomics.store(mailbox, PHASE, outcome);
      spins = 0;
    } else if (++spins < SPINS) {
      relax();
    } else {
      Atomics.compareExchange(mailbox, PHASE, IDLE, ASLEEP);
      Atomics.wait(mailbox, PHASE, ASLEEP);
      spins = 0;
    }
  }
}

/**
 * @param {Assignment} assignment
 * @param {(fault: string | null) => void} answer
 */
function accept({ module, memory, mailbox, number }, answer) {
  let exports;
  try {
    ({ exports } = new WebAssembly.Instance(module, { env: { memory, parallel_for() {} } }));
  } catch (error) {
    return answer(`${error}`);
  }
  answer(null);
  const work = /** @type {(instance: number, worker: number) => void} */ (exports.work);
  serve(mailbox, (instance) => work(instance, number));
}

const port =
  (globalThis.location?.protocol ?? "file:") === "file:" &&
  globalThis.process?.getBuiltinModule?.("node:worker_threads").parentPort;
if (port) {
  port.once("message", (data) => accept(data, (fault) => port.postMessage(fault)));
} else {
  addEventListener("message", ({ data }) => (accept(data, (fault) => postMessage(fault)), close()));
}
