//! The kernel generators.

mod gather;
mod movement;
mod product;
mod rows;
mod window;

pub use product::Arithmetic;
pub use window::{MOST_AXES, MOST_POOLED};
