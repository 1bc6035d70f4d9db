//! Four-bit weights times activations that are rounded to bytes, each block of 32 with a scale of its own.
//!
//! The sum within a block is an exact integer on every machine. The weights are unpacked in registers, for a
//! small tile of rows and columns at a time. Stored codes are 8 too large, which the sum of the block's
//! activations makes up for.

use tensmith_ir::{DType, Dim, Graph, Op, Uses, Value};
use tensmith_kernel::{Access, Binary, Sign, Type, Val};
use tensmith_target::Machine;

use super::streams::{Streamed, Streams};
use crate::kernels::epilogue::Wanted;
use crate::kernels::panels::Panels;
use crate::kernels::widen::{Codes, Decoded};
use crate::packing::{Encoding, PANEL, PANEL_BYTES};
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_COST, ITEM_ELEMENTS, outline};
use crate::view::View;

const BLOCK: usize = Op::ROUNDED_BLOCK;
/// The rows of words that hold a block's weights.
const WORDS: usize = BLOCK / 8;
/// Of an item. Their sums stay in the first-level cache.
const MOST_ROWS: usize = 32;
/// Adding this rounds to an integer, which is then the sum's lowest bits.
const WHOLE: f64 = 12_582_912.0;

/// Whether nothing reads the result of a `RoundBlocks` but products that this kernel can do.
pub fn is_multiplied_in_blocks(graph: &Graph, uses: &Uses, value: Value) -> bool {
    let suits = |weights: Decoded| {
        !weights.at_load
            && matches!(weights.encoding, Encoding::Scaled { bits: 4, block, .. } if block.is_multiple_of(BLOCK))
    };
    !uses.is_yielded(value)
        && uses.readers(value).iter().map(|&reader| &graph[reader]).all(|reader| {
            *reader.op.unfused() == Op::MatMul
                && !reader.inputs[1..].contains(&value)
                && Decoded::of(graph, uses, reader.inputs[1]).is_some_and(suits)
        })
}

/// How a machine multiplies small integers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Bytes,
    /// A half sums 16 products of at most 15 × 128, so it holds them.
    Pairs,
    Halves,
}

impl Method {
    /// An engine's dot product of four bytes would tie the package to a probe that many engines fail.
    fn of(machine: &Machine) -> Self {
        match (machine.byte_dot && !machine.is_virtual(), machine.has_pair_dot()) {
            (true, _) => Self::Bytes,
            (false, true) => Self::Pairs,
            (false, false) => Self::Halves,
        }
    }

    /// How an activation's code is stored, and the bytes of that.
    fn code(self) -> (Access, usize) {
        if self == Self::Halves { (Access::Half(Sign::Signed), 2) } else { (Access::Byte(Sign::Signed), 1) }
    }

    /// A block of activations is its codes, and then two `f32`: their scale, and -8 times their scaled sum.
    fn scale_offset(self) -> usize {
        BLOCK * self.code().1
    }

    fn record_bytes(self) -> usize {
        self.scale_offset() + 8
    }

    /// The words of activations that go with one of weights.
    fn parts(self) -> usize {
        2 * self.code().1
    }

    /// The unpacked bytes that go with a word of activations: all four, or two as halves.
    fn widened(self, bytes: Val<'_>, part: usize) -> Val<'_> {
        if self == Self::Halves { bytes.widen_pair(part == 1, Sign::Unsigned) } else { bytes }
    }

    fn multiply_add<'e>(self, weights: Val<'e>, codes: Val<'e>, sum: Val<'e>) -> Val<'e> {
        match self {
            // The weights have four bits.
            Self::Bytes if sum.emitter().machine().signed_dot => weights.dot_signed_bytes(codes, sum),
            Self::Bytes => weights.dot_bytes(codes, sum),
            Self::Pairs if sum.constant() == Some(0) => weights.dot_pairs(codes),
            Self::Pairs => sum.add_halves(weights.dot_pairs(codes)),
            Self::Halves => sum + weights.dot_halves(codes),
        }
    }

    fn total(self, sum: Val<'_>) -> Val<'_> {
        if self == Self::Pairs { sum.dot_halves(sum.like(0x0001_0001)) } else { sum }
    }

    /// The rows of a tile that has two vectors. Halves take too many registers for more than one.
    fn tile_rows(self) -> usize {
        if self == Self::Halves { 1 } else { 4 }
    }

    /// Writes the record for the block of `f32` at `from`. A NaN or an infinity there makes its sum NaN.
    fn round<'e>(self, from: Val<'e>, record: Val<'e>) {
        let (f, (access, bytes)) = (from.emitter(), self.code());
        let positions = (0..BLOCK).step_by(f.machine().lanes);
        let vectors: Vec<_> = positions.clone().map(|at| from.load(Type::VecF32, 4 * at)).collect();
        let least = f.constant(Type::VecF32, Op::LEAST_PEAK);
        let peaks = vectors.iter().fold(least, |peaks, vector| peaks.max(vector.abs()));
        let scale = peaks.across(Binary::Max) * (1.0 / 127.0);
        let mut sums = least.like(0);
        for (at, vector) in positions.zip(vectors) {
            let shifted = vector / scale.splat() + WHOLE;
            record.store_as(access, at * bytes, shifted.bitcast());
            sums = sums + (shifted - WHOLE);
        }
        record.store(self.scale_offset(), scale);
        record.store(self.scale_offset() + 4, sums.across(Binary::Add) * -8.0 * scale);
    }
}

/// One block of a panel, and the records and the sums of the rows that it is multiplied with.
#[derive(Clone, Copy)]
struct Block<'e> {
    method: Method,
    codes: Codes,
    /// The lower four bits of every byte.
    mask: Val<'e>,
    header: Val<'e>,
    words: Val<'e>,
    records: Val<'e>,
    sums: Val<'e>,
}

impl<'e> Block<'e> {
    fn emit(self, rows: Val<'e>) {
        let (f, method) = (rows.emitter(), self.method);
        let (lanes, tall) = (f.machine().lanes, method.tile_rows());
        let from = |row: Val<'e>| Self {
            records: self.records + row * method.record_bytes(),
            sums: self.sums + row * PANEL_BYTES,
            ..self
        };
        let whole = if tall > 1 { rows & -(tall as i64) } else { f.index(0) };
        f.for_range(0, whole, tall, |row| {
            f.for_range(0, PANEL, 2 * lanes, |column| from(row).tile(tall, column, (PANEL / lanes).min(2)));
        });
        f.for_range(whole, rows, 1, |row| from(row).tile(1, f.index(0), PANEL / lanes));
    }

    fn tile(self, rows: usize, column: Val<'e>, vectors: usize) {
        let (f, method) = (column.emitter(), self.method);
        let (machine, zero) = (f.machine(), f.constant(Type::VecI32, 0));
        let totals: Vec<Vec<_>> = (0..rows).map(|_| (0..vectors).map(|_| f.var(zero)).collect()).collect();
        let word = |number: Val<'e>| {
            let (words, records) = (
                self.words + column * 4 + number * PANEL_BYTES,
                self.records + number * (4 * method.parts()),
            );
            let stored: Vec<_> =
                (0..vectors).map(|at| words.load(Type::VecI32, at * machine.vector_bytes())).collect();
            let (each, mut bytes) = (method.code().1, Vec::new());
            for part in 0..method.parts() {
                if part % each == 0 {
                    let shifted =
                        |words: &Val<'e>| words.binary(Binary::ShiftRightUnsigned, 4 * (part / each));
                    bytes = stored.iter().map(|words| shifted(words) & self.mask).collect();
                }
                let weights: Vec<_> = bytes.iter().map(|&bytes| method.widened(bytes, part % each)).collect();
                for (row, totals) in totals.iter().enumerate() {
                    let codes = records.load_splat(row * method.record_bytes() + 4 * part).bitcast();
                    for (total, &weights) in totals.iter().zip(&weights) {
                        total.set(method.multiply_add(weights, codes, total.get()));
                    }
                }
            }
        };
        // The older engines that need halves would do all the loads of unrolled code first, and spill.
        if method == Method::Halves {
            f.for_each(WORDS, word);
        } else {
            (0..WORDS).for_each(|number| word(f.index(number)));
        }

        let scaling =
            |vector: usize| self.codes.scaling(self.header, column + vector * machine.lanes, Type::VecI32);
        let scalings: Vec<_> = (0..vectors).map(scaling).collect();
        for (row, totals) in totals.iter().enumerate() {
            let numbers = row * method.record_bytes() + method.scale_offset();
            let [scale, excess] = [0, 4].map(|at| self.records.load_splat(numbers + at));
            for (vector, (total, scaling)) in totals.iter().zip(&scalings).enumerate() {
                let excess = scaling.zero_point.map_or(excess, |zero| zero.mul_add(0.125, 1.0) * excess);
                let product = method.total(total.get()).to(Type::VecF32).mul_add(scale, excess);
                let (sums, at) =
                    (self.sums + column * 4, row * PANEL_BYTES + vector * machine.vector_bytes());
                let scale = scaling.scale.expect("four-bit codes have scales");
                sums.store(at, product.mul_add(scale, sums.load(Type::VecF32, at)));
            }
        }
    }
}

impl Planner {
    /// Gives the records of `[blocks][rows]`, as bytes. Only [`Self::multiply_blocks`] can read them.
    pub fn round_blocks(&mut self, view: &View) -> View {
        let (matrix, method) = (self.matrix(view), Method::of(&self.machine()));
        let (rows, blocks) = (&matrix.shape[0], view.columns().floor_div(BLOCK));
        let records = self.buffer(DType::U8, &[blocks.clone(), rows.clone(), method.record_bytes().into()]);
        let row_blocks = Blocks::within(rows, ITEM_ELEMENTS, view.columns(), 1);
        self.step("round_blocks", |step| {
            let (_, [block]) = step.split(&[], [&row_blocks], view.columns() * 16);
            let (from, row_stride) = (step.address(&matrix.address), step.size(&matrix.strides[0]));
            let (to, block_stride) = (step.address(&records.address), step.size(&records.strides[0]));
            step.f.for_range(block.start, block.start + block.length, 1, |row| {
                let (from, to) = (from + row * row_stride, step.f.var(to + row * method.record_bytes()));
                step.f.for_range(0, step.size(view.columns() * 4), 4 * BLOCK, |at| {
                    method.round(from + at, to.advance(block_stride));
                });
            });
        });
        records
    }

    pub(super) fn multiply_blocks(&mut self, records: &View, right: &Panels, wanted: Wanted<'_>) -> View {
        let (method, total) = (Method::of(&self.machine()), &records.shape[1]);
        let widening = right.widening.as_ref().expect("the weights have four bits");
        let parts = widening.block.as_usize().expect("constants have fixed shapes") / BLOCK;
        let row_blocks = Blocks::new(total, MOST_ROWS, 1);
        let column_blocks =
            Blocks::within(&right.columns, 2 * ITEM_COST, &(row_blocks.longest() * &right.depth), 4 * PANEL);
        let epilogue = self.epilogue(DType::F32, wanted);

        self.step_in_place("gemm_blocks", epilogue.in_place(), |step| {
            let f = step.f;
            step.multiply_adds(Dim::product(wanted.shape) * &right.depth);
            let (_, [block, columns]) =
                step.split(&[], [&row_blocks, &column_blocks], right.depth.floor_div(2) + 8);
            let first = step.address(&records.address) + block.start * method.record_bytes();
            let left = [first, step.size(&records.strides[0]), step.size(&widening.blocks)];
            let kernel = |streams| multiply(method, widening.codes, parts, streams, left);
            let (panel, sink) = (step.address(right.address()), epilogue.sink(step).moved(block.start, 0));
            let streamed = Streamed { right, panel, columns, rows: block.length, sink };
            streamed.emit(step, &row_blocks.longest(), |streams| {
                let mut lone = streams;
                lone.rows = f.index(1);
                let is_lone = if total.is_one() { f.boolean(true) } else { block.length.eq(1) };
                f.if_else(is_lone, || kernel(lone), || kernel(streams));
            });
        });
        epilogue.result
    }
}

/// `left` is the first record, the bytes from one block's records to the next's, and the number of the weights'
/// blocks. Each of those spans `parts` blocks of activations.
fn multiply<'e>(method: Method, codes: Codes, parts: usize, streams: Streams<'e>, left: [Val<'e>; 3]) {
    outline(streams.rows.emitter(), "gemm_blocks", |outline| {
        let (f, streams) = (outline.f, streams.taken(outline));
        let [records, stride, blocks] = left.map(|value| outline.take(value));
        let (records, place, bytes) = (f.var(records), f.var(streams.first), WORDS * PANEL_BYTES);
        // An engine keeps a loaded value in a register, but would load a constant again for each use.
        let mask = f.data(&[0x0f; 4], 4).load_splat(0).bitcast();
        streams.clear();
        f.for_each(blocks, |_| {
            let header = place.advance(codes.header_bytes());
            f.for_each(parts, |_| {
                let (records, words) = (records.advance(stride), place.advance(bytes));
                streams.for_each(words, bytes + codes.header_bytes(), |distance, sums| {
                    let (header, words) = (header + distance, words + distance);
                    Block { method, codes, mask, header, words, records, sums }.emit(streams.rows);
                });
            });
        });
    });
}
