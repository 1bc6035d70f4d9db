//! Computes in `f32` what a model computes in `f16`, so that it takes the same route as any other.
//!
//! Needs nothing. Afterwards `f16` remains where it is stored or asked for: in inputs, outputs and what regions
//! carry, in the results of casts, in tables that are gathered from, and where such values are only moved.
//!
//! ```text
//! a = add(x, b)                       a = add(cast(x, f32), cast(b, f32))
//! y = exp(a)                  =>      y = cast(exp(a), f16)
//! ```

use tensmith_ir::{DType, Expr, Formula, Function, Graph, Node, NodeId, Op, Result, Rewriter, Rule, Value};

use crate::dead_code::{remove_dead_code, transform};

pub fn widen_halves(graph: &Graph) -> Result<Graph> {
    let has_halves =
        |node: &Node| node.inputs.iter().chain(&node.outputs).any(|&value| graph.dtype(value) == DType::F16);
    if graph.nodes().any(|(_, node)| has_halves(node)) {
        transform(graph, &mut Widener)
    } else {
        remove_dead_code(graph)
    }
}

/// The new value for an old `f16` has either type.
struct Widener;

impl Rule for Widener {
    fn node(&mut self, rewriter: &mut Rewriter<'_>, id: NodeId) -> Result<()> {
        let (old, node) = (rewriter.old, &rewriter.old[id]);
        let mut inputs = rewriter.get_all(&node.inputs)?;
        let halves: Vec<usize> =
            (0..inputs.len()).filter(|&at| old.dtype(node.inputs[at]) == DType::F16).collect();
        if node.op == Op::Narrow {
            rewriter.set(node.output(), inputs[0]);
            return Ok(());
        }
        // These tell a number from its neighbours, so they must see it as the model has it.
        if matches!(node.op, Op::Cast { to } if !to.is_float()) || node.op == Function::Equal.into() {
            for &at in &halves {
                inputs[at] = rewriter.cast(inputs[at], DType::F16)?;
            }
        }
        if halves.is_empty() || matches!(node.op, Op::Cast { .. }) {
            return rewriter.copy_with(id, &inputs);
        }
        let wide =
            widened(rewriter.map_op(&node.op)).filter(|_| !moves_stored_halves(rewriter, node, &inputs));
        for at in halves {
            inputs[at] = rewriter.cast(inputs[at], if wide.is_some() { DType::F32 } else { DType::F16 })?;
        }
        match wide {
            Some(op) if node.defines.is_empty() => {
                let result = rewriter.push(op, &inputs)?;
                rewriter.set(node.output(), result);
                Ok(())
            }
            _ => rewriter.copy_with(id, &inputs),
        }
    }

    fn value(&mut self, rewriter: &mut Rewriter<'_>, old: Value) -> Result<Value> {
        let (value, dtype) = (rewriter.get(old)?, rewriter.old.dtype(old));
        rewriter.cast(value, dtype)
    }
}

/// Whether the node moves data that is better left as it lies in memory. A cache that grows by `concat` is such data.
fn moves_stored_halves(new: &Graph, node: &Node, inputs: &[Value]) -> bool {
    let is_half = |value: &Value| new.dtype(*value) == DType::F16;
    let is_stored = |value: &Value| is_half(value) && new.as_constant(*value).is_none();
    match node.op {
        Op::Gather { .. } => is_half(&inputs[0]),
        Op::Concat { .. } => {
            inputs.iter().all(is_stored) || (is_half(&inputs[0]) && new.producer(inputs[0]).is_none())
        }
        Op::Reshape { .. }
        | Op::Transpose { .. }
        | Op::Broadcast { .. }
        | Op::Slice { .. }
        | Op::Scatter { .. } => is_stored(&inputs[0]),
        _ => false,
    }
}

/// The op for `f32` operands, unless it depends on their being `f16`.
fn widened(mut op: Op) -> Option<Op> {
    match &mut op {
        Op::Bitcast { .. } | Op::Decode { .. } | Op::Map { .. } | Op::Fused { .. } => return None,
        Op::Pad { value, .. } => *value = value.cast(DType::F32),
        Op::Scan { combine: formula, .. } | Op::Scatter { combine: formula, .. } => widen(formula)?,
        Op::Attention { scores, weights, .. } => widen(scores).and(widen(weights))?,
        _ => {}
    }
    Some(op)
}

fn widen(formula: &mut Formula) -> Option<()> {
    for line in &mut formula.lines {
        match line {
            Expr::Cast(_, DType::F16) => return None,
            Expr::Constant(scalar) if scalar.dtype() == DType::F16 => *scalar = scalar.cast(DType::F32),
            _ => {}
        }
    }
    Some(())
}
