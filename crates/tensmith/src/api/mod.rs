//! The public API. No type of an internal crate appears in it.

mod build_script;
mod compile;
mod cpu;
mod error;
mod image;
mod model;
mod quantize;
mod tensor;

pub use build_script::build_module;
pub use compile::{CompileOptions, Os, Package, Precision, Target, compile, compile_bytes};
pub use cpu::Cpu;
pub use error::{Error, ErrorKind, Result};
pub use image::{ChannelOrder, Filter, Image, Resize};
pub use model::{HostCall, Instance, InstanceOptions, LoadOptions, Model, Progress, Run};
pub use quantize::{Budget, Quantization, Ranges};
pub use tensor::{Element, ElementType, Tensor, TensorInfo};
