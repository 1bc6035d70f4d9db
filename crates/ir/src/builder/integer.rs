//! Exact products of bytes with zero points, in terms of the one product of `u8` by `i8`.

use super::Builder;
use crate::Function::{Add, Mul, Sub};
use crate::{DType, Dim, Op, Result, Scalar, Value, Window, ensure};

/// A tensor of `u8` or `i8` that stands for `codes - zero_point`.
#[derive(Clone, Copy)]
pub struct Centered {
    pub codes: Value,
    pub zero_point: Value,
}

impl Builder {
    /// Bytes as the other type of byte, moved by 128 so that their differences stay. Those of `to` are unchanged.
    pub fn recode(&mut self, bytes: Value, to: DType) -> Result<Value> {
        if self.dtype(bytes) == to {
            return Ok(bytes);
        }
        let (cast, half) = (self.cast(bytes, to)?, self.constant(Scalar::from_bits(to, 128))?);
        self.push(Add, &[cast, half])
    }

    /// The wrapping `i32` result of `op`, a `MatMul` or a `Conv`.
    ///
    /// The activations have one zero point, or for `MatMul` one for each row. The weights have one, or one for
    /// each output. Terms that depend only on constants are left for folding.
    pub fn integer_product(&mut self, op: &Op, activations: Centered, weights: Centered) -> Result<Value> {
        let (mut activations, weights) =
            (self.typed(activations, DType::U8)?, self.typed(weights, DType::I8)?);
        if self.is_zero(activations.zero_point) {
            return self.product(op, activations.codes, weights, None);
        }
        let op = &self.pad_explicitly(op, &mut activations)?;
        let totals = self.totals(op, weights)?;
        let zero_point = self.cast(activations.zero_point, DType::I32)?;
        let surplus = self.push(Mul, &[totals, zero_point])?;
        if self.rank(zero_point) > 0 || (*op == Op::MatMul && self.rank(totals) > 2) {
            let sums = self.product(op, activations.codes, weights, None)?;
            return self.push(Sub, &[sums, surplus]);
        }
        let (zero, outputs) = (self.scalar_like(surplus, 0.0)?, self.ty(surplus).count());
        let bias = self.push(Sub, &[zero, surplus])?;
        let bias = self.reshape(bias, vec![outputs])?;
        self.product(op, activations.codes, weights, Some(bias))
    }

    /// The same numbers in codes of `dtype`, with a scalar as the zero point if one will do.
    fn typed(&mut self, Centered { codes, mut zero_point }: Centered, dtype: DType) -> Result<Centered> {
        ensure!(
            matches!(self.dtype(codes), DType::U8 | DType::I8) && self.dtype(codes) == self.dtype(zero_point),
            "{} and its zero point {} must both be uint8 or both int8",
            self.ty(codes),
            self.ty(zero_point)
        );
        if let Some(element) = self.as_constant(zero_point).and_then(|tensor| tensor.uniform()) {
            zero_point = self.constant(element)?;
        } else if self.ty(zero_point).count().is_one() {
            zero_point = self.reshape(zero_point, Vec::new())?;
        }
        Ok(Centered { codes: self.recode(codes, dtype)?, zero_point: self.recode(zero_point, dtype)? })
    }

    fn is_zero(&self, value: Value) -> bool {
        self.as_constant(value).is_some_and(|tensor| tensor.iter().all(|element| element.bits() == 0))
    }

    fn ones(&mut self, dtype: DType, shape: Vec<Dim>) -> Result<Value> {
        let one = self.constant(Scalar::from_i64(dtype, 1))?;
        self.broadcast(one, shape)
    }

    /// Pads a convolution's image with its zero point, and returns the op that remains to be done.
    fn pad_explicitly(&mut self, op: &Op, image: &mut Centered) -> Result<Op> {
        let mut op = op.clone();
        if !matches!(op, Op::Conv { .. }) {
            return Ok(op);
        }
        ensure!(self.rank(image.zero_point) == 0, "an image must have a single zero point");
        let (before, after) = op.take_padding(self.rank(image.codes));
        if let Some(value) = self.as_constant(image.zero_point).map(|tensor| tensor.get(0)) {
            image.codes = self.push(Op::Pad { before, after, value }, &[image.codes])?;
        } else if !before.iter().chain(&after).all(Dim::is_zero) {
            // Both steps wrap, so the second undoes the first.
            let lowered = self.push(Sub, &[image.codes, image.zero_point])?;
            let value = Scalar::from_bits(DType::U8, 0);
            let padded = self.push(Op::Pad { before, after, value }, &[lowered])?;
            image.codes = self.push(Add, &[padded, image.zero_point])?;
        }
        Ok(op)
    }

    /// The sum of each output's weights, which is their product with ones.
    fn totals(&mut self, op: &Op, weights: Centered) -> Result<Value> {
        let (mut op, filters) = (op.clone(), self.shape(weights.codes));
        let rank = filters.len();
        let shape = if let Op::Conv { windows, groups, layout } = &mut op {
            let mut shape = vec![Dim::ONE; rank];
            shape[layout.channel_axis(rank)] = &filters[1] * *groups;
            for (axis, window) in layout.spatial_axes(rank).zip(windows) {
                (shape[axis], *window) = (window.size.into(), Window::new(window.size, 1, 0));
            }
            shape
        } else {
            vec![Dim::ONE, filters[rank - 2].clone()]
        };
        let ones = self.ones(DType::U8, shape)?;
        self.product(&op, ones, weights, None)
    }

    /// The product of activations that have no zero point.
    fn product(&mut self, op: &Op, codes: Value, weights: Centered, bias: Option<Value>) -> Result<Value> {
        let operands: Vec<Value> = [codes, weights.codes].into_iter().chain(bias).collect();
        if self.is_zero(weights.zero_point) {
            return self.push(op.clone(), &operands);
        }
        let mut zero_point = self.cast(weights.zero_point, DType::I32)?;
        let mut shape = self.shape(weights.codes).to_vec();
        if let Op::Conv { groups, layout, .. } = op {
            let mut channels = vec![Dim::ONE; shape.len()];
            channels[layout.channel_axis(shape.len())] = self.ty(zero_point).count();
            zero_point = self.reshape(zero_point, channels)?;
            if *groups == 1 {
                shape[0] = Dim::ONE;
            }
        } else {
            shape = vec![shape[shape.len() - 2].clone(), Dim::ONE];
        }
        let ones = self.ones(DType::I8, shape)?;
        let totals = self.push(op.clone(), &[codes, ones])?;
        let surplus = self.push(Mul, &[totals, zero_point])?;
        let sums = self.push(op.clone(), &operands)?;
        self.push(Sub, &[sums, surplus])
    }
}
