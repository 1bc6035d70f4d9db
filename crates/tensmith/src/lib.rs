//! tensmith compiles neural networks ahead of time, into small programs that need no runtime.
//!
//! [`compile`] turns a model's file into a [`Package`], which can be saved, or loaded into this process as a
//! [`Model`]. A model is shared between threads, and each of its [`Instance`]s does one run at a time.
//!
//! ```
//! use tensmith::{CompileOptions, InstanceOptions, LoadOptions, Tensor};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/demo")).unwrap();
//! let package = tensmith::compile("digits.onnx", &CompileOptions::default())?;
//! let model = package.load(&LoadOptions::default())?;
//! assert_eq!(model.inputs()[0].name, "image");
//!
//! let mut options = InstanceOptions::default();
//! options.threads = 2;
//! let mut instance = model.instantiate(&options)?;
//!
//! // A stroke down the middle of the picture.
//! let pixels: Vec<f32> = (0..64).map(|at| f32::from(matches!(at % 8, 3 | 4))).collect();
//! let outputs = instance.run(&[Tensor::new(&[1, 1, 8, 8], &pixels)?])?;
//! assert!(outputs[0].values::<f32>()?[1] > 0.5);
//! # Ok::<(), tensmith::Error>(())
//! ```
//!
//! Any host can compile. Loading needs Linux, on aarch64 or on x86-64 with AVX2 and FMA, and is an error elsewhere.

#![warn(missing_docs)]

mod api;
// The hidden modules are there for the `tensmith` command and for the tests, and are no part of the API.
#[doc(hidden)]
pub mod cli;
mod debugger;
#[doc(hidden)]
pub mod devices;
mod dump;
mod failure;
mod files;
mod inputs;
#[doc(hidden)]
pub mod numpy;
#[doc(hidden)]
pub mod passes;
mod quantize;
mod steps;
mod targets;
#[doc(hidden)]
pub mod testing;

pub use api::*;

/// All recursion is bounded by a limit, and this holds the deepest on every platform.
#[doc(hidden)]
pub const STACK_BYTES: usize = 128 << 20;
