//! Attention. An item takes a block of one head's queries through both products and the softmax, so that the
//! scores never leave its scratch memory. Keys and values are packed first, unless the queries are too few to repay
//! that.

mod in_place;
mod rounded;

use tensmith_ir::{DType, Dim, Formula};

use super::chunk::Width;
use super::epilogue::{Applier, Cursor, Sink};
use super::gemm::{self, Left, Product, Rows};
use super::panels::Panels;
use super::rows::Row;
use crate::planner::Planner;
use crate::step::{Block, Blocks, ITEM_COST, lengths};
use crate::view::{View, collapse};

/// A block of this many queries keeps its scores in the first-level cache at usual lengths.
const MOST_QUERIES: usize = 36;

/// Up to this many queries read their keys and values in place.
const FEW_QUERIES: usize = 4;

struct Attention<'a> {
    /// The result, the queries, the keys, the values, and the other operands of `scores`. All have dense rows.
    views: Vec<View>,
    scores: &'a Formula,
    weights: &'a Formula,
    is_rounded: bool,
}

/// The right-hand sides of the two products.
struct Factors {
    keys: Panels,
    values: Panels,
    /// If they are rounded: where the scales of each head's keys start, and those of its values' columns.
    scales: Vec<View>,
}

impl Attention<'_> {
    /// The same under a new first axis, whose length is 1 or 0: so it is computed, or not.
    fn only_if(&self, is_chosen: &Dim) -> Self {
        let lifted = |view: &View| View {
            shape: [std::slice::from_ref(is_chosen), &view.shape].concat(),
            strides: [&[view.dtype.size().into()], &view.strides[..]].concat(),
            ..view.clone()
        };
        Self { views: self.views.iter().map(lifted).collect(), ..*self }
    }
}

impl Planner {
    pub fn attention(
        &mut self,
        inputs: &[View],
        [scores, weights]: [&Formula; 2],
        may_round: bool,
        shape: &[Dim],
    ) -> View {
        let batch = shape.len() - 2;
        let (count, length) = (&shape[batch], &inputs[1].shape[batch]);
        let matrix = [&shape[..=batch], std::slice::from_ref(length)].concat();

        // The heads of one query lie side by side, which is the order that the next layer asks for.
        let is_grouped = batch > 2 && inputs[1].shape[batch - 1].is_one();
        let heads = if batch > 1 { batch - 1 - usize::from(is_grouped) } else { batch };
        let (mut stored, mut order) = (shape.to_vec(), Vec::from_iter(0..shape.len()));
        stored[heads..=batch].rotate_right(1);
        order[heads..=batch].rotate_left(1);
        let result = self.buffer(DType::F32, &stored).transposed(&order);

        let mut views =
            vec![result.clone(), self.with_dense_rows(&inputs[0]), inputs[1].clone(), inputs[2].clone()];
        views.extend(inputs[3..].iter().map(|operand| self.vector_operand(operand, &matrix)));
        let is_rounded = may_round && rounded::suits(inputs, weights);
        let attention = Attention { views, scores, weights, is_rounded };

        let suits = |view: &View| {
            let is_narrow = matches!(view.columns().as_usize(), Some(1..=in_place::MOST_COLUMNS));
            is_narrow && view.has_dense_rows() && view.buffer().is_some()
        };
        // With no more keys than queries, there is little to pack whenever the queries are few.
        let is_packed = match count != length && inputs[1..3].iter().all(suits) {
            true => (count - FEW_QUERIES).maximum(0).minimum(1),
            false => Dim::ONE,
        };
        match is_packed.constant() {
            Some(0) => self.attend_in_place(&attention),
            Some(_) => self.attend_packed(&attention),
            None => {
                self.attend_packed(&attention.only_if(&is_packed));
                self.attend_in_place(&attention.only_if(&(Dim::ONE - is_packed)));
            }
        }
        result
    }

    fn attend_packed(&mut self, attention: &Attention<'_>) {
        let Attention { views, scores, weights, is_rounded } = attention;
        let (machine, shape, batch) = (self.machine(), &views[0].shape, views[0].rank() - 2);
        let (count, length) = (&shape[batch], &views[2].shape[batch]);
        // Scores are computed for whole vectors of keys, or whole strips if their number is open.
        let unit = if length.constant().is_some() { machine.lanes } else { gemm::strip_columns(&machine) };
        let padded = length.ceil_div(unit) * unit;
        let Factors { keys, values, scales } = match is_rounded {
            true => self.round_keys_and_values(&views[2], &views[3], &padded),
            false => Factors {
                keys: self.panels(&views[2].swapped(batch, batch + 1), batch),
                values: self.panels(&views[3], batch),
                scales: Vec::new(),
            },
        };
        let work = views[1].columns() + &values.columns;
        let multiply_adds = Dim::product(&shape[..=batch]) * length * &work;
        let per_head = [&keys.matrices, &values.matrices].into_iter().chain(&scales);
        let per_head: Vec<View> = per_head.map(|view| view.broadcast(&shape[..batch])).collect();
        let views: Vec<&View> = views[..2].iter().chain(&per_head).chain(&views[4..]).collect();
        let outer = collapse(&views, 0..batch);
        let cost = length * (work + 32);
        let blocks = Blocks::new(
            count,
            Dim::from(ITEM_COST).floor_div(&cost).minimum(MOST_QUERIES),
            gemm::tile_rows(&machine),
        );
        let row_bytes = (length.ceil_div(32) * 2 + 1) * 64;

        self.step("attention", |step| {
            let f = step.f;
            step.multiply_adds(multiply_adds);
            let (position, [block]) = step.split(&lengths(&outer), [&blocks], &cost);
            let start = |view: usize| step.address_at(&views[view].address, &outer, view, &position);
            let cursor = |view: usize| {
                Cursor::in_view(step, start(view), views[view], &views[view].strides[batch])
                    .moved(block.start, 0)
            };
            let multiply = |rows, right: &Panels, panel, sink, columns: &Dim| {
                let left =
                    Left { rows: Rows::Strided(rows), count: block.length, total: count, run: &right.depth };
                let all = Block { start: f.index(0), length: step.size(columns) };
                Product::new(step, left, right, panel, sink).emit(all, columns);
            };
            let rows = |bytes: &Dim| Cursor::new(step.scratch(blocks.longest() * bytes), step.size(bytes));
            let scores = || {
                Applier::new(
                    step,
                    scores,
                    DType::F32,
                    (2 + per_head.len()..views.len()).map(cursor).collect(),
                )
            };
            let weights = Applier::new(step, weights, DType::F32, Vec::new());
            let (scratch, width) = (rows(&row_bytes), Width::vectors(&machine, length));

            if *is_rounded {
                let (queries, scales) = (rows(&(&keys.depth * 4)), step.scratch(blocks.longest() * 4));
                rounded::round_rows(cursor(1), block.length, step.size(&keys.depth), queries, scales);
                multiply(queries, &keys, start(2), Sink::scaling(scratch, scales, start(4)), &padded);
                let softmax = rounded::Softmax {
                    rows: scratch,
                    count: block.length,
                    row: Row { length: step.size(length), width },
                    words: Row {
                        length: step.size(&values.depth),
                        width: Width::vectors(&machine, &values.depth),
                    },
                    scales,
                    spare: step.scratch(blocks.longest() * 4),
                };
                softmax.emit(&scores(), &weights);
                multiply(
                    scratch,
                    &values,
                    start(3),
                    Sink::scaling(cursor(0), scales, start(5)),
                    &values.columns,
                );
            } else {
                multiply(cursor(1), &keys, start(2), Sink::plain(scratch), &padded);
                let (scores, row) = (scores(), Row { length: step.size(length), width });
                f.for_each(block.length, |query| {
                    let address = scratch.moved(query, 0).address;
                    row.softmax_of_padded(address, &scores.moved(query, 0), &weights);
                });
                multiply(scratch, &values, start(3), Sink::plain(cursor(0)), &values.columns);
            }
        });
    }
}
