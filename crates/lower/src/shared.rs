//! What a back end with generators of its own needs, to see tensors and read weights as the CPU's kernels do.

use tensmith_ir::Tensor;

use crate::Weights;
pub use crate::kernels::{Conv, Decoded, Tail, Wanted, packing};
pub use crate::legalize::legalize;
pub use crate::packing::{Encoding, Header, PANEL, PANEL_BYTES, Packing};
pub use crate::plan::BufferId;
pub use crate::schedule::is_tied;
pub use crate::view::{Base, View, collapse};

impl Weights {
    /// Where a tensor is in the file, as it is or packed. It is added unless it is there.
    pub fn position(&mut self, tensor: &Tensor, packing: Option<Packing>) -> u64 {
        self.add(tensor, packing)
    }
}
