//! The rules of the composites.

use super::{Results, Site, cast, common_shape, infer, one};
use crate::{Condition, DType, Dim, Error, Float, Formula, Op, Result, Type, ensure};

/// The result of a formula that must leave the shape of its first operand as it is.
fn transforms(formula: &Formula, subject: &Type, others: &[&Type]) -> Result<Type> {
    let operands = [&[subject], others].concat();
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
    let result = Type::new(formula.result(&dtypes)?, common_shape(&operands)?);
    ensure!(result.shape == subject.shape, "a formula changes {subject} into {result}");
    Ok(result)
}

/// Checks a formula that must leave the element type as it is, too.
fn preserves(formula: &Formula, subject: &Type, others: &[&Type]) -> Result<()> {
    let result = transforms(formula, subject, others)?;
    ensure!(result == *subject, "a formula changes {subject} into {result}");
    Ok(())
}

pub fn map(site: &mut Site<'_>, formula: &Formula) -> Results {
    let dtypes: Vec<DType> = site.operands.iter().map(|operand| operand.dtype).collect();
    one(formula.result(&dtypes)?, common_shape(site.operands)?)
}

pub fn fused(site: &mut Site<'_>, producer: &Op, arity: &usize, epilogue: &Formula) -> Results {
    let fusible = matches!(producer, Op::MatMul | Op::Conv { .. } | Op::Pool { .. });
    ensure!(
        fusible && *arity <= site.operands.len(),
        "{} of {arity} operands has no epilogue",
        producer.name()
    );
    let (own, extra) = site.operands.split_at(*arity);
    let (results, checks) = infer(producer, own, site.define)?;
    site.checks.extend(checks);
    Ok(vec![transforms(epilogue, &results[0], extra)?])
}

pub fn narrow(site: &mut Site<'_>) -> Results {
    ensure!(site.first().dtype == DType::F32, "it needs float32, not {}", site.first());
    cast(site, &DType::F16)
}

pub fn activation(site: &mut Site<'_>) -> Results {
    one(site.float(1)?, site.first().shape.clone())
}

pub fn gelu(site: &mut Site<'_>, _approximate: &bool) -> Results {
    activation(site)
}

pub fn quantize(site: &mut Site<'_>) -> Results {
    let (x, scale, zero_point) = (site.first(), site.operands[1], site.operands[2]);
    let narrow = zero_point.dtype.is_integer() && zero_point.dtype.size() <= 2;
    ensure!(
        x.dtype == DType::F32 && scale.dtype == DType::F32 && narrow,
        "cannot quantize {x} with the scale {scale} and the zero point {zero_point}"
    );
    one(zero_point.dtype, common_shape(site.operands)?)
}

pub fn dequantize(site: &mut Site<'_>) -> Results {
    let (codes, scale, zero_point) = (site.first(), site.operands[1], site.operands[2]);
    let narrow = codes.dtype.is_integer() && codes.dtype.size() <= 4;
    ensure!(
        narrow && scale.dtype == DType::F32 && zero_point.dtype == codes.dtype,
        "cannot dequantize {codes} with the scale {scale} and the zero point {zero_point}"
    );
    one(DType::F32, common_shape(site.operands)?)
}

pub fn decode(site: &mut Site<'_>, four_bits: &bool, _at_load: &bool) -> Results {
    let (codes, scales) = (site.first(), site.operands[1]);
    let typed = codes.dtype == DType::I8 || (codes.dtype == DType::F16 && !four_bits);
    let divides = codes.static_shape().zip(scales.static_shape()).is_some_and(|(lengths, blocks)| {
        lengths.len() == blocks.len()
            && lengths.iter().zip(&blocks).all(|(length, &blocks)| length.is_multiple_of(blocks))
    });
    ensure!(typed && scales.dtype == DType::F32 && divides, "cannot decode {codes} with the scales {scales}");
    ensure!(site.operands[2..].iter().all(|&each| each == scales), "the zero points must be {scales} too");
    one(DType::F32, codes.shape.clone())
}

pub fn round_blocks(site: &mut Site<'_>) -> Results {
    let (data, block) = (site.first(), Op::ROUNDED_BLOCK);
    let fits = data.shape.last().and_then(Dim::as_usize).is_some_and(|length| length.is_multiple_of(block));
    ensure!(fits && data.dtype == DType::F32, "the rows of {data} are not blocks of {block} floats");
    activation(site)
}

pub fn softmax(site: &mut Site<'_>, axis: &usize) -> Results {
    site.first_with_axis(*axis)?;
    activation(site)
}

pub fn layer_norm(site: &mut Site<'_>, _epsilon: &Float) -> Results {
    let data = site.first_with_axis(0)?;
    for operand in &site.operands[1..] {
        ensure!(operand.shape == data.shape[data.rank() - 1..], "{operand} does not suit the rows of {data}");
    }
    one(site.float(3)?, data.shape.clone())
}

pub fn attention(site: &mut Site<'_>, scores: &Formula, weights: &Formula, _rounded: &bool) -> Results {
    let (q, k, v, dtype) = (site.first(), site.operands[1], site.operands[2], site.float(3)?);
    let mismatch = || Error::invalid(format!("{q}, {k} and {v} are not queries, keys and values"));
    let ([batch @ .., queries, depth], [k_batch @ .., keys, k_depth], [v_batch @ .., values, width]) =
        (&q.shape[..], &k.shape[..], &v.shape[..])
    else {
        return Err(mismatch());
    };
    let fits = |other: &[Dim]| {
        other.len() == batch.len() && other.iter().zip(batch).all(|(a, b)| a == b || a.is_one())
    };
    if depth != k_depth || keys != values || !fits(k_batch) || !fits(v_batch) {
        return Err(mismatch());
    }
    let matrix = Type::new(dtype, [batch, &[queries.clone(), keys.clone()]].concat());
    preserves(scores, &matrix, &site.operands[3..])?;
    preserves(weights, &matrix, &[])?;
    one(dtype, [batch, &[queries.clone(), width.clone()]].concat())
}

pub fn resample_pixels(site: &mut Site<'_>, axis: &usize) -> Results {
    let (pixels, starts, weights) = (site.first(), site.operands[1], site.operands[2]);
    ensure!(
        pixels.dtype == DType::U8 && *axis < pixels.rank().saturating_sub(1),
        "{pixels} are not bytes with channels after axis {axis}"
    );
    ensure!(
        weights.dtype == DType::I32
            && weights.rank() == 2
            && *starts == Type::new(DType::I64, weights.shape[..1].to_vec()),
        "{starts} and {weights} are not starts and weights"
    );
    let (mut shape, taps) = (pixels.shape.clone(), &weights.shape[1]);
    let length = std::mem::replace(&mut shape[*axis], starts.shape[0].clone());
    let fits = Condition::AtMost(taps.clone(), length.clone());
    site.check(fits, "a filter of {} pixels does not fit into {}", [taps, &length]);
    one(DType::U8, shape)
}
