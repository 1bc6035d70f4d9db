//! Operations that several model formats have, composed of the IR's ops. An importer reads its format's attributes
//! and conventions, and calls these.

mod blocks;
mod einsum;
mod fourier;
mod functions;
mod index;
mod operands;
mod order;
mod pad;
mod pool;
mod random;
mod resize;
mod response;
mod sample;
mod shape;
mod slice;
mod strings;
mod subscript;
mod table;

pub use blocks::*;
pub use einsum::*;
pub use fourier::*;
pub use functions::*;
pub use index::*;
pub use operands::*;
pub use order::*;
pub use pad::*;
pub use pool::*;
pub use random::*;
pub use resize::*;
pub use response::*;
pub use sample::*;
pub use shape::*;
pub use slice::*;
pub use strings::*;
pub use subscript::*;
pub use table::*;
