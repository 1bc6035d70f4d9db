export interface DeviceStatus {
  /** `"webgpu"` if all that was placed on the GPU ran there. */
  readonly name: "webgpu" | "cpu";
  /** Why some or all of it ran on the CPU. */
  readonly reason?: string;
}

export interface Model {
  /** What the latest run used, or before the first, what `run` will use. */
  readonly device: DeviceStatus;
}

export interface LoadOptions {
  /** `"cpu"` leaves the GPU alone. A `GPUDevice` is used in place of one of the model's own, and is never destroyed. */
  device?: "cpu" | { readonly queue: unknown; readonly lost: Promise<unknown> };
}
