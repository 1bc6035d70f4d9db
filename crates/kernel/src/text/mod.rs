//! The text form, through `Display` and `FromStr` of [`Module`](crate::Module). It is a diagnostic, and may change.
//!
//! ```text
//! machine index_bytes 4 lanes 4 registers 15 fused_multiply_add false masked_memory false bf16_dot false byte_dot false signed_dot false lane_operands false heap linear
//! data 0000803f
//!
//! function @0 "double" (v0: index, v1: index) {
//!   v7: index = loop v0 (v2: index) {
//!     v3: f32xN = load+16 v2
//!     v4: f32xN = mul v3, 2.0:f32xN  ; A constant is written where it is used.
//!     store v2, v4
//!     v5: index = add v2, 16:index
//!     v6: bool = less_unsigned v5, v1
//!     yield v6, v5
//!   }
//!   yield v7
//! }
//!
//! export "double" @0
//! ```
//!
//! A module that the emitter wrote is read back as an equal one. The parser leaves types to the verifier.

mod names;
mod parse;
mod print;

pub(crate) use names::op_name;
