//! Attention whose products are of 16-bit integers, which takes half the multiplications.
//!
//! Each vector along which a product sums (a query, a key, a row of weights, a column of values) is scaled to the
//! Euclidean length [`LENGTH`] and rounded. By the inequality of Cauchy and Schwarz no sum can then overflow. A
//! word pairs an element of the vector's first half with the same one of its second, so that no lanes move.

use tensmith_ir::{DType, Dim, Expr, Formula, Function, Scalar};
use tensmith_kernel::{Binary, Type, Unary, Val, Var, math};

use super::Factors;
use crate::kernels::chunk::{Lanes, Width};
use crate::kernels::epilogue::{Applier, Cursor};
use crate::kernels::formula::ROUNDER;
use crate::kernels::panels::Panels;
use crate::kernels::rows::Row;
use crate::kernels::tile::Arithmetic;
use crate::packing::{PANEL, PANEL_BYTES};
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, lengths, outline};
use crate::view::{View, collapse};

/// Rounding adds at most the root of the number of elements, and there is room for 14,000.
const LENGTH: f64 = 32000.0;
/// Added to a sum of squares. It covers those that underflow, and keeps zeros from a division by 0.
const LEAST_SQUARES: f32 = 1e-30;
/// A head's rows lie too far apart for a processor to prefetch them by itself.
const ROWS_AHEAD: usize = 16;
/// Weights under half a step would all be lost. Up to this many keys that is at most 0.4% of a row, and in longer
/// rows the errors are carried along.
const FEW_KEYS: usize = 256;

/// Whether heads are whole words of whole vectors wide, and `weights` can be applied to a row's factor in place of
/// its elements. That holds if it at most replaces NaN by 0, since a softmax gives NaN for all of a row or for none.
pub fn suits(inputs: &[View], weights: &Formula) -> bool {
    let is_wide =
        |view: &View| view.columns().as_usize().is_some_and(|width| width > 0 && width % (2 * PANEL) == 0);
    let is_operand = |line: usize| weights.lines[line] == Expr::Operand(0);
    let clears_nan = matches!(weights.lines.last(), Some(Expr::Apply(Function::Select, at))
        if matches!(&weights.lines[at[0]], Expr::Apply(Function::Equal, sides) if sides.iter().all(|&side| is_operand(side)))
            && is_operand(at[1])
            && weights.lines[at[2]] == Expr::Constant(Scalar::from(0.0)));
    inputs[1..3].iter().all(is_wide) && (weights.is_identity() || clears_nan)
}

/// What a vector with this sum of squares is multiplied by, and the inverse of that.
fn factor_and_scale(squares: Val<'_>) -> (Val<'_>, Val<'_>) {
    let scale = (squares + f64::from(LEAST_SQUARES)).unary(Unary::Sqrt) * LENGTH.recip();
    (scale.like(1) / scale, scale)
}

fn word<'e>(halves: [Val<'e>; 2], factor: Val<'e>) -> Val<'e> {
    joined(halves.map(|half| half.mul_add(factor, f64::from(ROUNDER))))
}

/// The same, but each half's error is added to the next one in its lane. Zeros stay zeros.
fn word_with_carry<'e>(halves: [Val<'e>; 2], factor: Val<'e>, carries: [Var<'e>; 2]) -> Val<'e> {
    joined([0, 1].map(|half| {
        let exact = halves[half].mul_add(factor, carries[half].get());
        let rounded = exact + f64::from(ROUNDER);
        carries[half].set(exact - (rounded - f64::from(ROUNDER)));
        rounded
    }))
}

/// Each half is an integer plus [`ROUNDER`].
fn joined(halves: [Val<'_>; 2]) -> Val<'_> {
    let [low, high] = halves.map(Val::bitcast);
    ((high << 16) | (low & 0xffff)).bitcast()
}

/// Rounds `count` rows to `words` words each, and writes their scales side by side.
pub fn round_rows<'e>(from: Cursor<'e>, count: Val<'e>, words: Val<'e>, to: Cursor<'e>, scales: Val<'e>) {
    outline(count.emitter(), "round_rows", |outline| {
        let f = outline.f;
        let [from, to] =
            [from, to].map(|rows| Cursor::new(outline.take(rows.address), outline.take(rows.row_stride)));
        let [count, words, scales] = [count, words, scales].map(|value| outline.take(value));
        let half = Row { length: words, width: Width::Whole };
        let halves = |row| [f.index(0), words * 4].map(|offset| from.moved(row, offset).address);
        // Each row waits for a sum, a root and a quotient, so the rows take each stage together.
        f.for_each(count, |row| {
            let (halves, squares) = (halves(row), f.var(f.constant(Type::VecF32, 0)));
            half.for_each(|chunk| {
                halves
                    .iter()
                    .for_each(|&half| (half + chunk.offset + from.row_stride * ROWS_AHEAD).prefetch());
                let [low, high] = halves.map(|half| chunk.load(half));
                squares.set(squares.get() + low.mul_add(low, high * high));
            });
            scales.store(row * 4, squares.get().across(Binary::Add));
        });
        f.for_each(count, |row| {
            let (factor, scale) = factor_and_scale(scales.load(Type::F32, row * 4));
            let (halves, to, factor) = (halves(row), to.moved(row, 0).address, factor.splat());
            scales.store(row * 4, scale);
            half.for_each(|chunk| chunk.store(to, word(halves.map(|half| chunk.load(half)), factor)));
        });
    });
}

/// Turns rows of products into the words of their softmax, in place.
pub struct Softmax<'e> {
    /// Each has room for its last vector.
    pub rows: Cursor<'e>,
    pub count: Val<'e>,
    pub row: Row<'e>,
    pub words: Row<'e>,
    /// Each holds a float for each row. The first gets their scales.
    pub scales: Val<'e>,
    pub spare: Val<'e>,
}

impl<'e> Softmax<'e> {
    pub fn emit(&self, scores: &Applier<'e>, weights: &Applier<'e>) {
        let (f, &Self { rows, count, row, words, scales, spare }) = (self.count.emitter(), self);
        let each_row = |body: &dyn Fn(Val<'e>, Val<'e>)| {
            f.for_each(count, |number| body(number, rows.moved(number, 0).address));
        };
        each_row(&|number, address| {
            spare.store(number * 4, row.largest_of_padded(address, &scores.moved(number, 0)))
        });
        each_row(&|number, address| {
            let largest = spare.load_splat(number * 4);
            let [total, squares] = [(); 2].map(|()| f.var(largest.like(0)));
            row.padded().for_each(|chunk| {
                let power = math::exp_non_positive(chunk.load(address) - largest);
                chunk.store(address, power);
                total.set(total.get() + power);
                squares.set(power.mul_add(power, squares.get()));
            });
            scales.store(number * 4, total.get().across(Binary::Add));
            spare.store(number * 4, squares.get().across(Binary::Add));
        });
        Row { length: count, width: Width::Ragged }.for_each(|chunk| {
            let (factor, scale) = factor_and_scale(chunk.load(spare));
            chunk.store(spare, factor);
            // A total is at least 1, unless there are no keys.
            chunk.store(scales, weights.apply(scale / chunk.load(scales).max(1), chunk.offset, chunk.lanes));
        });
        each_row(&|number, address| {
            let (halves, factor) = ([address, address + words.length * 4], spare.load_splat(number * 4));
            f.branch(row.length.le(FEW_KEYS), |are_few| {
                let carries = [(); 2].map(|()| f.var(factor.like(0)));
                words.for_each(|chunk| {
                    let halves = halves.map(|half| chunk.load(half));
                    chunk.store(
                        address,
                        if are_few { word(halves, factor) } else { word_with_carry(halves, factor, carries) },
                    );
                });
            });
        });
    }
}

impl Planner {
    /// The keys' scales are followed by zeros, up to `padded`.
    pub(super) fn round_keys_and_values(&mut self, keys: &View, values: &View, padded: &Dim) -> Factors {
        let batch = keys.rank() - 2;
        let [keys, values] = [keys, values].map(|view| self.with_dense_rows(&view.unrepeated(batch)));
        let (words, key_scales) = self.round_keys(&keys, padded);
        let keys =
            Panels { arithmetic: Arithmetic::Halves, ..self.panels(&words.swapped(batch, batch + 1), batch) };
        let (values, value_scales) = self.round_values(&values);
        Factors { keys, values, scales: [key_scales, value_scales].map(|view| view.leading(batch)).into() }
    }

    fn round_keys(&mut self, keys: &View, padded: &Dim) -> (View, View) {
        let (batch, words) = (keys.rank() - 2, keys.columns().floor_div(2));
        let (heads, length) = (&keys.shape[..batch], &keys.shape[batch]);
        let rounded = self.buffer(DType::F32, &[heads, &[length.clone(), words.clone()]].concat());
        let scales = self.buffer(DType::F32, &[heads, std::slice::from_ref(padded)].concat());
        let outer = collapse(&[keys, &rounded, &scales], 0..batch);
        let blocks = Blocks::within(length, ITEM_ELEMENTS, keys.columns(), 1);
        self.step("round_keys", |step| {
            let (position, [block]) = step.split(&lengths(&outer), [&blocks], keys.columns() * 16);
            let start = |number, view: &View| step.address_at(&view.address, &outer, number, &position);
            let [from, to] = [(0, keys), (1, &rounded)].map(|(number, view)| {
                Cursor::new(start(number, view), step.size(&view.strides[batch])).moved(block.start, 0)
            });
            let scales = start(2, &scales);
            round_rows(from, block.length, step.size(&words), to, scales + block.start * 4);
            step.f.when(block.start.eq(0), || {
                step.f.fill(scales + step.size(length * 4), 0, step.size((padded - length) * 4))
            });
        });
        (rounded, scales)
    }

    fn round_values(&mut self, values: &View) -> (Panels, View) {
        let (batch, columns) = (values.rank() - 2, values.columns().clone());
        let (heads, length) = (&values.shape[..batch], &values.shape[batch]);
        let (depth, panels) = (length.ceil_div(2), columns.floor_div(PANEL));
        let packed =
            self.buffer(DType::F32, &[heads, &[panels.clone(), depth.clone(), PANEL.into()]].concat());
        let scales = self.buffer(DType::F32, &[heads, std::slice::from_ref(&columns)].concat());
        let (outer, stride) = (collapse(&[values, &packed, &scales], 0..batch), &depth * PANEL_BYTES);
        self.step("round_values", |step| {
            let (f, grid) = (step.f, [lengths(&outer), vec![panels]].concat());
            let (position, []) = step.split(&grid, [], length * (16 * PANEL));
            let start = |number, view: &View| step.address_at(&view.address, &outer, number, &position);
            let (panel, row_bytes) = (position[outer.len()], step.size(&values.strides[batch]));
            let [from, scales] =
                [start(0, values), start(2, &scales)].map(|start| start + panel * PANEL_BYTES);
            let (to, length, depth) =
                (start(1, &packed) + panel * step.size(&stride), step.size(length), step.size(&depth));
            let (zeros, whole) =
                (f.data(&[0; PANEL_BYTES], PANEL_BYTES), Lanes::Vector(f.index(f.machine().lanes)));
            let vectors: Vec<usize> = (0..PANEL_BYTES).step_by(f.machine().vector_bytes()).collect();
            let pairs = |row| {
                let second = (depth + row).lt(length).select(from + row_bytes * (depth + row), zeros);
                let rows = [from + row_bytes * row, second];
                vectors.iter().map(move |&at| rows.map(|row| whole.load(row, at)))
            };
            let squares: Vec<_> = vectors.iter().map(|_| f.var(f.constant(Type::VecF32, 0))).collect();
            f.for_each(depth, |row| {
                // The next item's columns.
                for row in [row, row + depth] {
                    (from + row_bytes * row + PANEL_BYTES).prefetch();
                }
                for (squares, [low, high]) in squares.iter().zip(pairs(row)) {
                    squares.set(squares.get() + low.mul_add(low, high * high));
                }
            });
            let factors: Vec<_> = squares.iter().map(|squares| factor_and_scale(squares.get())).collect();
            vectors.iter().zip(&factors).for_each(|(&at, &(_, scale))| scales.store(at, scale));
            f.for_each(depth, |row| {
                let to = to + row * PANEL_BYTES;
                for ((&at, &(factor, _)), halves) in vectors.iter().zip(&factors).zip(pairs(row)) {
                    to.store(at, word(halves, factor));
                }
            });
        });
        let matrices = packed.leading(batch);
        (Panels { matrices, columns, stride, arithmetic: Arithmetic::Halves, depth, widening: None }, scales)
    }
}
