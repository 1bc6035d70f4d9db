//! Computes at compile time what depends on no input.
//!
//! Needs nothing. Afterwards an op on constants remains only if it would fail, if it is too costly in time or
//! memory, if it transposes large float weights for `matmul`, which packs them straight from the transposed
//! view, or if it widens what may be quantized weights.
//!
//! ```text
//! a = constant [1, 4, 9]
//! b = sqrt(a)                 =>      b = constant [1, 2, 3]
//! y = mul(x, b)                       y = mul(x, b)
//! ```

use tensmith_ir::interpret::evaluate;
use tensmith_ir::limits::FOLDED_GROWTH_BYTES;
use tensmith_ir::{Graph, Node, NodeId, Op, Result, Rewriter, Rule, Tensor, Uses, Value};

use crate::budget::Budget;
use crate::dead_code::transform;

/// A transpose of weights with this many bytes is left to packing.
const LARGE_WEIGHTS: usize = 1 << 14;

pub fn fold_constants(graph: &Graph) -> Result<Graph> {
    transform(graph, &mut Folder { uses: graph.uses(), budget: Cost::budget(graph), keeps_codes: true })
}

/// Also folds every `dequantize`, for when the products have taken the weights that they can.
pub fn fold_dequantized_constants(graph: &Graph) -> Result<Graph> {
    transform(graph, &mut Folder { uses: graph.uses(), budget: Cost::budget(graph), keeps_codes: false })
}

struct Cost {
    /// Bytes by which the model's constants grow.
    growth: usize,
    /// Bytes that are allocated, if only until the end of the pass.
    memory: usize,
    /// Operations on elements.
    work: usize,
}

impl Cost {
    /// What all the folding in a graph may cost: a little, and more in proportion to its weights.
    fn budget(graph: &Graph) -> Self {
        let bytes = Budget::of(graph).bytes();
        Self { growth: 16 * FOLDED_GROWTH_BYTES, memory: bytes, work: bytes }
    }

    fn less(&self, cost: &Self) -> Option<Self> {
        Some(Self {
            growth: self.growth.checked_sub(cost.growth)?,
            memory: self.memory.checked_sub(cost.memory)?,
            work: self.work.checked_sub(cost.work)?,
        })
    }
}

struct Folder {
    uses: Uses,
    budget: Cost,
    /// Whether matrices and filters of bytes stay quantized.
    keeps_codes: bool,
}

impl Rule for Folder {
    fn node(&mut self, rewriter: &mut Rewriter<'_>, id: NodeId) -> Result<()> {
        rewriter.copy(id)?;
        let node = &rewriter.old[id];
        if let [output] = node.outputs[..]
            && let Some(tensor) = self.fold(rewriter, node, rewriter.get(output)?)
        {
            let constant = rewriter.constant(tensor)?;
            rewriter.set(output, constant);
        }
        Ok(())
    }
}

impl Folder {
    /// The elements of `value`, which is the copy of the old node's result.
    fn fold(&mut self, rewriter: &Rewriter<'_>, old: &Node, value: Value) -> Option<Tensor> {
        let new = rewriter.producer(value).filter(|new| new.regions.is_empty())?;
        let operands: Vec<&Tensor> =
            new.inputs.iter().map(|&input| rewriter.as_constant(input)).collect::<Option<_>>()?;
        let op = &new.op;
        if self.keeps_codes
            && *op == Op::Dequantize
            && operands[0].dtype().size() == 1
            && operands[0].shape().len() > 1
        {
            return None;
        }
        let settled =
            !matches!(op, Op::Constant { .. }) && op.dims().iter().all(|dim| dim.constant().is_some());
        let count = rewriter.ty(value).count().as_usize().filter(|_| settled)?;
        let memory = count.checked_mul(rewriter.dtype(value).size())?;
        if memory >= LARGE_WEIGHTS && self.only_transposes_weights(rewriter.old, old) {
            return None;
        }
        let growth = memory.saturating_sub(self.allowance(rewriter.old, old, &operands));
        let cost = Cost { growth, memory, work: work(op, &operands, count)? };
        self.budget = self.budget.less(&cost).filter(|_| growth <= FOLDED_GROWTH_BYTES)?;
        evaluate(op, &operands).ok()
    }

    fn only_transposes_weights(&self, graph: &Graph, node: &Node) -> bool {
        let output = node.output();
        let as_weights =
            |&reader: &NodeId| graph[reader].op == Op::MatMul && graph[reader].inputs[0] != output;
        matches!(node.op, Op::Transpose { .. })
            && graph.dtype(output).is_float()
            && !self.uses.is_yielded(output)
            && self.uses.readers(output).iter().all(as_weights)
    }

    /// The bytes of a result that do not count as growth: the node's share of the operands that it replaces.
    fn allowance(&self, graph: &Graph, node: &Node, operands: &[&Tensor]) -> usize {
        let share =
            |(&input, tensor): (&Value, &&Tensor)| tensor.bytes().len() / self.uses.readers(input).len();
        let replaced: usize = node.inputs.iter().zip(operands).map(share).sum();
        // Stored weights may take the form that the kernels want, or else that would happen in every run.
        let widens = match node.op {
            Op::Cast { .. } | Op::Pad { .. } => graph.as_constant(node.inputs[0]).is_some(),
            Op::Transpose { .. } => operands[0].dtype().size() == 1,
            _ => node.op == Op::Dequantize,
        };
        if widens { 4 * replaced } else { replaced }
    }
}

/// About how many operations it takes to compute `count` elements. It is `None` if they should not be
/// computed.
fn work(op: &Op, operands: &[&Tensor], count: usize) -> Option<usize> {
    let each = match op {
        Op::Fused { .. } | Op::Attention { .. } | Op::Decode { .. } => return None,
        Op::Reduce { .. } | Op::ArgReduce { .. } => return Some(count.max(operands[0].len())),
        Op::Scatter { combine, .. } => return count.max(operands[2].len()).checked_mul(combine.lines.len()),
        Op::Sort { .. } => return operands[0].len().checked_mul(operands[0].len().max(2).ilog2() as usize),
        Op::Suppress => count,
        Op::MatMul => *operands[0].shape().last()?,
        Op::Conv { .. } => operands[1].shape()[1..].iter().product(),
        Op::ConvTranspose { .. } => return count.max(operands[0].len()).checked_mul(operands[1].len()),
        Op::Pool { windows, .. } => {
            windows.iter().try_fold(1, |size, window| window.size.checked_mul(size))?
        }
        Op::Resample { .. } => operands[1].shape()[1],
        Op::ResamplePixels { .. } => operands[2].shape()[1],
        Op::Map { formula } | Op::Scan { combine: formula, .. } => formula.lines.len(),
        _ => 1,
    };
    count.checked_mul(each.max(1))
}
