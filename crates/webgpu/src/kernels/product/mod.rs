//! Matrix products, convolutions and attention. All are tiles over two operands, which they read four steps of the
//! depth at a time through functions that hide their layouts:
//!
//! | Function | Gives |
//! | --- | --- |
//! | `row_of(matrix, row)`, `columns_of(matrix, column)` | Where a row begins, and where four columns do |
//! | `left(row, k)` | Four floats, or four bytes in a word |
//! | `right(columns, k)` | A matrix whose vectors are four rows, or a word of four bytes for each column |
//!
//! Past the end of the depth both give zeros.

mod left;
mod right;
mod tiles;

use tensmith_ir::{DType, Dim, Formula};
use tensmith_lower::shared::{Conv, Tail, View};

use self::tiles::Product;
use crate::access::with_bias;
use crate::planner::Planner;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// Any codes are converted as they are loaded.
    Float,
    /// Exact sums of `u8` times `i8`.
    Bytes,
}

impl Planner<'_> {
    pub fn matmul(&mut self, inputs: &[View], tail: &Tail, arithmetic: Arithmetic, result: &View) {
        let (a, b, rank) = (&inputs[0], &inputs[1], result.rank());
        // With a single right-hand matrix, the whole batch is one tall left-hand matrix.
        let batch = if b.rank() == 2 { 0 } else { rank - 2 };
        let a = a.broadcast(&[&result.shape[..rank - 1], std::slice::from_ref(a.columns())].concat());
        let rows = Dim::product(&result.shape[batch..rank - 1]);
        let product = Product {
            kernel: "matmul",
            right: b,
            batch: &result.shape[..batch],
            steps: [&rows * b.columns(), b.columns().clone()],
            rows,
            arithmetic,
            dtype: a.dtype,
            tail: with_bias(tail, inputs.get(2), rank),
            result,
        };
        self.multiply(&product, |shader| shader.left_matrix(&a, batch, arithmetic));
    }

    pub fn conv(&mut self, conv: &Conv<'_>, arithmetic: Arithmetic, result: &View) {
        if conv.is_depthwise() {
            return self.depthwise(conv, result);
        }
        let filters = self.filters(conv.weights, conv.groups);
        let product = Product {
            kernel: "conv",
            right: &filters,
            batch: &[conv.groups.into()],
            rows: Dim::product(&conv.wanted.shape[..result.rank() - 1]),
            steps: [filters.columns().clone(), result.columns().clone()],
            arithmetic,
            dtype: conv.image.dtype,
            tail: with_bias(conv.wanted.tail, conv.wanted.bias, result.rank()),
            result,
        };
        self.multiply(&product, |shader| match conv.is_pointwise() {
            true => shader.left_matrix(conv.image, 0, arithmetic),
            false => shader.left_windows(conv, arithmetic),
        });
    }

    /// A matrix for each group, whose depth is the window's positions and then the input channels.
    pub(super) fn filters(&mut self, weights: &View, groups: usize) -> View {
        let shape = [&[groups.into(), weights.shape[0].floor_div(groups)], &weights.shape[1..]].concat();
        let order: Vec<usize> = [0].into_iter().chain(3..shape.len()).chain([2, 1]).collect();
        self.reshape(weights, &shape).transposed(&order)
    }

    /// The scale and the mask are the first product's epilogue, and `weights` is the softmax's.
    pub fn attention(&mut self, inputs: &[View], scores: &Formula, weights: &Formula, result: &View) {
        let (queries, keys, last) = (&inputs[0], &inputs[1], result.rank() - 1);
        let matrix = self.buffer(DType::F32, &[&queries.shape[..last], &keys.shape[last - 1..last]].concat());
        let tail = Tail { formula: scores.clone(), operands: inputs[3..].to_vec() };
        self.matmul(&[queries.clone(), keys.swapped(last - 1, last)], &tail, Arithmetic::Float, &matrix);
        let shares = self.softmax(&matrix, last, weights);
        self.matmul(&[shares, inputs[2].clone()], &Tail::default(), Arithmetic::Float, result);
    }
}
