//! Softmax and the normalizations, which pass over each row a few times while it is in cache.

use tensmith_ir::DType;
use tensmith_kernel::{Binary, Type, Unary, Val, math};

use super::chunk::{Chunk, Width};
use super::epilogue::Applier;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, StepBuilder};
use crate::view::View;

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

    /// The largest of `scores(row)`, which are written to `to` unless they are the row itself. It may skip a NaN.
    pub fn largest(self, from: Val<'e>, to: Val<'e>, scores: &Applier<'e>) -> Val<'e> {
        self.fold(Binary::Max, |chunk| {
            let score = scores.apply(chunk.load(from), chunk.offset, chunk.lanes);
            if !scores.is_identity() {
                chunk.store(to, score);
            }
            score
        })
    }

    /// Writes `weights(softmax(scores(row)))`. The two addresses may be the same. A NaN reaches every element
    /// through the sum.
    pub fn softmax(self, from: Val<'e>, to: Val<'e>, scores: &Applier<'e>, weights: &Applier<'e>) {
        let largest = self.largest(from, to, scores);
        let (from, largest) = (if scores.is_identity() { from } else { to }, largest.splat());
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
        self.step_in_place(name, Some((&result, std::slice::from_ref(&matrix))), |step| {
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
            row.softmax(from, to, &Applier::identity(), &Applier::identity());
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
