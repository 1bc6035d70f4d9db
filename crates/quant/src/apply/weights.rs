//! Builds a layer from its small weights.

use half::f16;
use tensmith_ir::Function::{Add, Mul};
use tensmith_ir::{Builder, DType, Op, Result, Rewriter, Scalar, Tensor, Value};

use super::activations::Operand;
use crate::rounding::nearest;
use crate::{Kind, Layer, Scheme, Treatment};

/// Builds a product of `input`, which is balanced and quantized as the treatment needs.
pub fn multiply(
    rewriter: &mut Rewriter<'_>,
    layer: &Layer,
    treatment: &Treatment,
    input: Operand,
) -> Result<Value> {
    let node = &rewriter.old[layer.node];
    let form = if matches!(input, Operand::Rows(_)) { Form::Matrix } else { Form::Own };
    let weights = weights(rewriter, layer, treatment, form)?;
    let mut bias = node.inputs.get(2).map(|&bias| rewriter.get(bias)).transpose()?;
    if let Some(tuned) = &treatment.tuned {
        bias = Some(corrected(rewriter, bias, &tuned.correction)?);
    }
    let operands = |input| [input, weights].into_iter().chain(bias).collect::<Vec<_>>();
    let (mut op, rank, axis) =
        (rewriter.map_op(&node.op), rewriter.old.rank(node.output()), layer.output.channel_axis);
    match input {
        Operand::Plain(input) if layer.kind == Kind::MatMul && treatment.scheme == Scheme::Int4Weights => {
            let rounded = rewriter.push(Op::RoundBlocks, &[input])?;
            rewriter.push(op, &operands(rounded))
        }
        Operand::Plain(input) => rewriter.push(op, &operands(input)),
        Operand::Padded(input) => {
            op.take_padding(rank);
            rewriter.push(op, &operands(input))
        }
        Operand::Rows(rows) => {
            let result = rewriter.push(Op::MatMul, &operands(rows))?;
            rewriter.transpose(result, (0..axis).chain([rank - 1]).chain(axis..rank - 1).collect())
        }
        Operand::Steps { counts, step } => {
            let sums = rewriter.push(op, &[counts, weights])?;
            let result = rewriter.push(Mul, &[sums, step])?;
            let Some(bias) = bias else { return Ok(result) };
            let shape = (0..rank).map(|each| if each == axis { layer.outputs() } else { 1 }.into()).collect();
            let bias = rewriter.reshape(bias, shape)?;
            rewriter.push(Add, &[result, bias])
        }
    }
}

/// The shape of a layer's weights: the one that its op takes, or that for a matrix product.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Own,
    Matrix,
}

fn weights(builder: &mut Builder, layer: &Layer, treatment: &Treatment, form: Form) -> Result<Value> {
    let ([codes, scales], scheme) = (constants(builder, layer, treatment, form)?, treatment.scheme);
    // A transposed convolution's codes become a `Decode` once it has been made an ordinary one.
    if scheme.is_integer() || layer.kind == Kind::TransposedConv {
        let zero_point = builder.constant(Scalar::from_i64(DType::I8, 0))?;
        return builder.push(Op::Dequantize, &[codes, scales, zero_point]);
    }
    let op = Op::Decode { four_bits: scheme == Scheme::Int4Weights, at_load: scheme == Scheme::Int8Storage };
    builder.push(op, &[codes, scales])
}

/// Gathers the codes of a table's rows, and scales only those.
pub fn look_up(rewriter: &mut Rewriter<'_>, layer: &Layer, scheme: Scheme) -> Result<Value> {
    let indices = rewriter.get(layer.input.value)?;
    let [codes, scales] = constants(rewriter, layer, &Treatment::plain(scheme, None), Form::Own)?;
    let rows = rewriter.push(Op::Gather { axis: 0 }, &[codes, indices])?;
    let rows = rewriter.cast(rows, DType::F32)?;
    let scales = match scheme {
        Scheme::F16Weights => scales,
        _ => rewriter.push(Op::Gather { axis: 0 }, &[scales, indices])?,
    };
    let scales =
        if rewriter.ty(scales).count().is_one() { rewriter.reshape(scales, Vec::new())? } else { scales };
    rewriter.push(Mul, &[rows, scales])
}

/// Gathers a table's rows from the compressed weights of the product that it is tied to, whose columns they are.
pub fn look_up_in(
    rewriter: &mut Rewriter<'_>,
    table: &Layer,
    product: &Layer,
    scheme: Scheme,
) -> Result<Value> {
    let indices = rewriter.get(table.input.value)?;
    let weights = weights(rewriter, product, &Treatment::plain(scheme, None), Form::Own)?;
    let columns = rewriter.push(Op::Gather { axis: 1 }, &[weights, indices])?;
    let order = (1..rewriter.rank(columns)).chain([0]).collect();
    rewriter.transpose(columns, order)
}

/// The codes and the scales.
fn constants(builder: &mut Builder, layer: &Layer, treatment: &Treatment, form: Form) -> Result<[Value; 2]> {
    let (codes, scales) = if treatment.scheme == Scheme::F16Weights {
        halves(layer)?
    } else {
        let rounded = treatment.tuned.clone().unwrap_or_else(|| nearest(layer, treatment.scheme).into());
        match form {
            Form::Own => (layer.tensor(&rounded.codes), layer.tensor(&rounded.scales)),
            Form::Matrix => (layer.matrix_tensor(&rounded.codes), layer.matrix_tensor(&rounded.scales)),
        }
    };
    Ok([builder.constant(codes)?, builder.constant(scales)?])
}

/// The scale is a power of two that keeps the weights clear of both ends of what `f16` holds.
fn halves(layer: &Layer) -> Result<(Tensor, Tensor)> {
    let weights = layer.matrix();
    let peak = weights.fold(1e-30, |peak: f32, weight| peak.max(weight.abs()));
    let scale = f32::from_bits(peak.to_bits() & f32::INFINITY.to_bits()) / 16384.0;
    let bits = layer
        .tensor(&weights.iter().map(|weight| f16::from_f32(weight / scale).to_bits()).collect::<Vec<_>>());
    let codes = Tensor::from_bytes(DType::F16, bits.shape().to_vec(), bits.bytes().clone())?;
    let scales = match layer.kind {
        Kind::Table => Tensor::new(vec![1, 1], vec![scale]),
        _ => layer.tensor(&vec![scale; layer.outputs()]),
    };
    Ok((codes, scales))
}

fn corrected(builder: &mut Builder, bias: Option<Value>, correction: &[f32]) -> Result<Value> {
    if let Some(known) = bias.and_then(|bias| builder.as_constant(bias)) {
        let sums = known.values::<f32>().iter().zip(correction).map(|(bias, more)| bias + more).collect();
        return builder.constant(Tensor::vector::<f32>(sums));
    }
    let correction = builder.constant(Tensor::vector(correction.to_vec()))?;
    bias.map_or(Ok(correction), |bias| builder.push(Add, &[bias, correction]))
}
