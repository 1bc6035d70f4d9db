// What the compiler writes into model.js for the GPU, in place of its import of this file.

import type { TensorType } from "../api.js";

/** The host op by which the WebAssembly offers a cluster. Its first operand is the cluster's number and symbols. */
export const GPU_OP: string;
export const GPU_PLAN: Plan;

export interface Plan {
  shaders: string[];
  /** Each buffer is some runs of the weights, given by their position and their length. */
  weights: [number, number][][];
  clusters: Cluster[];
}

/** A number, or as a string the position of one among the cluster's `sizes`. */
export type Size = number | string;

export type Operators = Record<"div" | "min" | "max" | "broadcast", (a: number, b: number) => number>;

/** Its buffer 0 is the status: the number of the run, and whether an index was out of range. */
export interface Cluster {
  /** The symbols to get ready for at load. */
  typical: number[];
  sizes(symbols: number[], operators: Operators): number[];
  /** From buffer 1 on, the bytes of each tensor that it holds at some time. */
  buffers: Size[][];
  inputs: number[];
  outputs: { buffer: number; type: TensorType; count: Size }[];
  steps: Step[];
}

export interface Step {
  shader: number;
  workgroups: Size;
  /** The step is left out unless the first is at most the second. */
  ifAtMost?: [Size, Size];
  /** From binding 1 on, a buffer of the cluster, or as `~number` one of the weights. */
  bindings: number[];
  /** Binding 0. */
  sizes: Size[];
}
