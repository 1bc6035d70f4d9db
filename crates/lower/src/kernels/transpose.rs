//! Copies that read along one axis and write along another. A square of vectors is turned in registers.

use tensmith_ir::Dim;
use tensmith_kernel::{Type, Val};

use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, lengths};
use crate::view::{Axis, View, collapse};

/// Both axes must be able to hold the widest vector.
const SIDE: usize = 16;
/// The lines that an item reads side by side.
const COLUMNS: usize = 64;

/// A copy's axes. It reads along `rows`, and writes along `columns`.
pub struct Transposition {
    outer: Vec<Axis>,
    rows: Axis,
    columns: Axis,
}

impl Transposition {
    /// The views have one shape.
    pub fn of(from: &View, to: &View) -> Option<Self> {
        let is_along = |axis: &Axis, view: usize| {
            axis.strides[view] == Dim::from(4) && axis.length.range().max >= SIDE as i64
        };
        let mut outer = collapse(&[from, to], 0..to.rank());
        let columns =
            outer.pop_if(|last| is_along(last, 1) && !is_along(last, 0) && !last.strides[0].is_zero())?;
        let rows = outer.remove(outer.iter().position(|axis| is_along(axis, 0))?);
        (from.dtype.size() == 4 && to.dtype.size() == 4).then_some(Self { outer, rows, columns })
    }
}

/// Exchanges the rows and columns of a square. Each round moves one bit of a lane's number to the vector's.
fn turn(mut vectors: Vec<Val<'_>>) -> Vec<Val<'_>> {
    for _ in 0..vectors.len().ilog2() {
        let (first, second) = vectors.split_at(vectors.len() / 2);
        vectors = first.iter().zip(second).flat_map(|(&a, &b)| a.interleave(b)).collect();
    }
    vectors
}

impl Planner {
    pub fn transpose(
        &mut self,
        Transposition { outer, rows, columns }: Transposition,
        from: &View,
        to: &View,
    ) {
        let column_blocks = Blocks::new(&columns.length, COLUMNS, SIDE);
        let row_blocks = Blocks::within(&rows.length, ITEM_ELEMENTS, &column_blocks.longest(), SIDE);
        self.step("transpose", |step| {
            let (f, lanes) = (step.f, step.f.machine().lanes);
            let (position, [down, across]) = step.split(&lengths(&outer), [&row_blocks, &column_blocks], 8);
            let (from_stride, to_stride) = (step.size(&columns.strides[0]), step.size(&rows.strides[1]));
            let [from, to] =
                [(from, 0), (to, 1)].map(|(view, at)| step.address_at(&view.address, &outer, at, &position));
            let source = |row, column| from + (down.start + row) * 4 + (across.start + column) * from_stride;
            let target = |row, column| to + (down.start + row) * to_stride + (across.start + column) * 4;
            let square = |row, column| {
                let (from, to) = (f.var(source(row, column)), f.var(target(row, column)));
                let vectors = (0..lanes).map(|_| from.advance(from_stride).load(Type::VecF32, 0)).collect();
                turn(vectors).into_iter().for_each(|vector| to.advance(to_stride).store(0, vector));
            };
            f.branch(down.length.min(across.length).lt(lanes), |is_narrow| {
                let side = if is_narrow { 1 } else { lanes };
                f.for_range(0, down.length, side, |row| {
                    f.for_range(0, across.length, side, |column| match is_narrow {
                        true => target(row, column).store(0, source(row, column).load(Type::I32, 0)),
                        // The last square in either direction overlaps the one before it.
                        false => square(row.min(down.length - lanes), column.min(across.length - lanes)),
                    });
                });
            });
        });
    }
}
