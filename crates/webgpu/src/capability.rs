//! Which ops the GPU can run, and why not the others.

use tensmith_ir::{DType, Expr, Formula, Graph, Node, Op, Reduction, Uses, Value};
use tensmith_lower::shared::{Decoded, Encoding};

use crate::formula::lacks;
use crate::kernels::{MOST_AXES, MOST_POOLED};
use crate::planner::SMALL_BYTES;
use crate::shader::MOST_BINDINGS;

type Verdict = Result<(), String>;

fn require(condition: bool, reason: &str) -> Verdict {
    if condition { Ok(()) } else { Err(reason.into()) }
}

/// For a node of a legalized graph. The error is the reason, for people.
pub fn capability(graph: &Graph, uses: &Uses, node: &Node) -> Verdict {
    let op = node.op.unfused();
    let dtypes: Vec<DType> = node.inputs.iter().map(|&input| graph.dtype(input)).collect();
    kind(op, &dtypes)?;
    let indices = matches!(op, Op::Gather { .. } | Op::Resample { .. }).then_some(1);
    (0..dtypes.len()).filter(|&at| Some(at) != indices).try_for_each(|at| element(dtypes[at]))?;
    match &node.op {
        Op::Apply { function } => formula(&Formula::of(*function), &dtypes)?,
        Op::Cast { to } => element(*to)?,
        Op::Map { formula: it } => formula(it, &dtypes)?,
        Op::Fused { arity, epilogue, .. } => {
            let is_integer = dtypes[0] == DType::U8 && !matches!(op, Op::Pool { .. });
            formula(
                epilogue,
                &[&[if is_integer { DType::I32 } else { dtypes[0] }], &dtypes[*arity..]].concat(),
            )?;
        }
        Op::Attention { scores, weights, .. } => {
            formula(scores, &dtypes[2..])?;
            formula(weights, &dtypes[..1])?;
        }
        _ => {}
    }
    node.inputs.iter().try_for_each(|&input| blocks(graph, uses, input))?;
    // The right-hand side of a product grows as it is packed, so it is never counted as small.
    let is_product = matches!(op, Op::MatMul | Op::Conv { .. } | Op::Attention { .. });
    let is_small = |at: usize| {
        !(is_product && at == 1)
            && graph.as_constant(node.inputs[at]).is_some_and(|it| it.bytes().len() as u64 <= SMALL_BYTES)
    };
    let small = (0..dtypes.len()).filter(|&at| is_small(at)).count();
    let bound = 1 + dtypes.len() - small + small.min(1);
    let reason = format!("it needs {bound} buffers, and a shader may bind {MOST_BINDINGS}");
    require(bound <= MOST_BINDINGS || matches!(op, Op::Concat { .. }), &reason)
}

fn kind(op: &Op, dtypes: &[DType]) -> Verdict {
    use Op::*;
    let window_axes = |count: usize| require(count <= MOST_AXES, "its window has more than three axes");
    match op {
        Apply { .. } | Cast { .. } | Map { .. } | Bitcast { .. } => Ok(()),
        Reshape { .. } | Transpose { .. } | Broadcast { .. } | Slice { .. } => Ok(()),
        Concat { .. } | Pad { .. } | Gather { .. } | ArgReduce { .. } | Resample { .. } | RoundBlocks => {
            Ok(())
        }
        Softmax { .. } | LayerNorm { .. } | RmsNorm { .. } | Attention { .. } => Ok(()),
        Reduce { reduction, .. } => require(
            *reduction != Reduction::Mean || dtypes[0].is_float(),
            "there is no shader for a mean of integers",
        ),
        Pool { windows, .. } => {
            let taps = windows.iter().fold(1_usize, |taps, window| taps.saturating_mul(window.size));
            require(taps <= MOST_POOLED, "its window is too large for one thread")?;
            window_axes(windows.len())
        }
        Conv { windows, .. } => window_axes(windows.len()),
        MatMul => {
            let is_plain = dtypes[0].is_integer() && dtypes[0] == dtypes[1];
            require(!is_plain, "the shaders multiply floats, or uint8 by int8")
        }
        NonZero | Bind { .. } => Err("a shape depends on its result".into()),
        Scatter { .. } | Scan { .. } | Suppress => Err("it takes its elements in order".into()),
        Sort { .. } => Err("there is no shader for sorting".into()),
        If | While => Err("control flow is decided on the CPU".into()),
        _ => Err(format!("there is no shader for {}", op.name())),
    }
}

fn element(dtype: DType) -> Verdict {
    require(dtype.size() <= 4 && dtype != DType::Char, &format!("WGSL has no {}", dtype.numpy_name()))
}

fn formula(formula: &Formula, operands: &[DType]) -> Verdict {
    let types = formula.types(operands).map_err(|error| error.message)?;
    types.iter().copied().try_for_each(element)?;
    formula.lines.iter().try_for_each(|line| match line {
        Expr::Apply(function, at) => lacks(*function, types[at[at.len() - 1]]).map_or(Ok(()), Err),
        _ => Ok(()),
    })
}

/// Compressed weights are read four at a time.
fn blocks(graph: &Graph, uses: &Uses, value: Value) -> Verdict {
    let Some(Decoded { codes, encoding: Encoding::Scaled { block, scales, .. }, .. }) =
        Decoded::of(graph, uses, value)
    else {
        return Ok(());
    };
    let columns = codes.shape()[usize::from(codes.shape().len() == 2)];
    require(
        block.is_multiple_of(4) || scales.len() == columns,
        "the blocks of its weights are no multiple of four",
    )
}
