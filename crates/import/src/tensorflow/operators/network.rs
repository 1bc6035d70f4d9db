//! The layers of networks: products, convolutions, pools, normalization and resizing.

use tensmith_ir::Function::Sqrt;
use tensmith_ir::{
    Builder, DType, Dim, Error, Layout, Op, Reduction, Result, Scalar, Value, Window, ensure, limits,
};

use super::Operator::{Many, One};
use super::Table;
use crate::compose::{self, Interpolation, Resize, Transform};
use crate::tensorflow::node::Node;
use crate::term::of;

pub const TABLE: Table = &[
    ("AvgPool AvgPool3D", One(|b, node| pool(b, node, Reduction::Mean))),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", One(|b, node| matmul(b, node, ["adj_x", "adj_y"]))),
    ("BiasAdd BiasAddV1", One(bias)),
    ("Conv2D Conv3D DepthwiseConv2dNative", One(conv)),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", One(conv_transpose)),
    ("Einsum", One(einsum)),
    ("ExtractImagePatches", One(patches)),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", Many(batch_norm)),
    ("LRN", One(local_response)),
    ("MatMul", One(|b, node| matmul(b, node, ["transpose_a", "transpose_b"]))),
    ("MaxPool MaxPool3D MaxPoolV2", One(|b, node| pool(b, node, Reduction::Max))),
    ("ResizeBilinear", One(resize_bilinear)),
    ("ResizeNearestNeighbor", One(resize_nearest)),
];

pub fn layout(node: &Node<'_>) -> Result<Layout> {
    let (last, first) = (Layout::ChannelsLast, Layout::ChannelsFirst);
    node.choice("data_format", &[("NHWC", last), ("NDHWC", last), ("NCHW", first), ("NCDHW", first)])
}

fn matmul(b: &mut Builder, node: &Node<'_>, flags: [&str; 2]) -> Result<Value> {
    let dtype = node.dtype_or("Tout", b.dtype(node.input(0)?))?;
    let [left, right] = [0, 1].map(|position| {
        let factor = node.ranked(b, position, 2)?;
        let factor = b.cast(factor, dtype)?;
        if node.flag(flags[position], false)? { b.transpose_matrices(factor) } else { Ok(factor) }
    });
    b.push(Op::MatMul, &[left?, right?])
}

/// Of two operands, the one whose own axes end the result goes second, so that the product needs no transposing.
/// Keras gives attention's keys before its queries.
fn einsum(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let (mut equation, mut operands) = (node.text("equation")?, node.all_inputs()?);
    if let Some((terms, result)) = equation.split_once("->")
        && let Some((first, second)) = terms.split_once(',').filter(|_| operands.len() == 2)
        && result.ends_with(|last| first.contains(last) && !second.contains(last))
        && b.as_constant(operands[1]).is_none()
    {
        equation = format!("{second},{first}->{result}");
        operands.reverse();
    }
    compose::einsum(b, &equation, &operands)
}

/// An input that holds a number for each channel of `x`, made ready to be combined with it.
fn per_channel(b: &mut Builder, node: &Node<'_>, position: usize, x: Value) -> Result<Value> {
    let (rank, axis) = (b.rank(x), layout(node)?.channel_axis(b.rank(x)).min(b.rank(x) - 1));
    let vector =
        compose::conform(b, node.input(position)?, vec![b.length(x, axis)], "a vector for the channels")?;
    b.align(vector, axis, rank)
}

fn bias(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let x = node.ranked(b, 0, 1)?;
    (of(x) + per_channel(b, node, 1, x)?).build(b)
}

/// In training mode it takes the mean and the variance of its input, which is how Keras 2 normalizes layers.
fn batch_norm(b: &mut Builder, node: &Node<'_>) -> Result<Vec<Value>> {
    node.ignore(&["exponential_avg_factor"]);
    let (narrow, epsilon) = (node.ranked(b, 0, 2)?, node.float_or("epsilon", 1e-4)?);
    let x = compose::floats(b, narrow)?;
    let (gain, bias) = (per_channel(b, node, 1, x)?, per_channel(b, node, 2, x)?);
    let result = if node.flag("is_training", true)? {
        let channel = layout(node)?.channel_axis(b.rank(x));
        let axes: Vec<usize> =
            (0..b.rank(x)).filter(|&axis| axis != channel && !b.length(x, axis).is_one()).collect();
        let centered = (of(x) - b.reduce(Reduction::Mean, x, axes.clone())?).build(b)?;
        let squares = (of(centered) * centered).build(b)?;
        let variance = b.reduce(Reduction::Mean, squares, axes)?;
        of(centered) / (of(variance) + epsilon).apply(Sqrt) * gain + bias
    } else {
        let (mean, variance) = (per_channel(b, node, 3, x)?, per_channel(b, node, 4, x)?);
        let scale = (of(gain) / (of(variance) + epsilon).apply(Sqrt)).build(b)?;
        of(x) * scale + (of(bias) - of(mean) * scale)
    };
    Ok(vec![result.cast(b.dtype(narrow)).build(b)?])
}

fn local_response(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let (x, radius) = (node.ranked(b, 0, 1)?, node.int_or("depth_radius", 5)?);
    ensure!((0..limits::DIMENSION / 2).contains(&radius), "its radius is {radius}");
    let (bias, alpha, beta) =
        (node.float_or("bias", 1.0)?, node.float_or("alpha", 1.0)?, node.float_or("beta", 0.5)?);
    compose::LocalResponse { axis: b.rank(x) - 1, size: 2 * radius as usize + 1, bias, alpha, beta }
        .apply(b, x)
}

/// The spatial ones of some numbers for all axes of an image. An empty list stands for ones.
fn spatial(numbers: &[i64], layout: Layout, rank: usize, what: &str) -> Result<Vec<usize>> {
    let numbers = if numbers.is_empty() { &vec![1; rank] } else { numbers };
    let is_valid = |number: &i64| (1..=limits::DIMENSION).contains(number);
    ensure!(
        numbers.len() == rank && numbers.iter().all(is_valid),
        "its {what} {numbers:?} do not suit {rank} axes"
    );
    if numbers[0] != 1 || numbers[layout.channel_axis(rank)] != 1 {
        return Err(Error::unsupported(format!("{what} along the batch or the channels are not supported")));
    }
    Ok(numbers[layout.spatial_axes(rank)].iter().map(|&number| number as usize).collect())
}

/// The windows of these sizes over an image of this shape, with the node's dilations and padding.
fn windows(node: &Node<'_>, shape: &[Dim], sizes: &[usize], strides: &[i64]) -> Result<Vec<Window>> {
    let (layout, rank, explicit) = (layout(node)?, shape.len(), node.ints("explicit_paddings")?);
    let spread = if node.op() == "ExtractImagePatches" { "rates" } else { "dilations" };
    ensure!(rank == sizes.len() + 2, "a window of {sizes:?} does not suit an image with {rank} axes");
    let (strides, dilations) = (
        spatial(strides, layout, rank, "strides")?,
        spatial(&node.ints(spread)?, layout, rank, "dilations")?,
    );
    let padding = node.choice("padding", &["VALID", "SAME", "EXPLICIT"].map(|word| (word, word)))?;
    ensure!(padding != "EXPLICIT" || explicit.len() == 2 * rank, "its padding does not suit {rank} axes");
    let window = |(at, axis): (usize, usize)| {
        let mut window = Window { dilation: dilations[at], ..Window::new(sizes[at], strides[at], 0) };
        match padding {
            "SAME" => compose::same_padding(&mut window, &shape[axis]),
            "EXPLICIT" => {
                (window.before, window.after) = (explicit[2 * axis].into(), explicit[2 * axis + 1].into())
            }
            _ => {}
        }
        window
    };
    Ok(layout.spatial_axes(rank).enumerate().map(window).collect())
}

fn pool(b: &mut Builder, node: &Node<'_>, reduction: Reduction) -> Result<Value> {
    let (x, layout) = (node.ranked(b, 0, 3)?, layout(node)?);
    let [sizes, strides] = [(1, "ksize"), (2, "strides")].map(|(position, name)| match node.op() {
        "MaxPoolV2" => compose::constants(b, node.input(position)?, "the window"),
        _ => node.ints(name),
    });
    let windows = windows(node, b.shape(x), &spatial(&sizes?, layout, b.rank(x), "windows")?, &strides?)?;
    match reduction {
        Reduction::Mean => compose::average_pool(b, x, windows, layout),
        _ => b.push(Op::Pool { reduction, windows, layout }, &[x]),
    }
}

/// Each window's elements become the channels of one pixel.
fn patches(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let mut x = node.ranked(b, 0, 4)?;
    let sizes = spatial(&node.ints("ksizes")?, Layout::ChannelsLast, 4, "windows")?;
    let windows = windows(node, b.shape(x), &sizes, &node.ints("strides")?)?;
    for (axis, window) in [(2, &windows[1]), (1, &windows[0])] {
        let (mut before, mut after) = (vec![Dim::ZERO; b.rank(x)], vec![Dim::ZERO; b.rank(x)]);
        (before[axis], after[axis]) = (window.before.clone(), window.after.clone());
        let starts = compose::positions_along(b, &window.positions(&b.length(x, axis)), 0, 2)?;
        let taps = of(b.iota(&window.size.into())?) * window.dilation as f64;
        let sources = (of(starts) * window.stride as f64 + taps).build(b)?;
        x = b.push(Op::Pad { before, after, value: Scalar::from_i64(b.dtype(x), 0) }, &[x])?;
        x = b.gather(x, sources, axis)?;
    }
    let pixels = b.transpose(x, vec![0, 1, 3, 2, 4, 5])?;
    b.merge_axes(pixels, 3)
}

/// Turns `[window…, a, b]` into `[b, a, window…]`, and returns that and its lengths.
fn filters(b: &mut Builder, weights: Value) -> Result<(Value, Vec<usize>)> {
    let rank = b.rank(weights);
    let weights = b.transpose(weights, [rank - 1, rank - 2].into_iter().chain(0..rank - 2).collect())?;
    let shape =
        b.ty(weights).static_shape().ok_or_else(|| Error::unsupported("the weights' shape must be fixed"))?;
    Ok((weights, shape))
}

/// The channels of an image fall into as many groups as the weights leave room for.
fn groups(channels: &Dim, per_group: usize) -> usize {
    channels.as_usize().map_or(1, |channels| (channels / per_group.max(1)).max(1))
}

fn conv(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let (x, mut weights, layout) = (node.ranked(b, 0, 3)?, node.ranked(b, 1, 3)?, layout(node)?);
    let (mut channels, rank) = (b.length(x, layout.channel_axis(b.rank(x))), b.rank(weights));
    if node.op() == "DepthwiseConv2dNative" {
        channels = b.length(weights, rank - 2);
        weights = b.merge_axes(weights, rank - 2)?;
        weights = b.insert_axis(weights, rank - 2)?;
    }
    let (weights, shape) = filters(b, weights)?;
    let windows = windows(node, b.shape(x), &shape[2..], &node.ints("strides")?)?;
    b.push(Op::Conv { windows, groups: groups(&channels, shape[1]), layout }, &[x, weights])
}

/// The adjoint of the convolution that would take an image of the given shape.
fn conv_transpose(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let (mut shape, x, layout) = (compose::lengths(b, node.input(0)?)?, node.ranked(b, 2, 3)?, layout(node)?);
    let ((weights, lengths), rank) = (filters(b, node.ranked(b, 1, 3)?)?, b.rank(x));
    if shape.len() == rank - 2 {
        shape.insert(0, b.length(x, 0));
        shape.insert(layout.channel_axis(rank), lengths[1].into());
    }
    ensure!(shape.len() == rank, "its result cannot have {} axes", shape.len());
    let mut windows = windows(node, &shape, &lengths[2..], &node.ints("strides")?)?;
    for (axis, window) in layout.spatial_axes(rank).zip(&mut windows) {
        let length = b.length(x, axis);
        b.require_equal(
            &length,
            &window.positions(&shape[axis]),
            "an axis has length {}, but its result needs {}",
        )?;
        window.after = (length - 1) * window.stride + window.extent() - &window.before - &shape[axis];
    }
    let groups = groups(&shape[layout.channel_axis(rank)], lengths[1]);
    let result = b.push(Op::ConvTranspose { windows, groups, layout }, &[x, weights])?;
    compose::conform(b, result, shape, "its result")
}

/// Each spatial axis with its new length, and where the new positions lie.
fn resizing(b: &mut Builder, node: &Node<'_>) -> Result<(Vec<(usize, Dim)>, Transform)> {
    let size = compose::lengths(b, node.input(1)?)?;
    ensure!(size.len() == 2, "its size must have two numbers");
    let transform = match (node.flag("align_corners", false)?, node.flag("half_pixel_centers", false)?) {
        (true, _) => Transform::AlignCorners,
        (_, true) => Transform::HalfPixel,
        _ => Transform::Asymmetric,
    };
    Ok(((1..).zip(size).collect(), transform))
}

fn resize_bilinear(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let (x, (sizes, transform)) = (node.ranked(b, 0, 4)?, resizing(b, node)?);
    let floats = b.cast(x, DType::F32)?;
    compose::resize(
        b,
        floats,
        &Resize { mode: Interpolation::Linear, transform, ..Resize::default() },
        &sizes,
    )
}

/// Rounding decides which element is the nearest, so the coordinates are computed in TensorFlow's order.
fn resize_nearest(b: &mut Builder, node: &Node<'_>) -> Result<Value> {
    let (x, (sizes, transform)) = (node.ranked(b, 0, 4)?, resizing(b, node)?);
    sizes.into_iter().try_fold(x, |x, (axis, to)| {
        let (from, positions) = (b.length(x, axis), of(b.iota(&to)?).cast(DType::F32));
        let step = |from: &Dim, to: &Dim| of(from).cast(DType::F32) / to;
        let coordinates = match transform {
            Transform::AlignCorners => positions * step(&(&from - 1), &(&to - 1).maximum(1)) + 0.5,
            Transform::HalfPixel => (positions + 0.5) * step(&from, &to),
            _ => positions * step(&from, &to),
        };
        let sources = coordinates.cast(DType::I64).min(from - 1).build(b)?;
        b.gather(x, sources, axis)
    })
}
