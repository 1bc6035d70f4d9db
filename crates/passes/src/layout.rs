//! Puts channels last, where the kernels want them, and keeps them there.
//!
//! Needs nothing. Afterwards every convolution and pool has its channels last. Each is first wrapped in
//! transposes; a transpose then sinks through every op that can work in any order of axes, until it meets its
//! inverse.
//!
//! ```text
//! a = conv(x, w)              a = conv(transpose(x), w)
//! b = max(a, 0)       =>      b = max(a, 0)
//! y = pool(b)                 y = transpose(pool(b))
//! ```

use tensmith_ir::{Builder, Dim, Graph, Layout, Node, NodeId, Op, Result, Rewriter, Value};

use crate::axes::{channels_last_order, groups, inverse, long_axes, permuted};
use crate::dead_code::transform;

pub fn choose_layout(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    // A cache keeps the order in which it comes and goes, so that it can grow in place.
    let is_cache = |node: &Node| {
        matches!(node.op, Op::Concat { .. })
            && graph.producer(node.inputs[0]).is_none()
            && uses.is_yielded(node.output())
    };
    // Rows that are read as such would have to be turned back, where another operand has them already.
    let keeps_rows = |rewriter: &Rewriter<'_>, node: &Node, inputs: &[Value], order: &[usize]| {
        let reads_rows = |&reader: &NodeId| {
            matches!(graph[reader].op, Op::LayerNorm { .. } | Op::RmsNorm { .. } | Op::MatMul)
                && graph[reader].inputs[0] == node.output()
        };
        let has_rows = |(&old, &new): (&Value, &Value)| {
            graph.shape(old) == graph.shape(node.output())
                && rewriter.as_constant(new).is_none()
                && transposed(rewriter, new).is_none()
        };
        node.op.is_elementwise()
            && order.last() != Some(&(order.len() - 1))
            && uses.readers(node.output()).iter().any(reads_rows)
            && node.inputs.iter().zip(inputs).any(has_rows)
    };
    transform(graph, &mut |rewriter: &mut Rewriter<'_>, id: NodeId| {
        let node = &graph[id];
        let (op, inputs) = (rewriter.map_op(&node.op), rewriter.get_all(&node.inputs)?);
        let result = if let Op::Reshape { shape } = &op {
            reshape(rewriter, inputs[0], shape)?
        } else if let Some(order) = stored_order(rewriter, node, &inputs).filter(|_| !is_cache(node))
            && !keeps_rows(rewriter, node, &inputs, &order)
            && let Some((op, images)) = reordered(rewriter, op, &inputs, &order)
        {
            apply(rewriter, op, inputs, images, &order)?
        } else {
            return rewriter.copy(id);
        };
        rewriter.set(node.output(), result);
        Ok(())
    })
}

/// If the value is a transpose: its axes, in the order in which they are stored.
fn transposed(graph: &Graph, value: Value) -> Option<Vec<usize>> {
    if let Op::Transpose { order } = &graph.producer(value)?.op { Some(inverse(order)) } else { None }
}

/// The order of axes in which a node should work.
fn stored_order(rewriter: &Rewriter<'_>, node: &Node, inputs: &[Value]) -> Option<Vec<usize>> {
    match &node.op {
        Op::Conv { layout, .. } | Op::ConvTranspose { layout, .. } | Op::Pool { layout, .. } => {
            Some(channels_last_order(*layout, rewriter.rank(inputs[0])))
        }
        Op::Concat { .. } => inputs.iter().find_map(|&input| transposed(rewriter, input)),
        op if op.is_elementwise() => {
            let is_full =
                |(old, _): &(&Value, _)| rewriter.old.shape(**old) == rewriter.old.shape(node.output());
            node.inputs.iter().zip(inputs).filter(is_full).find_map(|(_, &new)| transposed(rewriter, new))
        }
        _ => transposed(rewriter, *inputs.first()?),
    }
}

/// The op for operands that are transposed by `order`, and how many of the operands those are.
fn reordered(graph: &Graph, mut op: Op, inputs: &[Value], order: &[usize]) -> Option<(Op, usize)> {
    let (position, last) = (inverse(order), order.len() - 1);
    let images = if op.is_elementwise() || matches!(op, Op::Concat { .. }) { inputs.len() } else { 1 };
    match &mut op {
        Op::Conv { layout, .. } | Op::ConvTranspose { layout, .. } | Op::Pool { layout, .. } => {
            *layout = Layout::ChannelsLast
        }
        Op::Gather { .. } if graph.rank(inputs[1]) != 1 => return None,
        // Resampling has vectors only across the axes that follow its own.
        Op::Resample { axis } if *axis != last && position[*axis] == last => return None,
        // Softmax is fastest along rows.
        Op::Softmax { axis } if *axis == last && position[last] != last => return None,
        Op::Concat { axis }
        | Op::Gather { axis }
        | Op::Resample { axis }
        | Op::Softmax { axis }
        | Op::ArgReduce { axis, .. } => {
            *axis = position[*axis];
        }
        Op::Reduce { axes, .. } => {
            *axes = permuted(&position, axes);
            axes.sort_unstable();
        }
        Op::Broadcast { shape } => *shape = permuted(shape, order),
        Op::Slice { spans } => *spans = permuted(spans, order),
        Op::Pad { before, after, .. } => {
            (*before, *after) = (permuted(before, order), permuted(after, order))
        }
        op if op.is_elementwise() => {}
        _ => return None,
    }
    Some((op, images))
}

/// Applies `op` with the first `images` operands transposed by `order`, and transposes the result back.
fn apply(
    builder: &mut Builder,
    op: Op,
    mut inputs: Vec<Value>,
    images: usize,
    order: &[usize],
) -> Result<Value> {
    for input in &mut inputs[..images] {
        if builder.rank(*input) > 0 {
            *input = builder.transpose(*input, order.to_vec())?;
        }
    }
    let result = builder.push(op, &inputs)?;
    builder.transpose(result, inverse(order))
}

/// Reshapes each independent group of axes where it is stored, and leaves the order of the groups to a
/// transpose.
fn reshape(builder: &mut Builder, value: Value, shape: &[Dim]) -> Result<Value> {
    let Some(order) = transposed(builder, value) else { return builder.reshape(value, shape.to_vec()) };
    let position = inverse(&order);
    let mut groups = groups(builder.shape(value), shape);
    // A group that is scattered is gathered at its innermost axis.
    groups.sort_by_key(|group| group.from.iter().map(|&axis| position[axis]).max());
    let from: Vec<usize> = groups.iter().flat_map(|group| group.from.iter().copied()).collect();
    let to = with_unit_axes(groups.iter().flat_map(|group| group.to.iter().copied()).collect(), shape);
    // Axes of length 1 stay where they are, so that usually nothing is left of the transpose.
    let mut long = from.iter();
    let place = |axis: usize| if from.contains(&axis) { long.next().copied().unwrap_or(axis) } else { axis };
    let stored = builder.transpose(value, order.into_iter().map(place).collect())?;
    let reshaped = builder.reshape(stored, permuted(shape, &to))?;
    builder.transpose(reshaped, inverse(&to))
}

/// Completes an order of a shape's long axes. Leading axes of length 1 stay first, and the others go with a
/// neighbour.
fn with_unit_axes(mut order: Vec<usize>, shape: &[Dim]) -> Vec<usize> {
    let long = long_axes(shape);
    for axis in (0..shape.len()).filter(|axis| !long.contains(axis)) {
        let place_of = |wanted: usize| order.iter().position(|&each| each == wanted);
        let place = match long.iter().find(|&&next| next > axis) {
            _ if long.first().is_none_or(|&first| axis < first) => Some(axis),
            Some(&next) => place_of(next),
            None => place_of(axis - 1).map(|previous| previous + 1),
        };
        order.insert(place.unwrap_or(order.len()), axis);
    }
    order
}
