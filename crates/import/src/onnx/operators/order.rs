//! Running totals, sorting, and the suppression of overlapping boxes.

use tensmith_ir::Function::{Abs, Exp};
use tensmith_ir::{DType, Dim, Function, Interval, Op, Result, Span, Value, ensure};

use crate::compose::{self, Direction, Suppression, Unique, log1p};
use crate::onnx::node::Node;
use crate::onnx::operands::resolve_axis;
use crate::term::{Term, of};

pub fn cumulate(node: &mut Node, function: Function) -> Result<Value> {
    let (x, axes) = (node.input(0)?, node.constants(node.input(1)?, "the axis")?);
    ensure!(axes.len() == 1, "the axis must be one number, not {}", axes.len());
    let axis = resolve_axis(axes[0], node.rank(x))?;
    let direction =
        Direction { exclusive: node.flag("exclusive", false)?, reverse: node.flag("reverse", false)? };
    compose::cumulate(node, x, function, axis, direction)
}

pub fn log_cum_sum_exp(node: &mut Node) -> Result<Value> {
    node.on_floats(node.input(0)?, |node, x| {
        let combine = Term::formula(node.dtype(x), |[a, b]| {
            // Equal infinities have no difference.
            let distance = of(a).equals(b).select(0.0, (of(a) - b).apply(Abs));
            of(a).max(b) + log1p(&(-distance).apply(Exp))
        })?;
        let axis = node.axis(x, 0)?;
        node.push(Op::Scan { axis, combine }, &[x])
    })
}

pub fn top_k(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let k = match node.opset() {
        ..10 => of(Dim::from(node.required_int("k")?)),
        _ => of(node.scalar(node.input(1)?)?).cast(DType::I64),
    };
    let (k, axis, largest) =
        (node.bind_term(&k, Interval::DIMENSION)?, node.axis(x, -1)?, node.flag("largest", true)?);
    // Without this, any order will do.
    node.flag("sorted", true)?;
    Ok(compose::top_k(node, x, axis, &k, largest)?.into())
}

pub fn unique(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let x = if node.int("axis")?.is_some() { x } else { node.merge_axes(x, 0)? };
    let (axis, sorted) = (node.axis(x, 0)?, node.flag("sorted", true)?);
    let Unique { values, firsts, inverse, counts } = compose::unique(node, x, axis, sorted)?;
    Ok(vec![values, firsts, inverse, counts])
}

pub fn non_max_suppression(node: &mut Node) -> Result<Value> {
    let (mut boxes, scores) = (node.ranked_input(0, 3)?, node.input(1)?);
    if node.flag("center_point_box", false)? {
        let length = node.length(boxes, 2);
        node.require_equal(&length, &4.into(), "a box has {} numbers, but must have {}")?;
        let (centres, sizes) =
            (node.slice_axis(boxes, 2, Span::new(0, 2))?, node.slice_axis(boxes, 2, Span::new(2, 2))?);
        // A box with a negative size has no area, and so overlaps none.
        let sizes = node.build(of(sizes).max(0.0))?;
        let corners =
            [node.build(of(centres) - of(sizes) * 0.5)?, node.build(of(centres) + of(sizes) * 0.5)?];
        boxes = node.push(Op::Concat { axis: 2 }, &corners)?;
    }
    let mut scalar = |position: usize| node.non_empty(position).map(|value| node.scalar(value)).transpose();
    let (limit, overlap, least_score) = (scalar(2)?, scalar(3)?, scalar(4)?);
    let limit = node.build(limit.map_or(of(0.0), of).cast(DType::I64))?;
    let overlap = node.build(overlap.map_or(of(0.0), of).cast(DType::F32))?;
    compose::non_max_suppression(node, boxes, scores, &Suppression { limit, overlap, least_score })
}
