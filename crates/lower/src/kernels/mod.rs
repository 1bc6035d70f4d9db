//! The kernel generators. Each is written once, as a function of the machine.

mod arg_reduce;
mod attention;

mod by_lane;
mod chunk;
mod conv;
mod depthwise;
pub mod element;
mod epilogue;
mod expansion;
pub mod formula;
mod gather;
mod gemm;
mod map;
mod matmul;
mod movement;
mod panels;
mod pixels;
mod plain_product;
mod pool;
mod reduce;
mod resample;
mod rows;
mod scan;
mod sort;
mod suppress;
mod tile;
mod transpose;
mod widen;
mod winograd;
mod words;

pub use conv::Conv;
pub use epilogue::{Tail, Wanted};
pub use matmul::is_multiplied_in_blocks;
pub use panels::packing;
pub use pixels::are_pictures;
pub use widen::Decoded;
