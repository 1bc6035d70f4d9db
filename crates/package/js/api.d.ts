/** The array that holds each type of element. `float16` is held as its bits, and `bool` as 0 or 1. */
export interface TensorData {
  bool: Uint8Array;
  float16: Uint16Array;
  float32: Float32Array;
  float64: Float64Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  string: string[];
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
}

export type TensorType = keyof TensorData;

/** Elements in row-major order. */
export interface Tensor<Type extends TensorType = TensorType> {
  readonly type: Type;
  readonly dims: readonly number[];
  readonly data: TensorData[Type];
}

export interface TensorInfo<Name extends string = string> {
  readonly name: Name;
  readonly type: TensorType;
  /** A string describes a dimension that is known only at run time. */
  readonly dims: readonly (number | string)[];
}

/** Rows of pixels, such as an `ImageData`, for an input of `uint8` with three dims. */
export interface Picture {
  readonly data: Uint8ClampedArray | Uint8Array;
  readonly width: number;
  readonly height: number;
}

export type Inputs = Record<string, Tensor>;

export type Outputs = Record<string, Tensor>;

export type State = Record<string, Tensor>;

export interface RunSyncOptions {
  /** Tensors to write outputs into. Each must have its output's type and dims. */
  into?: Partial<Outputs>;
}

export interface RunOptions extends RunSyncOptions {
  /** Rejects the call with the signal's reason, whether it is running or queued. */
  signal?: AbortSignal;
  /** How long to compute before the event loop gets a turn. The default is 8. */
  sliceMs?: number;
}

export interface Model {
  readonly inputs: readonly TensorInfo<keyof Inputs>[];
  readonly outputs: readonly TensorInfo<keyof Outputs>[];
  /** What an instance keeps between runs. A run that fails or is aborted leaves it as it was. */
  readonly state: readonly TensorInfo<keyof State>[];
  /** How many threads share a run. It is 1 unless the package has `--wasm-threads` and this host allows them. */
  readonly threads: number;
  /** Runs to the end. Throws while a `run` is pending. */
  runSync(feeds: Inputs, options?: RunSyncOptions): Outputs;
  /** Runs in time slices. Overlapping calls queue. The feeds have been read by the time that it returns. */
  run(feeds: Inputs, options?: RunOptions): Promise<Outputs>;
  /** Gives the state its initial value. This and the next two throw while a `run` is pending. */
  reset(): void;
  /** A copy of the state, owned by the caller. */
  saveState(): State;
  /** Replaces the whole state, or throws and changes none of it. */
  restoreState(state: State): void;
  /** Another instance over the same weights, with its own working memory and queue, and the initial state. */
  fork(): Model;
  /** Frees this instance, and rejects its pending calls. The weights go with the last instance. */
  dispose(): void;
}

export interface HostOpContext {
  /** The model's name for the node. */
  node: string;
  attributes: Record<string, unknown>;
  /** That of the call to `run`. */
  signal?: AbortSignal;
}

/** Computes an op that was named with `--host-op`. It owns its operands. For `runSync` it must not be async. */
export type HostOp = (
  operands: Tensor[],
  context: HostOpContext,
) => Tensor[] | void | Promise<Tensor[] | void>;

export type HostOps = Record<string, HostOp>;

/** A URL, a response, or the bytes themselves. Outside a browser a string may also be a file's path. */
export type Source = string | URL | Response | ArrayBuffer | ArrayBufferView;

/** In bytes of weights, however a server has compressed them. */
export interface Progress {
  readonly loaded: number;
  readonly total: number;
}

export interface LoadOptions {
  /** The default is the fastest of the `.wasm` files beside this module that the engine can run. */
  wasm?: Source | WebAssembly.Module;
  /** The default is `model.weights` beside this module, or its parts. An array has the parts in order. */
  weights?: Source | Source[];
  /** A function for each of the model's host ops. */
  hostOps?: HostOps;
  /** The most threads to use, counting the caller's. The default is one for each processor, up to 4. */
  threads?: number;
  /** Called as the weights arrive, last with `loaded` equal to `total`. */
  onProgress?: (progress: Progress) => void;
  /** Ends the downloads, and rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

export function load(options?: LoadOptions): Promise<Model>;
