// What the thread that runs a model and one of its workers share, besides the model's memory.

/** A mailbox has two cache lines to itself, since processors fetch lines in pairs. */
export const MAILBOX_BYTES = 128;
// Its words.
export const PHASE = 0;
export const INSTANCE = 1;

// The phases. The caller makes an offer, and whoever changes OFFERED first either accepts it or takes it back.
export const IDLE = 0;
export const ASLEEP = 1;
export const OFFERED = 2;
export const WORKING = 3;
export const TRAPPED = 4;
export const STOPPED = 5;

/** How often a thread looks into a mailbox before it sleeps: for some tenths of a millisecond. */
export const SPINS = 1 << 14;

/** @type {() => void} Tells the processor that this thread is waiting, where the engine can. */
export const relax = Reflect.get(Atomics, "pause") ?? (() => {});

/**
 * @typedef {object} Assignment The only message that a worker gets. It answers `null`, or what went wrong.
 * @property {WebAssembly.Module} module
 * @property {WebAssembly.Memory} memory
 * @property {Int32Array<SharedArrayBuffer>} mailbox
 * @property {number} number
 */
