//! Softmax and the normalizations, which pass over each row a few times while it is in cache.

use tensmith_ir::DType;
use tensmith_kernel::{Binary, Type, Unary, Val, math};

use super::chunk::{Chunk, Lanes, Width};
use super::epilogue::Applier;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, StepBuilder};
use crate::view::View;

/// Beside the work on so many elements, one stall does not count.
const LONG_ROW: i64 = 512;

/// A row of `f32`.
#[derive(Clone, Copy)]
pub struct Row<'e> {
    pub length: Val<'e>,
    pub width: Width,
}

impl<'e> Row<'e> {
    pub fn for_each(self, body: impl Fn(Chunk<'e>)) {
        self.width.for_each(self.length.emitter(), self.length, body);
    }

    /// Combines the vectors that `value` gives for the chunks, by `Add` or `Max`, into a scalar.
    fn fold(self, op: Binary, value: impl Fn(Chunk<'e>) -> Val<'e>) -> Val<'e> {
        let f = self.length.emitter();
        let neutral = if op == Binary::Max { f64::NEG_INFINITY } else { 0.0 };
        let total = f.var(f.constant(Type::VecF32, neutral));
        self.for_each(|chunk| total.set(total.get().binary(op, chunk.lanes.or_else(value(chunk), neutral))));
        total.get().across(op)
    }

    /// The sum of a cheap function of the chunks.
    fn sum(self, value: impl Fn(Chunk<'e>) -> Val<'e>) -> Val<'e> {
        let zeros = self.length.emitter().constant(Type::VecF32, 0);
        self.width.fold(self.length, zeros, |a, b| a + b, value).across(Binary::Add)
    }

    /// `1 / sqrt(mean(value²) + epsilon)`, in every lane.
    fn inverse_root(self, epsilon: f32, value: impl Fn(Chunk<'e>) -> Val<'e>) -> Val<'e> {
        let squares = self.sum(|chunk| {
            let value = value(chunk);
            value * value
        });
        let root = (squares / self.length.to(Type::F32) + f64::from(epsilon)).unary(Unary::Sqrt);
        (root.like(1) / root).splat()
    }

    /// Replaces the row by `scores(row)`, and gives the largest. It may skip a NaN. The row has room for its last vector,
    /// which is filled up with -∞, so that later passes need no masks: a masked store delays the load that follows it.
    pub fn largest_of_padded(self, address: Val<'e>, scores: &Applier<'e>) -> Val<'e> {
        let lanes = address.emitter().machine().lanes;
        self.fold(Binary::Max, |Chunk { offset, lanes: used }| {
            let score = scores.apply(used.load(address, offset), offset, used);
            let is_whole = matches!(used, Lanes::Vector(count) if count.constant() == Some(lanes as i64));
            if !(is_whole && scores.is_identity()) {
                address.store(offset, used.or_else(score, f64::NEG_INFINITY));
            }
            score
        })
    }

    /// The row up to the end of its last vector.
    pub fn padded(self) -> Self {
        let lanes = self.length.emitter().machine().lanes as i64;
        let length =
            if self.width == Width::Whole { self.length } else { (self.length + (lanes - 1)) & -lanes };
        Self { length, width: Width::Whole }
    }

    /// Replaces a row that has room for its last vector by `weights(softmax(scores(row)))`.
    pub fn softmax_of_padded(self, address: Val<'e>, scores: &Applier<'e>, weights: &Applier<'e>) {
        let largest = self.largest_of_padded(address, scores);
        self.padded().softmax(address, address, largest, weights);
    }

    /// Writes `weights(softmax(row))`. The two addresses may be the same. A NaN reaches every element through the sum.
    fn softmax(self, from: Val<'e>, to: Val<'e>, largest: Val<'e>, weights: &Applier<'e>) {
        let largest = largest.splat();
        let total = self.fold(Binary::Add, |chunk| {
            let power = math::exp_non_positive(chunk.load(from) - largest);
            chunk.store(to, power);
            power
        });
        let scale = (total.like(1) / total).splat();
        self.for_each(|chunk| {
            chunk.store(to, weights.apply(chunk.load(to) * scale, chunk.offset, chunk.lanes))
        });
    }
}

impl Planner {
    /// A step that emits `body` for each row of a view and of a result like it, with their addresses.
    fn for_each_row(
        &mut self,
        name: &'static str,
        view: &View,
        body: impl for<'e> FnOnce(&StepBuilder<'e>, Row<'e>, Val<'e>, Val<'e>),
    ) -> View {
        let matrix = self.matrix(view);
        let result = self.buffer(DType::F32, &matrix.shape);
        let (length, width) = (view.columns(), Width::vectors(&self.machine(), view.columns()));
        let blocks = Blocks::within(&(&matrix.shape[0] * length.minimum(1)), ITEM_ELEMENTS, length, 1);
        // A masked store delays any load that its whole vector would overlap, as that of the next row does.
        let may_share =
            width == Width::Whole || !self.machine().masked_memory || length.range().min > LONG_ROW;
        self.step_in_place(name, may_share.then_some((&result, std::slice::from_ref(&matrix))), |step| {
            let (_, [block]) = step.split(&[], [&blocks], length * 32);
            step.f.for_range(block.start, block.start + block.length, 1, |row| {
                let [from, to] = [&matrix, &result]
                    .map(|view| step.address(&view.address) + row * step.size(&view.strides[0]));
                body(step, Row { length: step.size(length), width }, from, to);
            });
        });
        self.reshape(&result, &view.shape)
    }

    pub fn softmax(&mut self, view: &View, axis: usize) -> View {
        let last = view.rank() - 1;
        let result = self.for_each_row("softmax", &view.swapped(axis, last), |_, row, from, to| {
            row.softmax(from, to, row.fold(Binary::Max, |chunk| chunk.load(from)), &Applier::identity());
        });
        result.swapped(axis, last)
    }

    pub fn rms_norm(&mut self, inputs: &[View], epsilon: f32) -> View {
        let scale = self.dense(&inputs[1]).address;
        self.for_each_row("rms_norm", &inputs[0], |step, row, from, to| {
            let (factor, scale) = (row.inverse_root(epsilon, |chunk| chunk.load(from)), step.address(&scale));
            row.for_each(|chunk| chunk.store(to, chunk.load(from) * factor * chunk.load(scale)));
        })
    }

    pub fn layer_norm(&mut self, inputs: &[View], epsilon: f32) -> View {
        let [scale, bias] = [1, 2].map(|operand| self.dense(&inputs[operand]).address);
        self.for_each_row("layer_norm", &inputs[0], |step, row, from, to| {
            let count = row.length.to(Type::F32);
            let mean = (row.sum(|chunk| chunk.load(from)) / count).splat();
            let factor = row.inverse_root(epsilon, |chunk| chunk.load(from) - mean);
            let (scale, bias) = (step.address(&scale), step.address(&bias));
            row.for_each(|chunk| {
                chunk.store(
                    to,
                    ((chunk.load(from) - mean) * factor).mul_add(chunk.load(scale), chunk.load(bias)),
                );
            });
        })
    }
}
