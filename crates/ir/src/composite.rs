//! The definitions of the composite ops. They are the ops' meaning: the interpreter runs them, and a composite
//! that no kernel takes whole is replaced by its definition.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::Function::{Add, Div, Erf, Exp, Max, Min, Mul, Round, ShiftRight, Sqrt, Sub, Tanh};
use crate::{Builder, DType, Dim, Error, Expr, Formula, Op, Reduction, Result, Value};

impl Op {
    pub fn is_composite(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Map { .. }
                | Fused { .. }
                | Narrow
                | Gelu { .. }
                | HardSwish
                | Quantize
                | Dequantize
                | Decode { .. }
                | RoundBlocks
                | RmsNorm { .. }
                | Softmax { .. }
                | LayerNorm { .. }
                | Attention { .. }
                | ResamplePixels { .. }
        )
    }
}

impl Builder {
    /// Builds the definition of a composite, which may use simpler ones. The operands must suit the op.
    pub fn expand(&mut self, op: &Op, inputs: &[Value]) -> Result<Value> {
        let x = inputs[0];
        match op {
            Op::Map { formula } => {
                // The result has the shape of all the operands together, also of those that the formula ignores.
                let result = self.formula(formula, inputs)?;
                let rank = inputs.iter().map(|&input| self.rank(input)).max().unwrap_or(0);
                let length = |axis: usize| {
                    let mut lengths = inputs.iter().filter_map(|&input| self.shape(input).get(axis));
                    lengths.find(|length| !length.is_one()).cloned().unwrap_or(Dim::ONE)
                };
                self.broadcast(result, (0..rank).map(length).collect())
            }
            Op::Fused { producer, arity, epilogue } => {
                let produced = self.push((**producer).clone(), &inputs[..*arity])?;
                self.map(epilogue, produced, &inputs[*arity..])
            }
            Op::Narrow => self.cast(x, DType::F16),
            Op::Gelu { approximate } => self.gelu(x, *approximate),
            Op::HardSwish => {
                let scaled = self.apply_scalar(Mul, x, 1.0 / 6.0)?;
                let shifted = self.apply_scalar(Add, scaled, 0.5)?;
                let positive = self.apply_scalar(Max, shifted, 0.0)?;
                let gate = self.apply_scalar(Min, positive, 1.0)?;
                self.push(Mul, &[x, gate])
            }
            Op::Quantize => {
                let steps = self.push(Div, &[x, inputs[1]])?;
                let rounded = self.push(Round, &[steps])?;
                let zero_point = self.cast(inputs[2], DType::F32)?;
                let shifted = self.push(Add, &[rounded, zero_point])?;
                self.cast(shifted, self.dtype(inputs[2]))
            }
            Op::Dequantize => {
                let operands = [self.cast(x, DType::F32)?, self.cast(inputs[2], DType::F32)?];
                let steps = self.push(Sub, &operands)?;
                self.push(Mul, &[steps, inputs[1]])
            }
            Op::Decode { .. } => self.decode(x, inputs[1], inputs.get(2).copied()),
            Op::RoundBlocks => self.round_blocks(x),
            Op::RmsNorm { epsilon } => {
                let squares = self.push(Mul, &[x, x])?;
                let mean = self.reduce(Reduction::Mean, squares, vec![self.rank(x) - 1])?;
                let padded = self.apply_scalar(Add, mean, epsilon.0.into())?;
                let root = self.push(Sqrt, &[padded])?;
                let normalized = self.push(Div, &[x, root])?;
                self.push(Mul, &[normalized, inputs[1]])
            }
            Op::Softmax { axis } => {
                let largest = self.reduce(Reduction::Max, x, vec![*axis])?;
                let shifted = self.push(Sub, &[x, largest])?;
                let powers = self.push(Exp, &[shifted])?;
                let total = self.reduce(Reduction::Sum, powers, vec![*axis])?;
                self.push(Div, &[powers, total])
            }
            Op::LayerNorm { epsilon } => {
                let axes = vec![self.rank(x) - 1];
                let mean = self.reduce(Reduction::Mean, x, axes.clone())?;
                let centered = self.push(Sub, &[x, mean])?;
                let squares = self.push(Mul, &[centered, centered])?;
                let variance = self.reduce(Reduction::Mean, squares, axes)?;
                let padded = self.apply_scalar(Add, variance, epsilon.0.into())?;
                let deviation = self.push(Sqrt, &[padded])?;
                let normalized = self.push(Div, &[centered, deviation])?;
                let scaled = self.push(Mul, &[normalized, inputs[1]])?;
                self.push(Add, &[scaled, inputs[2]])
            }
            Op::Attention { scores, weights, .. } => {
                let keys = self.transpose_matrices(inputs[1])?;
                let products = self.push(Op::MatMul, &[x, keys])?;
                let scores = self.map(scores, products, &inputs[3..])?;
                let shares = self.push(Op::Softmax { axis: self.rank(x) - 1 }, &[scores])?;
                let weights = self.map(weights, shares, &[])?;
                self.push(Op::MatMul, &[weights, inputs[2]])
            }
            Op::ResamplePixels { axis } => self.resample_pixels(x, inputs[1], inputs[2], *axis),
            _ => Err(Error::internal(format!("{} is not a composite", op.name()))),
        }
    }

    fn gelu(&mut self, x: Value, approximate: bool) -> Result<Value> {
        let odd = if approximate {
            let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let square = self.push(Mul, &[x, x])?;
            let cubic = self.apply_scalar(Mul, square, 0.044715 * slope)?;
            let factor = self.apply_scalar(Add, cubic, slope)?;
            let argument = self.push(Mul, &[x, factor])?;
            self.push(Tanh, &[argument])?
        } else {
            let argument = self.apply_scalar(Mul, x, FRAC_1_SQRT_2)?;
            self.push(Erf, &[argument])?
        };
        let half = self.apply_scalar(Mul, odd, 0.5)?;
        let gate = self.apply_scalar(Add, half, 0.5)?;
        self.push(Mul, &[x, gate])
    }

    fn round_blocks(&mut self, x: Value) -> Result<Value> {
        let (shape, last) = (self.shape(x).to_vec(), self.rank(x) - 1);
        let split = [shape[last].floor_div(Op::ROUNDED_BLOCK), Op::ROUNDED_BLOCK.into()];
        let blocks = self.reshape(x, [&shape[..last], &split].concat())?;
        let magnitudes = self.push(crate::Function::Abs, &[blocks])?;
        let peaks = self.reduce(Reduction::Max, magnitudes, vec![last + 1])?;
        let peaks = self.apply_scalar(Max, peaks, Op::LEAST_PEAK)?;
        let steps = self.apply_scalar(Mul, peaks, 1.0 / 127.0)?;
        let counts = self.push(Div, &[blocks, steps])?;
        let codes = self.push(Round, &[counts])?;
        let rounded = self.push(Mul, &[codes, steps])?;
        self.reshape(rounded, shape)
    }

    fn resample_pixels(
        &mut self,
        pixels: Value,
        starts: Value,
        weights: Value,
        axis: usize,
    ) -> Result<Value> {
        let (taps, rank) = (self.length(weights, 1), self.rank(pixels) + 1);
        let last = self.dim(self.length(pixels, axis) - &taps)?;
        let starts = self.push(Min, &[starts, last])?;
        let starts = self.apply_scalar(Max, starts, 0.0)?;
        let places = [self.align(starts, 0, 2)?, self.iota(&taps)?];
        let indices = self.push(Add, &places)?;
        let neighbours = self.gather(pixels, indices, axis)?;
        let factors = [self.cast(neighbours, DType::I32)?, self.align(weights, axis, rank)?];
        let products = self.push(Mul, &factors)?;
        let sums = self.reduce(Reduction::Sum, products, vec![axis + 1])?;
        let sums = self.remove_axes(sums, &[axis + 1])?;
        let raised = self.apply_scalar(Add, sums, f64::from(1 << (Op::WEIGHT_BITS - 1)))?;
        let levels = self.apply_scalar(ShiftRight, raised, Op::WEIGHT_BITS as f64)?;
        let levels = self.apply_scalar(Max, levels, 0.0)?;
        let levels = self.apply_scalar(Min, levels, 255.0)?;
        self.cast(levels, DType::U8)
    }

    fn decode(&mut self, codes: Value, scales: Value, zero_points: Option<Value>) -> Result<Value> {
        // An axis that has blocks is split in two, so that the scales repeat along the second.
        let shape = self.shape(codes).to_vec();
        let (mut split, mut repeated) = (Vec::new(), Vec::new());
        for (length, blocks) in shape.iter().zip(self.shape(scales)) {
            if blocks.is_one() || blocks == length {
                split.push(length.clone());
                repeated.push(blocks.clone());
            } else {
                split.extend([blocks.clone(), length.floor_div(blocks)]);
                repeated.extend([blocks.clone(), Dim::ONE]);
            }
        }
        let (codes, scales) = (self.reshape(codes, split)?, self.reshape(scales, repeated.clone())?);
        let mut numbers = self.cast(codes, DType::F32)?;
        if let Some(zero_points) = zero_points {
            let zero_points = self.reshape(zero_points, repeated)?;
            numbers = self.push(Sub, &[numbers, zero_points])?;
        }
        let weights = self.push(Mul, &[numbers, scales])?;
        self.reshape(weights, shape)
    }

    fn map(&mut self, formula: &Formula, first: Value, others: &[Value]) -> Result<Value> {
        if formula.is_identity() {
            return Ok(first);
        }
        self.push(Op::Map { formula: formula.clone() }, &[&[first], others].concat())
    }

    fn formula(&mut self, formula: &Formula, operands: &[Value]) -> Result<Value> {
        let mut lines: Vec<Value> = Vec::new();
        for line in &formula.lines {
            lines.push(match line {
                Expr::Operand(position) => operands[*position],
                Expr::Constant(scalar) => self.constant(*scalar)?,
                Expr::Apply(function, at) => {
                    self.push(*function, &at.iter().map(|&at| lines[at]).collect::<Vec<_>>())?
                }
                Expr::Cast(at, to) => self.cast(lines[*at], *to)?,
            });
        }
        lines.pop().ok_or_else(|| Error::internal("a formula is empty"))
    }
}
