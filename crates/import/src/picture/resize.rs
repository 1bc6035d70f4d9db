//! Resizing that gives Pillow's bytes.
//!
//! That takes the same weights, which are computed in `f64` in the same order and rounded to fixed point, and the same
//! order of the two passes, since each rounds and clips. Only the pixels that the input takes are made.

use std::f64::consts::PI;

use tensmith_ir::DType::{F64, I32, I64};
use tensmith_ir::Function::{Abs, Add, Cos, Sin};
use tensmith_ir::{Builder, DType, Dim, Formula, Op, Reduction, Result, Span, Value};

use super::Filter;
use super::placement::Placement;
use crate::compose::cubic_weight;
use crate::term::{Term, of};

/// The weight that leaves a pixel as it is.
const ONE: f64 = (1 << Op::WEIGHT_BITS) as f64;

impl Filter {
    /// In pixels, where the picture does not shrink.
    fn width(self) -> usize {
        match self {
            Self::Nearest | Self::Box => 1,
            Self::Bilinear | Self::Hamming => 2,
            Self::Bicubic => 4,
            Self::Lanczos => 6,
        }
    }

    /// At an offset from the filter's middle, before the weights are made to sum to 1.
    fn weight(self, b: &mut Builder, offset: Value) -> Result<Term> {
        let distance = of(offset).apply(Abs).build(b)?;
        let sinc = |x: Term| of(&x).equals(0.0).select(1.0, (of(&x) * PI).apply(Sin) / (x * PI));
        let within = |weight: Term| of(distance).below(self.width() as f64 / 2.0).select(weight, 0.0);
        Ok(match self {
            Self::Nearest | Self::Box => (of(offset).above(-0.5) & !of(offset).above(0.5)).cast(F64),
            Self::Bilinear => within(of(1.0) - distance),
            Self::Hamming => {
                let window = (of(distance) * PI).apply(Cos) * f64::from(0.46_f32) + f64::from(0.54_f32);
                within(sinc(of(distance)) * window)
            }
            Self::Bicubic => cubic_weight(distance, -0.5),
            Self::Lanczos => within(sinc(of(distance)) * sinc(of(distance) / 3.0)),
        })
    }
}

/// The operands of a `ResamplePixels`, for the part of an axis that the kept pixels are made of.
struct Pass {
    part: Span,
    starts: Value,
    weights: Value,
}

impl Pass {
    fn new(b: &mut Builder, filter: Filter, placement: &Placement) -> Result<Self> {
        let Placement { from, to, skipped, kept, .. } = placement;
        let step = (of(from).cast(F64) / to).build(b)?;
        let (starts, weights) = match filter {
            Filter::Nearest => nearest(b, step, placement)?,
            _ => filtered(b, filter, step, placement)?,
        };
        if kept == to {
            return Ok(Self { part: Span::new(0, from), starts, weights });
        }
        let taps = b.length(weights, 1);
        let first = ((skipped * from).floor_div(to) - &taps).maximum(0);
        let end = (((skipped + kept) * from).floor_div(to) + taps + 1).minimum(from);
        Ok(Self { starts: (of(starts) - &first).build(b)?, weights, part: Span::new(&first, end - &first) })
    }
}

/// Pillow adds up the steps, and how those sums round decides between two pixels that are equally near.
fn nearest(
    b: &mut Builder,
    step: Value,
    Placement { skipped, kept, .. }: &Placement,
) -> Result<(Value, Value)> {
    let steps = of(b.iota(&(skipped + kept))?).equals(0.0).select(of(step) * 0.5, step).build(b)?;
    let centres = b.push(Op::Scan { axis: 0, combine: Formula::of(Add) }, &[steps])?;
    let centres = b.slice_axis(centres, 0, Span::new(skipped, kept))?;
    Ok((b.cast(centres, I64)?, b.filled(I32, ONE, vec![kept.clone(), Dim::ONE])?))
}

fn filtered(b: &mut Builder, filter: Filter, step: Value, placement: &Placement) -> Result<(Value, Value)> {
    let Placement { from, to, skipped, kept, .. } = placement;
    // Against aliasing, the filter widens by as much as the picture shrinks.
    let taps = (from * filter.width()).ceil_div(to).maximum(filter.width()).minimum(from);
    let widening = of(step).max(1.0).build(b)?;
    let radius = (of(widening) * (filter.width() as f64 / 2.0)).build(b)?;
    let positions = b.iota(kept).and_then(|positions| b.align(positions, 0, 2))?;
    let centres = (((of(positions) + skipped).cast(F64) + 0.5) * step).build(b)?;
    let firsts = (of(centres) - radius + 0.5).cast(I64).max(0.0).build(b)?;
    let ends = (of(centres) + radius + 0.5).cast(I64).build(b)?;
    let starts = of(firsts).min(from - &taps).build(b)?;

    let pixels = (of(starts) + b.iota(&taps)?).build(b)?;
    let offsets = ((of(pixels).cast(F64) - centres + 0.5) * (of(1.0) / widening)).build(b)?;
    let is_inside = !of(pixels).below(firsts) & of(pixels).below(ends);
    let weights = is_inside.select(filter.weight(b, offsets)?, 0.0).build(b)?;
    let totals = b.reduce(Reduction::Sum, weights, vec![1])?;
    let shares = (of(weights) / of(totals).equals(0.0).select(1.0, totals) * ONE).build(b)?;
    let weights = of(shares).below(0.0).select(of(shares) - 0.5, of(shares) + 0.5).cast(I32).build(b)?;
    Ok((b.remove_axes(starts, &[1])?, weights))
}

/// Scales and crops `u8[pictures, height, width, channels]`, and lets `finish` make a view of the result.
pub fn resize(
    b: &mut Builder,
    mut pixels: Value,
    filter: Filter,
    [down, across]: &[Placement; 2],
    finish: impl Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if down.from == down.to && across.from == across.to {
        return finish(b, pixels);
    }
    let passes = [(1, Pass::new(b, filter, down)?), (2, Pass::new(b, filter, across)?)];
    for (axis, pass) in &passes {
        pixels = b.slice_axis(pixels, *axis, pass.part.clone())?;
    }
    // Pillow begins with the rows, unless it takes more than twice as much from the height as from the width.
    let is_tall = ((&across.from - &across.to) * 2).maximum(0).less_than(&down.from - &down.to);
    let is_tall = b.push(Op::Dims { dtype: DType::Bool, shape: Vec::new(), values: vec![is_tall] }, &[])?;
    let results = b.branch(is_tall, |b, is_tall| {
        let mut order = if is_tall { [0, 1] } else { [1, 0] }.into_iter().map(|at| &passes[at]);
        let resized = order.try_fold(pixels, |pixels, (axis, Pass { starts, weights, .. })| {
            b.push(Op::ResamplePixels { axis: *axis }, &[pixels, *starts, *weights])
        })?;
        Ok(vec![finish(b, resized)?])
    })?;
    Ok(results[0])
}
