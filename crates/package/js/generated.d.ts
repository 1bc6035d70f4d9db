// What the compiler writes into model.js, in place of its import of this file.

import type { TensorInfo, TensorType } from "./api.js";

export const INPUTS: TensorInfo[];
export const OUTPUTS: TensorInfo[];
export const STATE: TensorInfo[];
export const HOST_OPS: string[];
export const WEIGHTS_BYTES: number;
/** `model.weights`, or its parts in order. */
export const WEIGHTS: (PackageFile & { start: number; bytes: number; stamp?: string })[];
/** The `tensmith` section of each of this package's WebAssembly files has this, a space and the file's name. */
export const FINGERPRINT: string;
/** The fastest is the first. Any engine can run the last. */
export const VARIANTS: Variant[];

export interface PackageFile {
  file: string;
  url(): URL;
}

export interface Variant extends PackageFile {
  /** A module that is valid only where this variant is. */
  valid?: number[];
  /** A module whose export `probe(0)` gives 1 only where this variant's results are right. */
  passes?: number[];
  /** A variant for threads has these two. */
  suits?: typeof import("./threads.js").wouldShare;
  instantiate?: typeof import("./threads.js").instantiateShared;
}

// The rest is from the kernel crate's `abi` module.

export const TYPE_CODES: Record<TensorType, number>;
export const ALIGNMENT: number;
export const UNLIMITED: number;
export const DONE: number;
export const PAUSED: number;
export const INVALID_INPUT: number;
export const FOREIGN_WEIGHTS: number;
export const MOST_WORKERS: number;
export const TENSOR_TYPE: number;
export const TENSOR_RANK: number;
export const TENSOR_DIMS: number;
export const TENSOR_DATA: number;
export const TENSOR_BYTES: number;
export const TENSOR_WORDS: number;
export const SENT: number;
export const CALL_OP: number;
export const CALL_NODE: number;
export const CALL_ATTRIBUTES: number;
export const CALL_OPERANDS: number;
export const CALL_OPERAND_COUNT: number;
export const CALL_RESULT_COUNT: number;
export const CALL_WORDS: number;

/** Addresses come back signed. */
export interface Exports {
  memory: WebAssembly.Memory;
  allocate(bytes: number): number;
  release(address: number): void;
  check_weights(weights: number, bytes: number): number;
  derived_bytes(): number;
  create(weights: number, derived: number): number;
  prepare(instance: number): void;
  start(instance: number, inputs: number): number;
  step(instance: number, budget: number): number;
  position(instance: number): number;
  outputs(instance: number): number;
  call(instance: number): number;
  resume(instance: number, results: number): number;
  reset(instance: number): void;
  save(instance: number): void;
  saved(instance: number): number;
  restore(instance: number, tensors: number): number;
  message(instance: number): number;
  destroy(instance: number): void;
  // Only a variant for threads has the rest, of which threads.js adds the last three.
  share(instance: number, workers: number): number;
  work(instance: number, worker: number): void;
  threads?: number;
  started?: Promise<unknown>;
  stop?(): void;
}
