//! Identities of the ops that move data.

use tensmith_ir::{Builder, Dim, Graph, Node, Op, Result, Span, Value};

use crate::axes::{long_axes, permuted};

/// Longer lists of indices are not searched for a regular step.
const INDICES: usize = 1 << 12;

/// A simpler form of the op, whose result has `shape`. It may still have to be broadcast to that shape.
pub fn simplify(builder: &mut Builder, op: &Op, inputs: &[Value], shape: &[Dim]) -> Result<Option<Value>> {
    let Some(&input) = inputs.first() else { return Ok(None) };
    let repeated = broadcast_source(builder, input);
    match (op, repeated) {
        (Op::Broadcast { .. }, _) => Ok(repeated),
        (Op::Transpose { order }, Some(source)) => builder.transpose(source, order.clone()).map(Some),
        (Op::Transpose { order }, None) if permuted(order, &long_axes(shape)).is_sorted() => {
            builder.reshape(input, shape.to_vec()).map(Some)
        }
        (Op::Reshape { .. }, Some(source)) => reshape_before_broadcast(builder, source, input, shape),
        (Op::Reshape { .. }, None) => transpose_without_reshapes(builder, input, shape),
        (Op::Slice { spans }, _) => join_slices(builder, input, spans),
        (Op::Concat { axis }, _) => rejoin_neighbours(builder, inputs, *axis),
        (Op::Gather { axis }, _) => match regular_span(builder, &builder.shape(input)[*axis], inputs[1]) {
            Some(span) => {
                let slice = builder.slice_axis(input, *axis, span)?;
                builder.reshape(slice, shape.to_vec()).map(Some)
            }
            None => Ok(None),
        },
        (Op::Conv { .. }, _) => {
            match builder.producer(input).and_then(|pad| join_padding(builder, op, pad)) {
                Some((op, pad)) => {
                    let location = builder.location().merge(&pad.location);
                    builder.set_location(location);
                    builder.push(op, &[&pad.inputs[..], &inputs[1..]].concat()).map(Some)
                }
                None => Ok(None),
            }
        }
        _ => Ok(None),
    }
}

/// The operand of the `broadcast` that computes the value.
pub fn broadcast_source(graph: &Graph, value: Value) -> Option<Value> {
    graph.producer(value).filter(|node| matches!(node.op, Op::Broadcast { .. })).map(|node| node.inputs[0])
}

/// Adds and drops axes of length 1 before `source` is repeated.
fn reshape_before_broadcast(
    builder: &mut Builder,
    source: Value,
    repeated: Value,
    to: &[Dim],
) -> Result<Option<Value>> {
    let from = builder.shape(repeated);
    let (from_axes, to_axes) = (long_axes(from), long_axes(to));
    let same_axes = permuted(from, &from_axes) == permuted(to, &to_axes);
    if !same_axes || !long_axes(builder.shape(source)).iter().all(|axis| from_axes.contains(axis)) {
        return Ok(None);
    }
    let mut shape = to.to_vec();
    from_axes.into_iter().zip(to_axes).for_each(|(from, to)| shape[to] = builder.shape(source)[from].clone());
    builder.reshape(source, shape).map(Some)
}

/// Exporters merge the leading axes, transpose the others, and split the leading axes again.
fn transpose_without_reshapes(
    builder: &mut Builder,
    transposed: Value,
    shape: &[Dim],
) -> Result<Option<Value>> {
    let find = || {
        let Node { op: Op::Transpose { order }, inputs, .. } = builder.producer(transposed)? else {
            return None;
        };
        let source =
            builder.producer(inputs[0]).filter(|node| matches!(node.op, Op::Reshape { .. }))?.inputs[0];
        let fixed = order.iter().zip(0..).take_while(|&(&axis, position)| axis == position).count();
        let leading = builder.rank(source).checked_sub(order.len() - fixed)?;
        let order: Vec<usize> =
            (0..leading).chain(order[fixed..].iter().map(|axis| axis - fixed + leading)).collect();
        let same_trailing = builder.shape(source)[leading..] == builder.shape(inputs[0])[fixed..];
        (same_trailing && permuted(builder.shape(source), &order) == shape).then_some((source, order))
    };
    find().map(|(source, order)| builder.transpose(source, order)).transpose()
}

fn join_slices(builder: &mut Builder, sliced: Value, outer: &[Span]) -> Result<Option<Value>> {
    let Some(Node { op: Op::Slice { spans: inner }, inputs, .. }) = builder.producer(sliced) else {
        return Ok(None);
    };
    let join = |(inner, outer): (&Span, &Span)| {
        let start = &inner.start + &outer.start * inner.step;
        // Symbolic starts are left alone: their guards would only grow.
        let simple =
            start.constant().is_some() || outer.start.is_zero() || *inner == Span::new(0, &inner.length);
        let step =
            inner.step.checked_mul(outer.step).filter(|&step| simple && i32::try_from(step).is_ok())?;
        Some(Span { start, length: outer.length.clone(), step })
    };
    let (source, spans) = (inputs[0], inner.iter().zip(outer).map(join).collect::<Option<_>>());
    spans.map(|spans| builder.push(Op::Slice { spans }, &[source])).transpose()
}

/// A concatenation in which neighbouring slices of one tensor are one part again, if it has any.
fn rejoin_neighbours(builder: &mut Builder, inputs: &[Value], axis: usize) -> Result<Option<Value>> {
    let mut parts: Vec<Value> = Vec::new();
    for &part in inputs {
        match parts.last_mut().and_then(|last| Some((covering_slice(builder, [*last, part], axis)?, last))) {
            Some(((source, spans), last)) => *last = builder.push(Op::Slice { spans }, &[source])?,
            None => parts.push(part),
        }
    }
    (parts.len() < inputs.len()).then(|| builder.push(Op::Concat { axis }, &parts)).transpose()
}

/// The source and the spans of one slice that does the work of two, of which the second continues the first.
/// Open lengths are left alone: their guards would only grow.
fn covering_slice(graph: &Graph, slices: [Value; 2], axis: usize) -> Option<(Value, Vec<Span>)> {
    let [first, second] = slices.map(|slice| match graph.producer(slice)? {
        Node { op: Op::Slice { spans }, inputs, .. } if spans[axis].length.constant().is_some() => {
            Some((inputs[0], spans))
        }
        _ => None,
    });
    let ((source, spans), (other, next)) = first.zip(second)?;
    let (Span { start, length, step }, mut spans) = (&spans[axis], spans.clone());
    spans[axis] = Span { start: start + length * *step, length: next[axis].length.clone(), step: *step };
    if other != source || spans != *next {
        return None;
    }
    spans[axis] = Span { start: start.clone(), length: length + &next[axis].length, step: *step };
    Some((source, spans))
}

/// The span that constant indices select from an axis, if they are evenly spaced and may be in range.
fn regular_span(graph: &Graph, length: &Dim, indices: Value) -> Option<Span> {
    let tensor = graph.as_constant(indices).filter(|tensor| tensor.len() <= INDICES)?;
    let indices: Vec<i32> =
        tensor.iter().map(|index| index.to_i64().try_into().ok()).collect::<Option<_>>()?;
    let (first, last) = (i64::from(*indices.first()?), i64::from(*indices.last()?));
    let step = indices.get(1).map_or(1, |&second| i64::from(second) - first);
    let regular =
        step != 0 && indices.iter().zip(0..).all(|(&index, at)| i64::from(index) == first + at * step);
    let needed = if first < 0 { -first.min(last) } else { first.max(last) + 1 };
    let start = if first < 0 { length + first } else { first.into() };
    (regular && (first < 0) == (last < 0) && needed <= length.range().max).then(|| Span {
        start,
        length: indices.len().into(),
        step,
    })
}

/// The convolution that also does the work of `pad`, if that only adds zeros to spatial axes.
fn join_padding(graph: &Graph, convolution: &Op, pad: &Node) -> Option<(Op, Node)> {
    let (Op::Conv { windows, groups, layout }, Op::Pad { before, after, value }) = (convolution, &pad.op)
    else {
        return None;
    };
    let rank = graph.rank(pad.output());
    let untouched = |axis: usize| before[axis].is_zero() && after[axis].is_zero();
    if value.to_f64() != 0.0 || !untouched(0) || !untouched(layout.channel_axis(rank)) {
        return None;
    }
    let mut windows = windows.clone();
    for (window, axis) in windows.iter_mut().zip(layout.spatial_axes(rank)) {
        window.before = &window.before + &before[axis];
        window.after = &window.after + &after[axis];
    }
    Some((Op::Conv { windows, groups: *groups, layout: *layout }, pad.clone()))
}
