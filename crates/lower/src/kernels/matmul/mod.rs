//! Matrix products, single or batched.

mod blockwise;
mod columns;
mod lone_row;
mod streams;

use tensmith_ir::{DType, Dim};

pub use self::blockwise::is_multiplied_in_blocks;
use self::lone_row::LoneRow;
use self::streams::Streamed;
use super::epilogue::{Cursor, Wanted};
use super::gemm::{self, Left, Product, Rows};
use super::panels::Panels;
use crate::planner::Planner;
use crate::step::lengths;
use crate::view::{Base, View, collapse};

impl Planner {
    pub fn matmul(&mut self, a: &View, b: &View, wanted: Wanted<'_>) -> View {
        let panels = self.panels_in(self.precision, b, b.rank() - 2);
        if a.dtype == DType::U8 && matches!(b.address.base, Base::Decoded(_)) {
            return self.multiply_blocks(a, &panels, wanted);
        }
        self.multiply(a, &panels, wanted)
    }

    /// `a` times packed matrices.
    pub fn multiply(&mut self, a: &View, b: &Panels, wanted: Wanted<'_>) -> View {
        let shape = wanted.shape;
        let multiply_adds = Dim::product(shape) * a.columns();
        let a = &self.left_operand(a, b.arithmetic);
        // With a single right-hand matrix, the whole batch is one tall left-hand matrix, unless that repeats too.
        let repeats =
            a.shape[..a.rank() - 1].iter().zip(shape).any(|(from, to)| from.is_one() && !to.is_one());
        let (a, batch) = if b.matrices.count().is_one() && !repeats {
            (self.matrix(a), 0)
        } else {
            let batch = shape.len() - 2;
            (
                self.with_dense_rows(a)
                    .broadcast(&[&shape[..=batch], std::slice::from_ref(&b.depth)].concat()),
                batch,
            )
        };
        let outer = collapse(&[&a, &b.matrices.broadcast(&shape[..batch])], 0..batch);
        let rows = &a.shape[batch];
        let [row_blocks, column_blocks] = gemm::blocks(&self.machine(), rows, b);
        let epilogue = self.epilogue(b.arithmetic.dtype(), wanted);
        // A tile that is known to have one row does as well, unless it must widen its weights first.
        let needs_tiles = rows.differs_from(&Dim::ONE) || (rows.is_one() && b.widening.is_none());
        let lone_row = LoneRow::of(b).filter(|_| !needs_tiles);

        self.step_in_place(if rows.is_one() { "gemv" } else { "gemm" }, epilogue.in_place(), |step| {
            step.multiply_adds(multiply_adds);
            let grid = lengths(&outer);
            let (position, [block, columns]) = step.split(&grid, [&row_blocks, &column_blocks], &b.depth + 8);
            let stride = step.size(&a.strides[batch]);
            let first = step.address_at(&a.address, &outer, 0, &position) + block.start * stride;
            let first_row = step.ravel(&position, &grid) * step.size(rows) + block.start;
            let panel = step.address_at(b.address(), &outer, 1, &position);
            let (f, sink) = (step.f, epilogue.sink(step).moved(first_row, 0));
            let is_lone = match lone_row {
                Some(_) if !rows.is_one() => step.size(rows).eq(1),
                _ => f.boolean(lone_row.is_some()),
            };
            f.branch(is_lone, |is_lone| match &lone_row {
                Some(lone_row) if is_lone => {
                    let streamed =
                        Streamed { right: b, panel, columns, rows: f.index(1), sink: sink.clone() };
                    streamed.emit(step, &Dim::ONE, |streams| lone_row.emit(step, first, streams));
                }
                _ => {
                    let starts = Rows::Strided(Cursor::new(first, stride));
                    let left = Left { rows: starts, count: block.length, total: rows, run: &b.depth };
                    Product::new(step, left, b, panel, sink.clone()).emit(columns, &b.columns);
                }
            });
        });
        epilogue.result
    }
}
