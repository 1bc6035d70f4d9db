//! Attention for a few queries, as when a language model decodes a token. Keys and values are read where they lie.
//!
//! An item has one query of each of the heads that share their keys and values. It goes through those in spans that
//! fit into the first-level cache, so they come from memory once.

use tensmith_ir::{DType, Dim};
use tensmith_kernel::{Binary, Type, Val};

use super::Attention;
use crate::kernels::chunk::Width;
use crate::kernels::epilogue::{Applier, Cursor};
use crate::kernels::rows::Row;
use crate::packing::PANEL_BYTES;
use crate::planner::Planner;
use crate::step::{Blocks, lengths, outline};
use crate::view::{View, collapse};

/// Of a query, a key or a value. Their loops are written out.
pub const MOST_COLUMNS: usize = 256;
const MOST_HEADS: usize = 8;
/// The keys of a span.
const SPAN: usize = 32;
/// The vectors of a result that are summed at once.
const SUMS: usize = 8;

impl Planner {
    pub(super) fn attend_in_place(&mut self, attention: &Attention<'_>) {
        let Attention { views, scores, weights, .. } = attention;
        let batch = views[0].rank() - 2;
        let [depth, width] = [2, 3].map(|view| views[view].columns().as_usize().expect("it was checked"));
        let length = views[2].shape[batch].clone();
        let views: Vec<View> = views
            .iter()
            .map(|view| view.broadcast(&[&views[0].shape[..batch], &view.shape[batch..]].concat()))
            .collect();

        // Heads that share keys and values become the rows, and the queries an outer axis.
        let is_shared = |axis: &usize| {
            !views[0].shape[*axis].is_one() && views[2..4].iter().all(|view| view.strides[*axis].is_zero())
        };
        let group = (0..batch).rev().find(is_shared);
        let heads = group.map_or(Dim::ONE, |axis| views[0].shape[axis].clone());
        let mut grid = views.clone();
        for (number, view) in grid.iter_mut().enumerate() {
            view.shape[batch] = views[0].shape[batch].clone();
            if matches!(number, 2 | 3) {
                view.strides[batch] = Dim::ZERO;
            }
            group.into_iter().for_each(|axis| view.shape[axis] = Dim::ONE);
        }
        let outer = collapse(&grid.iter().collect::<Vec<_>>(), 0..batch + 1);
        let (blocks, cost) = (Blocks::new(&heads, MOST_HEADS, 1), &length * (depth + width));
        let (row_bytes, row_width) = (length.ceil_div(16) * 64, Width::vectors(&self.machine(), &length));

        self.step("attention_in_place", |step| {
            let f = step.f;
            step.multiply_adds(Dim::product(&views[0].shape[..=batch]) * &cost);
            let (position, [block]) = step.split(&lengths(&outer), [&blocks], &cost * 4);
            let start = |view: usize| step.address_at(&views[view].address, &outer, view, &position);
            let cursor = |view: usize| {
                let stride = group.map_or(Dim::ZERO, |axis| views[view].strides[axis].clone());
                Cursor::in_view(step, start(view), &views[view], &stride).moved(block.start, 0)
            };
            let [keys, values] =
                [2, 3].map(|view| Cursor::new(start(view), step.size(&views[view].strides[batch])));
            let scratch = Cursor::new(step.scratch(blocks.longest() * &row_bytes), step.size(&row_bytes));
            let (result, queries, length) = (cursor(0), cursor(1), step.size(&length));
            f.for_range(0, length, SPAN, |first| {
                f.for_each(block.length, |head| {
                    let span = Span {
                        rows: keys.moved(first, 0),
                        count: (length - first).min(SPAN),
                        columns: depth,
                    };
                    let to = scratch.moved(head, first * 4).address;
                    span.score(queries.moved(head, 0).address, to, values.moved(first, 0), width);
                });
            });

            let scores = Applier::new(step, scores, DType::F32, (4..views.len()).map(cursor).collect());
            let weights = Applier::new(step, weights, DType::F32, Vec::new());
            f.for_each(block.length, |head| {
                let address = scratch.moved(head, 0).address;
                Row { length, width: row_width }.softmax_of_padded(address, &scores.moved(head, 0), &weights);
                f.fill(result.moved(head, 0).address, 0, 4 * width);
            });

            f.for_range(0, length, SPAN, |first| {
                f.for_each(block.length, |head| {
                    let span = Span {
                        rows: values.moved(first, 0),
                        count: (length - first).min(SPAN),
                        columns: width,
                    };
                    span.add_weighted(scratch.moved(head, first * 4).address, result.moved(head, 0).address);
                });
            });
        });
    }
}

/// Some keys or values, of which there is at least one.
#[derive(Clone, Copy)]
struct Span<'e> {
    rows: Cursor<'e>,
    count: Val<'e>,
    columns: usize,
}

impl<'e> Span<'e> {
    /// The offset of each vector in a row, and the elements from there on.
    fn vectors(self) -> Vec<(usize, usize)> {
        let lanes = self.count.emitter().machine().lanes;
        (0..self.columns).step_by(lanes).map(|column| (4 * column, self.columns - column)).collect()
    }

    /// Stores each key's product with the query. Meanwhile it prefetches their values, which have `width` columns.
    fn score(self, query: Val<'e>, to: Val<'e>, values: Cursor<'e>, width: usize) {
        outline(to.emitter(), "score_keys", |outline| {
            let f = outline.f;
            let [key, stride, count, query, to] =
                [self.rows.address, self.rows.row_stride, self.count, query, to]
                    .map(|value| outline.take(value));
            let [value, value_stride] = [values.address, values.row_stride].map(|value| outline.take(value));
            let (vectors, key, value) = (self.vectors(), f.var(key), f.var(value));
            f.for_range(0, count * 4, 4, |at| {
                let (key, value) = (key.advance(stride), value.advance(value_stride));
                (0..4 * width).step_by(PANEL_BYTES).for_each(|line| (value + line).prefetch());
                (0..4 * self.columns)
                    .step_by(PANEL_BYTES)
                    .for_each(|line| (key + stride * 8 + line).prefetch());
                let mut sums = Vec::new();
                for (number, &(offset, left)) in vectors.iter().enumerate() {
                    let [a, b] = [query, key].map(|row| row.load_lanes(offset, f.index(left)));
                    match sums.get_mut(number % 2) {
                        Some(sum) => *sum = a.mul_add(b, *sum),
                        None => sums.push(a * b),
                    }
                }
                to.store(at, sums[1..].iter().fold(sums[0], |a, &b| a + b).across(Binary::Add));
            });
        });
    }

    /// Adds each value, times its weight, to the row at `to`.
    fn add_weighted(self, weights: Val<'e>, to: Val<'e>) {
        outline(to.emitter(), "weigh_values", |outline| {
            let f = outline.f;
            let [first, stride, count, weights, to] =
                [self.rows.address, self.rows.row_stride, self.count, weights, to]
                    .map(|value| outline.take(value));
            for vectors in self.vectors().chunks(SUMS) {
                let sums: Vec<_> = vectors.iter().map(|_| f.var(f.constant(Type::VecF32, 0))).collect();
                let value = f.var(first);
                f.for_range(0, count * 4, 4, |at| {
                    let (weight, value) = (weights.load_splat(at), value.advance(stride));
                    for (sum, &(offset, left)) in sums.iter().zip(vectors) {
                        sum.set(weight.mul_add(value.load_lanes(offset, f.index(left)), sum.get()));
                    }
                });
                for (sum, &(offset, left)) in sums.iter().zip(vectors) {
                    to.store_lanes(offset, f.index(left), to.load_lanes(offset, f.index(left)) + sum.get());
                }
            }
        });
    }
}
