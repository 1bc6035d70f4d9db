//! Normalizations.

use tensmith_ir::Function::Sqrt;
use tensmith_ir::{DType, Dim, Error, Float, Op, Reduction, Result, Value, ensure};

use super::reduce::norm;
use crate::compose::LocalResponse;
use crate::onnx::node::Node;
use crate::onnx::operands::{positive, resolve_axes};
use crate::term::{Term, of};

fn epsilon(node: &Node) -> Result<f64> {
    node.float_or("epsilon", 1e-5)
}

/// Intermediate results are `f32`, or `f64` where the input is.
pub fn check_stash_type(node: &Node) -> Result<()> {
    match node.int_or("stash_type", 1)? {
        1 => Ok(()),
        11 if node.dtype(node.input(0)?) == DType::F64 => Ok(()),
        other => Err(Error::unsupported(format!("stash_type = {other} is not supported"))),
    }
}

/// An input that holds a number for each channel of `x`, made ready to be combined with it.
fn per_channel(node: &mut Node, position: usize, x: Value) -> Result<Value> {
    let operand = node.ranked_input(position, 1)?;
    let (count, channels, rank) = (node.length(operand, 0), node.length(x, 1), node.rank(x));
    node.require_equal(&count, &channels, "{} parameters do not suit {} channels")?;
    let operand = node.cast_like(operand, x)?;
    node.align(operand, 1, rank)
}

pub fn batch(node: &mut Node) -> Result<Value> {
    if node.flag("training_mode", false)? || node.named_outputs() > 1 {
        return Err(Error::unsupported("training mode is not supported; export the model for inference"));
    }
    // The momentum matters only in training, and the parameters' shapes tell whether they are spatial.
    node.float("momentum")?;
    node.flag("spatial", true)?;
    node.on_floats(node.ranked_input(0, 2)?, |node, x| {
        let [gain, bias, mean, variance] = [1, 2, 3, 4].map(|position| per_channel(node, position, x));
        let scale = node.build(of(gain?) / (of(variance?) + epsilon(node)?).apply(Sqrt))?;
        let shift = node.build(of(bias?) - of(mean?) * scale)?;
        node.build(of(x) * scale + shift)
    })
}

fn row_mean(node: &mut Node, rows: Term) -> Result<Value> {
    let rows = node.build(rows)?;
    let last = node.rank(rows) - 1;
    node.reduce(Reduction::Mean, rows, vec![last])
}

/// The root of each row's mean square, with epsilon under the root.
fn row_size(node: &mut Node, rows: Value) -> Result<Term> {
    Ok((of(row_mean(node, of(rows) * rows)?) + epsilon(node)?).apply(Sqrt))
}

pub fn layer(node: &mut Node) -> Result<Vec<Value>> {
    check_stash_type(node)?;
    let x = node.input(0)?;
    let (axis, shape) = (node.axis(x, -1)?, node.shape_of(x));
    let mut results = vec![node.on_floats(x, |node, x| layer_result(node, x, axis))?];
    if node.needs_output(1) || node.needs_output(2) {
        let stashed = if node.int_or("stash_type", 1)? == 1 { DType::F32 } else { DType::F64 };
        let rows = node.cast(x, stashed)?;
        let rows = node.merge_axes(rows, axis)?;
        let mean = row_mean(node, of(rows))?;
        let centered = node.build(of(rows) - mean)?;
        let inverse = (of(1.0) / row_size(node, centered)?).build(node)?;
        results.extend([node.align(mean, 0, shape.len())?, node.align(inverse, 0, shape.len())?]);
    }
    Ok(results)
}

fn layer_result(node: &mut Node, x: Value, axis: usize) -> Result<Value> {
    let (shape, dtype, epsilon) = (node.shape_of(x), node.dtype(x), Float(epsilon(node)? as f32));
    let scale = node.build(of(node.input(1)?).cast(dtype))?;
    let bias = node.build(node.optional(2).map_or(of(0.0), of).cast(dtype))?;
    let rows = node.merge_axes(x, axis)?;
    let normalize = |node: &mut Node, scale: Value, bias: Value| {
        let [scale, bias] = [scale, bias].map(|operand| {
            let operand = node.broadcast(operand, shape[axis..].to_vec())?;
            node.merge_axes(operand, 0)
        });
        let result = node.push(Op::LayerNorm { epsilon }, &[rows, scale?, bias?])?;
        node.reshape(result, shape.clone())
    };
    if node.rank(scale).max(node.rank(bias)) <= shape.len() - axis {
        return normalize(node, scale, bias);
    }
    // The parameters may differ from row to row.
    let (one, zero) = (node.scalar_like(x, 1.0)?, node.scalar_like(x, 0.0)?);
    (of(normalize(node, one, zero)?) * scale + bias).build(node)
}

pub fn rms(node: &mut Node) -> Result<Value> {
    check_stash_type(node)?;
    let (x, scale) = (node.input(0)?, node.input(1)?);
    let (axis, shape) = (node.axis(x, -1)?, node.shape_of(x));
    let normalized = node.on_floats(x, |node, x| {
        let rows = node.merge_axes(x, axis)?;
        let rows = (of(rows) / row_size(node, rows)?).build(node)?;
        node.reshape(rows, shape)
    })?;
    node.build(of(normalized).cast(node.dtype(scale)) * scale)
}

/// Gives each group of channels of each image the mean 0 and the variance 1, as `[batch, groups, elements]`.
fn standardize_groups(node: &mut Node, x: Value, groups: &Dim, channels: &Dim) -> Result<Value> {
    let shape = node.shape_of(x);
    let rows =
        node.reshape(x, vec![shape[0].clone(), groups.clone(), Dim::product(&shape[2..]) * channels])?;
    let centered = (of(rows) - row_mean(node, of(rows))?).build(node)?;
    (of(centered) / row_size(node, centered)?).build(node)
}

fn scale_and_shift(node: &mut Node, x: Value) -> Result<Value> {
    (of(x) * per_channel(node, 1, x)? + per_channel(node, 2, x)?).build(node)
}

pub fn instance(node: &mut Node) -> Result<Value> {
    node.on_floats(node.ranked_input(0, 2)?, |node, x| {
        let shape = node.shape_of(x);
        let rows = standardize_groups(node, x, &shape[1], &Dim::ONE)?;
        let normalized = node.reshape(rows, shape)?;
        scale_and_shift(node, normalized)
    })
}

pub fn group(node: &mut Node) -> Result<Value> {
    check_stash_type(node)?;
    let groups = Dim::from(positive("num_groups", node.required_int("num_groups")?)?);
    node.on_floats(node.ranked_input(0, 2)?, |node, x| {
        let shape = node.shape_of(x);
        let rows = standardize_groups(node, x, &groups, &shape[1].floor_div(&groups))?;
        // Before opset 21 the parameters belong to the groups, and not to the channels.
        if node.opset() < 21 {
            let rows = scale_and_shift(node, rows)?;
            return node.reshape(rows, shape);
        }
        let normalized = node.reshape(rows, shape)?;
        scale_and_shift(node, normalized)
    })
}

pub fn mean_variance(node: &mut Node) -> Result<Value> {
    node.on_floats(node.input(0)?, |node, x| {
        let listed = resolve_axes(node.ints("axes")?.unwrap_or(&[0, 2, 3]), node.rank(x))?;
        let axes: Vec<usize> =
            (0..node.rank(x)).filter(|axis| listed.is_empty() || listed.contains(axis)).collect();
        let centered = (of(x) - node.reduce(Reduction::Mean, x, axes.clone())?).build(node)?;
        let squares = node.build(of(centered) * centered)?;
        let variance = node.reduce(Reduction::Mean, squares, axes)?;
        node.build(of(centered) / (of(variance).apply(Sqrt) + node.float_or("epsilon", 1e-9)?))
    })
}

pub fn lp(node: &mut Node) -> Result<Value> {
    let p = node.int_or("p", 2)?;
    ensure!(matches!(p, 1 | 2), "p is {p}, but must be 1 or 2");
    node.on_floats(node.input(0)?, |node, x| {
        let axes = vec![node.axis(x, -1)?];
        let size = norm(node, x, p as usize, |node, powers| node.reduce(Reduction::Sum, powers, axes))?;
        node.build(of(size).equals(0.0).select(0.0, of(x) / size))
    })
}

pub fn local_response(node: &mut Node) -> Result<Value> {
    let size = positive("size", node.required_int("size")?)?;
    let (alpha, beta, bias) =
        (node.float_or("alpha", 1e-4)?, node.float_or("beta", 0.75)?, node.float_or("bias", 1.0)?);
    let response = LocalResponse { axis: 1, size, bias, alpha: alpha / size as f64, beta };
    node.on_floats(node.ranked_input(0, 2)?, |node, x| response.apply(node, x))
}
