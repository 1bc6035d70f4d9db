//! A tile on a machine that multiplies by one lane of a vector. It loads four words of a row at once.
//!
//! If the machine's dot product is of signed bytes, the tile flips the top bits of those words, which takes 128 from
//! every byte. The sums then start from 128 times their columns' totals, which a strip computes once for its tiles.

use tensmith_kernel::{Type, Val};

use super::gemm::{Product, Rows};
use super::tile::{Arithmetic, Shape};
use crate::packing::PANEL_BYTES;

/// The steps along the depth that one load serves.
pub const STEPS: usize = 4;

/// Four bytes of -128.
const TOP_BITS: i32 = 0x8080_8080_u32.cast_signed();

impl<'e> Product<'e> {
    /// A lone row would not repay the totals.
    fn flips(&self) -> bool {
        self.rows.emitter().machine().signed_dot
            && self.form.arithmetic == Arithmetic::Bytes
            && !self.form.is_one_row
    }

    fn flipped(&self, words: Val<'e>) -> Val<'e> {
        if self.flips() { (words.bitcast() ^ TOP_BITS).bitcast() } else { words }
    }

    /// What gives a row's word in every lane, for each of so many steps.
    pub fn elements(&self, row: Val<'e>, steps: usize) -> impl Fn(usize) -> Val<'e> {
        let is_by_lane = row.emitter().machine().lane_operands && steps == STEPS;
        let words = is_by_lane.then(|| self.flipped(row.load(Type::VecF32, 0)));
        move |step| {
            words.map_or_else(|| self.flipped(row.load_splat(4 * step)), |words| words.extract(step).splat())
        }
    }

    /// For one of those elements.
    pub fn multiply_add(&self, element: Val<'e>, weights: Val<'e>, sum: Val<'e>) -> Val<'e> {
        if self.flips() {
            return element.bitcast().dot_signed_bytes(weights.bitcast(), sum);
        }
        self.form.arithmetic.multiply_add(element, weights, sum)
    }

    /// What flipping adds to the sums of each vector of a strip's columns. There are none if nothing is flipped.
    pub fn flip_errors(&self, columns: Val<'e>) -> Vec<Val<'e>> {
        let (f, machine) = (columns.emitter(), columns.emitter().machine());
        if !self.flips() {
            return Vec::new();
        }
        let width = columns.constant().map_or(Shape::of(machine).columns, |columns| columns as usize);
        let sums: Vec<_> =
            (0..width.div_ceil(machine.lanes)).map(|_| f.var(f.constant(Type::VecI32, 0))).collect();
        let runs = match self.a {
            Rows::Strided(_) => f.index(1),
            Rows::Indirect { runs, runs_end, .. } => (runs_end - runs).div_rem(machine.index_bytes).0,
        };
        let end = self.panel + runs * self.run_bytes * (PANEL_BYTES / 4);
        f.for_range(self.panel, end, PANEL_BYTES, |row| {
            for (vector, sum) in sums.iter().enumerate() {
                let weights = row.load(Type::VecI32, vector * machine.vector_bytes());
                sum.set(weights.like(TOP_BITS).dot_signed_bytes(weights, sum.get()));
            }
        });
        sums.iter().map(|sum| sum.get()).collect()
    }
}
