//! The most that a model can ever ask of its allocator, for callers who bring a buffer.
//!
//! It counts every allocation as if no memory were ever reused, so it holds for calls in any order.

use std::collections::BTreeSet;

use tensmith_ir::{Dim, Type};
use tensmith_kernel::abi::ALIGNMENT;

use super::inputs::Input;
use super::segment::Memory;
use crate::plan::{Plan, Storage};
use crate::state::Kept;

/// Each block counts as its aligned size, and one alignment more for the allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// For the derived weights, and the instance that computes them.
    pub loading: u64,
    /// For an instance on one thread, if no shape is open.
    pub instance: Option<u64>,
}

fn block(bytes: u64) -> u64 {
    let alignment = ALIGNMENT as u64;
    if bytes == 0 { 0 } else { (bytes.div_ceil(alignment) + 1).saturating_mul(alignment) }
}

fn total(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}

/// Of a cell that is reserved at these sizes. To grow, it may take a quarter more than it had.
fn growing(sizes: impl IntoIterator<Item = u64>) -> u64 {
    let sizes: BTreeSet<u64> = sizes.into_iter().filter(|&bytes| bytes > 0).collect();
    let mut capacity = 0;
    total(sizes.into_iter().map(|bytes| {
        // It grows only if it has less than it needs.
        let before = bytes.min(capacity);
        capacity = bytes.max(before.saturating_add(before / 4));
        block(capacity)
    }))
}

impl Footprint {
    /// `slots` is the size of the instance itself.
    pub(super) fn of(plan: &Plan, memory: &Memory, slots: usize, inputs: &[Input], states: &[Kept]) -> Self {
        let fixed = |bytes: &Dim| bytes.as_usize().map(|bytes| bytes as u64);
        let instance = |is_loading: bool| {
            let is_ours = |segment: usize| (segment == Plan::PREPARATION) == is_loading;
            let segments = memory.segments.iter().enumerate().filter(|&(number, _)| is_ours(number));
            let shared = [0, 1].map(|cell| growing(segments.clone().map(|(_, sizes)| sizes[cell])));
            let buffers = plan.buffers.iter().filter(|buffer| is_ours(buffer.segment));
            let cells = buffers.filter(|buffer| matches!(buffer.storage, Storage::Cell | Storage::Carried));
            total(cells.filter_map(|cell| fixed(&cell.bytes)).chain([slots as u64]).map(block).chain(shared))
        };
        // An output that comes back as an input or a state is copied first.
        let bytes = |ty: &Type| fixed(&(Dim::product(&ty.shape) * ty.dtype.size()));
        let copies = (0..inputs.len().max(states.len())).map(|number| {
            let types = [inputs.get(number).map(|it| &it.ty), states.get(number).map(|it| &it.ty)];
            growing(types.into_iter().flatten().filter_map(bytes))
        });
        let kept = states.iter().filter_map(|kept| bytes(&kept.ty)).map(block);
        Self {
            loading: total([block(plan.derived_bytes), instance(true)]),
            instance: memory.total().map(|_| total(copies.chain(kept).chain([instance(false)]))),
        }
    }
}
