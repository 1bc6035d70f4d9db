//! Replaces the ops that no kernel takes as they are: images with their channels first, element types other
//! than `f32` in the tuned kernels, and composites, which become their definitions.

use tensmith_ir::interpret::evaluate;
use tensmith_ir::{
    Builder, DType, Dim, Error, Formula, Function, Graph, Layout, Node, NodeId, Op, Result, Rewriter, Scalar,
    Uses, Value, Window, rewrite,
};

use crate::kernels::formula::fits_in_a_tile;
use crate::kernels::{Decoded, are_pictures, is_multiplied_in_blocks};

/// `f32` holds the sum of this many products of bytes exactly.
const EXACT_PRODUCTS: usize = 512;

/// The graph with only legal ops, unless it is so already.
pub fn legalize(graph: &Graph) -> Result<Option<Graph>> {
    let mut legal: Option<Graph> = None;
    // Each round replaces ops by simpler ones, so a few rounds reach the end.
    loop {
        let old = legal.as_ref().unwrap_or(graph);
        let uses = old.uses();
        if old.nodes().all(|(_, node)| remedy(old, &uses, node).is_none()) {
            return Ok(legal);
        }
        legal = Some(rewrite(old, &mut |rewriter: &mut Rewriter<'_>, id| apply(rewriter, &uses, id))?);
    }
}

enum Remedy {
    Expand,
    /// Compute it in `f32`, which holds its operands exactly.
    Widen,
    ChannelsLast,
    AddBias,
    /// A convolution as a matrix product of its image's patches.
    Unfold,
    /// Add zeros to the depth of an integer product, to fill its last word.
    FillWords,
}

fn remedy(graph: &Graph, uses: &Uses, node: &Node) -> Option<Remedy> {
    let dtype = graph.dtype(*node.inputs.first()?);
    let fits = |formula: &Formula, first: DType, extra: &[Value]| {
        fits_in_a_tile(
            formula,
            &[first].into_iter().chain(extra.iter().map(|&value| graph.dtype(value))).collect::<Vec<_>>(),
        )
    };
    match &node.op {
        Op::Narrow | Op::Gelu { .. } | Op::HardSwish | Op::Quantize | Op::Dequantize => Some(Remedy::Expand),
        Op::Decode { .. } => Decoded::of(graph, uses, node.output()).is_none().then_some(Remedy::Expand),
        Op::RoundBlocks => (!is_multiplied_in_blocks(graph, uses, node.output())).then_some(Remedy::Expand),
        Op::ResamplePixels { axis } => {
            (!are_pictures(graph.shape(node.inputs[0]), *axis)).then_some(Remedy::Expand)
        }
        Op::Fused { producer, arity, epilogue } => {
            let (own, extra) = node.inputs.split_at(*arity);
            let produced = if is_integer_product(graph, producer, own) { DType::I32 } else { dtype };
            let needed = own_remedy(graph, producer, own);
            match needed {
                _ if **producer == Op::MatMul && produced == dtype && dtype != DType::F32 => {
                    Some(Remedy::Expand)
                }
                _ if !fits(epilogue, produced, extra) => Some(Remedy::Expand),
                None | Some(Remedy::FillWords) => needed,
                Some(_) => Some(Remedy::Expand),
            }
        }
        Op::Attention { scores, weights, .. } => {
            let is_legal =
                dtype == DType::F32 && fits(scores, dtype, &node.inputs[3..]) && fits(weights, dtype, &[]);
            (!is_legal).then_some(Remedy::Expand)
        }
        op => own_remedy(graph, op, &node.inputs),
    }
}

fn is_integer_product(graph: &Graph, op: &Op, inputs: &[Value]) -> bool {
    matches!(op, Op::MatMul | Op::Conv { .. }) && graph.dtype(inputs[0]) != graph.dtype(inputs[1])
}

/// The axis of a product's second operand along which it sums words.
fn depth_axis(graph: &Graph, op: &Op, weights: Value) -> usize {
    if *op == Op::MatMul { graph.rank(weights) - 2 } else { 1 }
}

/// For an op without its epilogue.
fn own_remedy(graph: &Graph, op: &Op, inputs: &[Value]) -> Option<Remedy> {
    let dtype = graph.dtype(inputs[0]);
    Some(match op {
        Op::Conv { layout: Layout::ChannelsFirst, .. } | Op::Pool { layout: Layout::ChannelsFirst, .. } => {
            Remedy::ChannelsLast
        }
        _ if is_integer_product(graph, op, inputs) => {
            let weights = graph.shape(inputs[1]);
            let depth = &weights[depth_axis(graph, op, inputs[1])];
            let is_depthwise = matches!(op, Op::Conv { groups: 2.., .. }) && depth.is_one();
            if is_depthwise && Dim::product(&weights[1..]).is_at_most(EXACT_PRODUCTS) {
                Remedy::Widen
            } else if depth.floor_div(4) * 4 != *depth {
                Remedy::FillWords
            } else {
                return None;
            }
        }
        _ if dtype == DType::F32 => return None,
        Op::Softmax { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. } => Remedy::Expand,
        Op::Reduce { .. } | Op::Pool { .. } | Op::MatMul | Op::Conv { .. } | Op::Resample { .. }
            if dtype == DType::F16 =>
        {
            Remedy::Widen
        }
        Op::MatMul if inputs.len() == 3 => Remedy::AddBias,
        Op::Conv { .. } => Remedy::Unfold,
        _ => return None,
    })
}

fn apply(rewriter: &mut Rewriter<'_>, uses: &Uses, id: NodeId) -> Result<()> {
    let node = &rewriter.old[id];
    let Some(remedy) = remedy(rewriter.old, uses, node) else { return rewriter.copy(id) };
    let (op, inputs) = (rewriter.map_op(&node.op), rewriter.get_all(&node.inputs)?);
    let result = match remedy {
        Remedy::Expand => rewriter.expand(&op, &inputs)?,
        Remedy::Widen => widen(rewriter, op, inputs)?,
        Remedy::FillWords => fill_words(rewriter, op, inputs)?,
        Remedy::ChannelsLast => channels_last(rewriter, op, inputs)?,
        Remedy::AddBias => {
            let product = rewriter.push(op, &inputs[..2])?;
            rewriter.push(Function::Add, &[product, inputs[2]])?
        }
        Remedy::Unfold => unfold(rewriter, &op, &inputs)?,
    };
    rewriter.set(node.output(), result);
    Ok(())
}

/// Applies an op whose result may be weights, which must stay constant to be packed.
fn folded(builder: &mut Builder, op: Op, input: Value) -> Result<Value> {
    match builder.as_constant(input) {
        Some(tensor) => builder.constant(evaluate(&op, &[tensor])?),
        None => builder.push(op, &[input]),
    }
}

fn widen(builder: &mut Builder, op: Op, mut inputs: Vec<Value>) -> Result<Value> {
    let is_integer = is_integer_product(builder, &op, &inputs);
    let bias = if is_integer { inputs.drain(2..).next() } else { None };
    for input in &mut inputs {
        if builder.dtype(*input).size() < 4 {
            *input = folded(builder, Op::Cast { to: DType::F32 }, *input)?;
        }
    }
    let result = builder.push(op, &inputs)?;
    let result = builder.cast(result, if is_integer { DType::I32 } else { DType::F16 })?;
    bias.map_or(Ok(result), |bias| builder.push(Function::Add, &[result, bias]))
}

fn fill_words(builder: &mut Builder, op: Op, mut inputs: Vec<Value>) -> Result<Value> {
    let axis = depth_axis(builder, op.unfused(), inputs[1]);
    let depth = builder.shape(inputs[1])[axis].clone();
    let filled = depth.ceil_div(4) * 4;
    let pad = |builder: &mut Builder, value: Value, axis: usize| {
        let (before, zero) =
            (vec![Dim::ZERO; builder.rank(value)], Scalar::from_i64(builder.dtype(value), 0));
        let mut after = before.clone();
        after[axis] = &filled - &depth;
        folded(builder, Op::Pad { before, after, value: zero }, value)
    };
    inputs[1] = pad(builder, inputs[1], axis)?;
    let groups = if let Op::Conv { groups, .. } = op.unfused() { *groups } else { 1 };
    let rows = builder.shape(inputs[0])[..builder.rank(inputs[0]) - 1].to_vec();
    let grouped = builder.reshape(inputs[0], [&rows[..], &[groups.into(), depth.clone()]].concat())?;
    let padded = pad(builder, grouped, rows.len() + 1)?;
    inputs[0] = builder.reshape(padded, [rows, vec![&filled * groups]].concat())?;
    builder.push(op, &inputs)
}

fn channels_last(builder: &mut Builder, mut op: Op, mut inputs: Vec<Value>) -> Result<Value> {
    if let Op::Conv { layout, .. } | Op::Pool { layout, .. } = &mut op {
        *layout = Layout::ChannelsLast;
    }
    let rank = builder.rank(inputs[0]);
    inputs[0] = builder.transpose(inputs[0], [0].into_iter().chain(2..rank).chain([1]).collect())?;
    let result = builder.push(op, &inputs)?;
    builder.transpose(result, [0, rank - 1].into_iter().chain(1..rank - 1).collect())
}

fn unfold(builder: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Value> {
    let Op::Conv { windows, groups, .. } = op else {
        return Err(Error::internal("only a convolution has patches"));
    };
    let (image, filters, count) = (builder.shape_of(inputs[0]), builder.shape_of(inputs[1]), windows.len());
    let side = |amount: fn(&Window) -> Dim| {
        [Dim::ZERO].into_iter().chain(windows.iter().map(amount)).chain([Dim::ZERO]).collect()
    };
    let (before, after) = (side(|window| window.before.clone()), side(|window| window.after.clone()));
    let value = Scalar::from_i64(builder.dtype(inputs[0]), 0);
    let padded = builder.push(Op::Pad { before, after, value }, &inputs[..1])?;
    // Each pixel of each window, as `[positions…, taps…]`.
    let (mut pixels, mut shape) = (builder.dim(Dim::ZERO)?, vec![image[0].clone()]);
    for (axis, window) in windows.iter().enumerate() {
        let (positions, pitch) =
            (window.positions(&image[axis + 1]), Dim::product(&builder.shape(padded)[axis + 2..=count]));
        for (place, length, step) in
            [(axis, &positions, window.stride), (count + axis, &window.size.into(), window.dilation)]
        {
            let factors = [builder.iota(length)?, builder.dim(&pitch * step)?];
            let offsets = builder.push(Function::Mul, &factors)?;
            let offsets = builder.align(offsets, place, 2 * count)?;
            pixels = builder.push(Function::Add, &[pixels, offsets])?;
        }
        shape.push(positions);
    }
    let (groups, taps) = (Dim::from(*groups), Dim::product(&filters[2..]));
    let area = Dim::product(&builder.shape(padded)[1..=count]);
    let planes = builder.reshape(padded, vec![image[0].clone(), area, image[count + 1].clone()])?;
    let patches = builder.gather(planes, pixels, 1)?;
    let patches = builder
        .reshape(patches, vec![Dim::product(&shape), taps.clone(), groups.clone(), filters[1].clone()])?;
    let patches = builder.transpose(patches, vec![2, 0, 3, 1])?;
    let weights =
        builder.reshape(inputs[1], vec![groups.clone(), filters[0].floor_div(groups), &filters[1] * taps])?;
    let factors = [builder.merge_axes(patches, 2)?, builder.transpose_matrices(weights)?];
    let sums = builder.push(Op::MatMul, &factors)?;
    let sums = builder.transpose(sums, vec![1, 0, 2])?;
    let result = builder.reshape(sums, [shape, vec![filters[0].clone()]].concat())?;
    inputs.get(2).map_or(Ok(result), |&bias| builder.push(Function::Add, &[result, bias]))
}
