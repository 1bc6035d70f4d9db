//! Appends buffers and steps to a plan. The kernel generators extend [`Planner`] with a method for each op.

use rustc_hash::FxHashMap;
use tensmith_ir::{DType, Dim, Tensor};
use tensmith_lower::Weights;
use tensmith_lower::shared::{Base, BufferId, Packing, View};
use tensmith_placement::Typical;

use crate::plan::{Cluster, Part, Plan, Resource};

/// Constants up to this size share one buffer, and so one binding.
pub const SMALL_BYTES: u64 = 1 << 16;
/// A buffer is a whole number of the vectors that shaders load.
const VECTOR_BYTES: u64 = 16;

pub struct Planner<'a> {
    pub plan: Plan,
    pub weights: Weights,
    /// The one that is being planned.
    pub cluster: Cluster,
    typical: &'a Typical,
    shader_numbers: FxHashMap<String, usize>,
    /// The buffer and the offset of each run of the weights file.
    homes: FxHashMap<(u64, u64), (usize, u64)>,
    small_bytes: u64,
}

impl<'a> Planner<'a> {
    pub fn new(typical: &'a Typical) -> Self {
        let (weights, cluster, shader_numbers, homes) = Default::default();
        let plan = Plan { weights: vec![Vec::new()], ..Plan::default() };
        Self { plan, weights, cluster, typical, shader_numbers, homes, small_bytes: 0 }
    }

    /// The value to tune for. A kernel is right for any other too.
    pub fn typical(&self, dim: &Dim) -> u64 {
        self.typical.of(dim)
    }

    /// A new dense tensor. It takes no memory unless it is used.
    pub fn buffer(&mut self, dtype: DType, shape: &[Dim]) -> View {
        let view = View::dense(Base::Buffer(BufferId(self.cluster.buffers.len())), dtype, shape.to_vec());
        self.cluster.buffers.push(vec![view.bytes()]);
        view
    }

    /// Where a constant is on the GPU, in the layout that it has in the weights file: a buffer and an offset.
    pub fn resident(&mut self, tensor: &Tensor, packing: Option<Packing>) -> (Resource, u64) {
        let bytes = packing.as_ref().map_or(tensor.bytes().len() as u64, |packing| packing.bytes(tensor));
        let (position, bytes) =
            (self.weights.position(tensor, packing), bytes.next_multiple_of(VECTOR_BYTES));
        let &mut (buffer, offset) = self.homes.entry((position, bytes)).or_insert_with(|| {
            let (buffers, part) = (&mut self.plan.weights, Part { position, bytes });
            if bytes > SMALL_BYTES {
                buffers.push(vec![part]);
                return (buffers.len() - 1, 0);
            }
            buffers[0].push(part);
            self.small_bytes += bytes;
            (0, self.small_bytes - bytes)
        });
        (Resource::Weights(buffer), offset)
    }

    /// Equal shaders are stored, and compiled, once.
    pub fn shader_number(&mut self, text: String) -> usize {
        *self.shader_numbers.entry(text).or_insert_with_key(|text| {
            self.plan.shaders.push(text.clone());
            self.plan.shaders.len() - 1
        })
    }

    pub fn end_cluster(&mut self) {
        let mut cluster = std::mem::take(&mut self.cluster);
        cluster.share_buffers(|bytes| self.typical(bytes));
        self.plan.clusters.push(cluster);
    }
}
