// Time slices. The clock is shared, so that calls that follow one another cannot add up to a stall.

import { PAUSED } from "./generated.js";

export const SLICE_MS = 8;
const STEPS_PER_SLICE = 16;
// Bounds a step that follows much faster ones, and every step where the clock is coarse.
const LARGEST_BUDGET = 1 << 13;

// An AudioWorklet has no `performance`.
const clock = globalThis.performance ?? Date;
let lastTurn = -Infinity;
/** @type {Promise<void> | undefined} */
let pendingTurn;

/**
 * It rejects where there are no tasks: in an AudioWorklet, and while workerd starts.
 * @returns {Promise<unknown>}
 */
function nextTask() {
  return new Promise((resolve) => {
    if (typeof setImmediate === "function") return void setImmediate(resolve);
    if (typeof MessageChannel !== "function") return void setTimeout(resolve);
    // Browsers delay nested timeouts by 4 ms, and messages not at all.
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(0);
  });
}

// One task may be queued ahead of the timers that fell due during the slice. The second is behind them.
function yieldTurn() {
  return (pendingTurn ??= nextTask()
    .then(nextTask)
    .catch(() => {})
    .then(() => {
      pendingTurn = undefined;
      lastTurn = clock.now();
    }));
}

/**
 * Calls `step` until it is no longer paused, with a budget that makes each call a small part of a slice.
 * @param {(budget: number) => number} step
 * @param {number} sliceMs
 */
export async function inSlices(step, sliceMs) {
  let budget = 1;
  for (;;) {
    if (clock.now() - lastTurn >= sliceMs) await yieldTurn();
    const before = clock.now();
    const status = step(budget);
    if (status !== PAUSED) return status;
    const quick = clock.now() - before < sliceMs / STEPS_PER_SLICE;
    budget = quick ? Math.min(2 * budget, LARGEST_BUDGET) : Math.max(budget >> 1, 1);
  }
}
