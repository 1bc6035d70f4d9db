//! The core of every matrix product and convolution: rows of a matrix times packed panels.
//!
//! A *strip* is a column of tiles. It is a function of its own, which takes all sizes at run time and is shared
//! between layers. While it works on one strip's weights it prefetches the next one's.

use tensmith_ir::Dim;
use tensmith_kernel::{Type, Val};
use tensmith_target::Machine;

use super::by_lane;
use super::epilogue::{Cursor, Sink};
use super::panels::Panels;
use super::tile::{Arithmetic, Shape, Tile};
use super::widen::Widener;
use crate::packing::{PANEL, PANEL_BYTES};
use crate::step::{Block, Blocks, ITEM_COST, Outline, StepBuilder, outline};

/// The bytes of the left-hand matrix that an item reads again for every panel: about half of a second-level cache.
const ROW_BLOCK_BYTES: usize = 256 << 10;
/// Bounds on the rows of an item. With fewer, the weights are read too often; with more, its part of the result
/// leaves the cache between strips.
const FEWEST_ROWS: usize = 24;
const MOST_ROWS: usize = 144;
/// The bytes and the most rows for a dot product of bytes, whose processors have larger caches.
const BYTE_BLOCK: (usize, usize) = (384 << 10, 256);

/// Row counts are best multiples of this.
pub fn tile_rows(machine: &Machine) -> usize {
    Shape::of(machine).rows
}

pub fn strip_columns(machine: &Machine) -> usize {
    Shape::of(machine).columns
}

/// The same for one product. A lone row is bound by memory, which is faster for several panels read side by side.
fn width(machine: &Machine, rows: &Dim, right: &Panels) -> usize {
    let is_streamed = rows.is_one() && right.columns.constant().is_some() && right.widening.is_none();
    if is_streamed { (8 * machine.lanes).min(4 * PANEL) } else { strip_columns(machine) }
}

/// How the rows and the columns of a product are shared among work items.
pub fn blocks(machine: &Machine, rows: &Dim, right: &Panels) -> [Blocks; 2] {
    let (width, Panels { columns, depth, .. }) = (width(machine, rows, right), right);
    let (bytes, most) =
        if right.arithmetic == Arithmetic::Bytes { BYTE_BLOCK } else { (ROW_BLOCK_BYTES, MOST_ROWS) };
    let limit = Dim::from(bytes / 4).floor_div(depth).maximum(FEWEST_ROWS).minimum(most);
    let rows = Blocks::new(rows, limit, tile_rows(machine));
    let columns = Blocks::within(columns, ITEM_COST, &(rows.longest() * depth), width);
    [rows, columns]
}

/// Where the rows of the left-hand matrix are.
#[derive(Clone, Copy)]
pub enum Rows<'e> {
    Strided(Cursor<'e>),
    /// Their addresses are in a table. Each row consists of several runs, whose offsets from its address are in
    /// a second table. This is how a convolution reads an image in place.
    Indirect {
        table: Val<'e>,
        runs: Val<'e>,
        runs_end: Val<'e>,
    },
}

/// The left-hand side of an item's product.
pub struct Left<'a, 'e> {
    pub rows: Rows<'e>,
    /// The item's rows, and those of the whole product.
    pub count: Val<'e>,
    pub total: &'a Dim,
    /// The words in a row, or in each of its runs.
    pub run: &'a Dim,
}

/// What is known of a product when it is compiled.
#[derive(Clone, Copy)]
pub struct Form {
    pub arithmetic: Arithmetic,
    /// The steps of the innermost loop that are written out.
    pub unroll: usize,
    /// Whether a loop of single steps must follow.
    pub has_rest: bool,
    pub may_be_empty: bool,
    pub is_one_row: bool,
    /// The columns of a strip.
    width: usize,
    /// Of each panel, in each turn of the innermost loop.
    pub prefetched_lines: usize,
    /// Whether a tile takes long enough to fetch what its formula reads meanwhile.
    pub prefetches_operands: bool,
}

#[derive(Clone)]
pub struct Product<'e> {
    pub form: Form,
    pub a: Rows<'e>,
    pub rows: Val<'e>,
    /// Bytes in a row, or in each of its runs.
    pub run_bytes: Val<'e>,
    /// The panel of the first column, and the bytes from it to the next.
    pub panel: Val<'e>,
    pub panel_stride: Val<'e>,
    /// What widens the panels, where to, and the bytes that each then has.
    widening: Option<(Widener<'e>, Val<'e>, Val<'e>)>,
    /// At the first row and column.
    pub sink: Sink<'e>,
}

impl<'e> Product<'e> {
    /// `panel` is the first one of the right-hand matrix.
    pub fn new(
        step: &StepBuilder<'e>,
        left: Left<'_, 'e>,
        right: &Panels,
        panel: Val<'e>,
        sink: Sink<'e>,
    ) -> Self {
        let (machine, is_one_row) = (step.f.machine(), left.total.is_one());
        // An engine unrolls loops itself, and spills if they are unrolled for it.
        let divides =
            |&factor: &usize| !machine.is_virtual() && left.run.floor_div(factor) * factor == *left.run;
        let has_rest = machine.lane_operands
            && !divides(&by_lane::STEPS)
            && left.run.range().max > by_lane::STEPS as i64;
        let unroll = if has_rest { by_lane::STEPS } else { [4, 3, 2].into_iter().find(divides).unwrap_or(1) };
        let tiles = left.total.as_usize().map_or(usize::MAX, |rows| rows.div_ceil(tile_rows(machine)).max(1));
        let prefetches = right.are_constant() && !machine.is_virtual() && !is_one_row;
        let form = Form {
            arithmetic: right.arithmetic,
            unroll,
            has_rest,
            may_be_empty: left.run.range().min <= 0,
            is_one_row,
            width: width(machine, left.total, right),
            prefetched_lines: if prefetches { unroll.div_ceil(tiles) } else { 0 },
            prefetches_operands: prefetches && sink.reads_rows() && Dim::from(64).is_at_most(&right.depth),
        };
        let widening = right.widening.as_ref().map(|widening| {
            let scratch = step.scratch(widening.bytes() * (strip_columns(machine) / PANEL));
            (widening.widener(step), scratch, step.size(widening.bytes()))
        });
        let (run_bytes, panel_stride) = (step.size(left.run * 4), step.size(&right.stride));
        Self { form, a: left.rows, rows: left.count, run_bytes, panel, panel_stride, widening, sink }
    }

    /// Computes a block of the columns, of which there are `total`. The block starts at a strip.
    pub fn emit(&self, block: Block<'e>, total: &Dim) {
        let f = self.rows.emitter();
        let (width, end) = (self.form.width, block.start + block.length);
        f.for_range(block.start, end, width, |column| {
            let panel = self.panel + column.div_rem(PANEL).0 * self.panel_stride;
            let next = panel + self.panel_stride * (width / PANEL);
            let mut strip = Self { panel, sink: self.sink.moved(0, column * 4), ..self.clone() };
            if let Some((widener, scratch, bytes)) = self.widening {
                let is_fixed = total.constant().is_some() && width > PANEL;
                let panels =
                    if is_fixed { (end - column).min(width).div_ceil(PANEL) } else { f.index(width / PANEL) };
                f.for_each(panels, |number| {
                    widener.emit(panel + number * self.panel_stride, scratch + number * bytes)
                });
                (strip.panel, strip.panel_stride) = (scratch, bytes);
            }
            for_each_width(end - column, width, total, |columns| strip.strip(columns, next));
        });
    }

    /// Computes the first `columns` columns, which are no more than a strip's. `next` is the panel that will be
    /// needed after this one.
    pub fn strip(&self, columns: Val<'e>, next: Val<'e>) {
        outline(self.rows.emitter(), "gemm_strip", |outline| {
            let (f, product, columns) = (outline.f, self.taken(outline), outline.take(columns));
            let most = if self.form.is_one_row { 1 } else { tile_rows(f.machine()) };
            // Each tile fetches its share of the next panel.
            let ahead = (self.form.prefetched_lines > 0).then(|| {
                let share =
                    f.index(self.form.unroll * PANEL_BYTES).div_ceil(product.rows.div_ceil(most).max(1));
                (f.var(outline.take(next)), share.min(self.form.prefetched_lines * PANEL_BYTES))
            });
            let (left, errors) = (f.var(product.rows), &product.flip_errors(columns));
            let tile = |rows: usize| {
                let row = product.rows - left.advance(-(rows as i64));
                let tile =
                    Tile { product: &product, starts: product.starts(row, rows), columns, errors, ahead };
                tile.emit(&product.sink.moved(row, 0));
            };
            // A last tile with too few sums would wait for each addition, so two tiles share such a remainder.
            let fewest = Shape::fewest_rows(f.machine());
            let is_shared =
                || if most > fewest { (left.get() - (most + 1)).below(fewest - 1) } else { f.boolean(false) };
            f.while_loop(|| left.get().ge(most) & !is_shared(), || tile(most));
            if most > 1 {
                f.while_loop(
                    || left.get().gt(0),
                    || {
                        let rows = is_shared().select((left.get() + 1) >> 1, left.get());
                        f.switch((rows - 1).to(Type::I32), most - 1, |case| tile(case + 1));
                    },
                );
            }
        });
    }

    fn taken<'g>(&self, outline: &Outline<'e, 'g>) -> Product<'g> {
        let take = |value| outline.take(value);
        let is_one_panel = self.form.width == PANEL;
        Product {
            form: self.form,
            a: match self.a {
                Rows::Strided(rows) => Rows::Strided(Cursor::new(take(rows.address), take(rows.row_stride))),
                Rows::Indirect { table, runs, runs_end } => {
                    Rows::Indirect { table: take(table), runs: take(runs), runs_end: take(runs_end) }
                }
            },
            rows: take(self.rows),
            run_bytes: take(self.run_bytes),
            panel: take(self.panel),
            panel_stride: if is_one_panel { outline.f.index(0) } else { take(self.panel_stride) },
            widening: None,
            sink: self.sink.taken(outline),
        }
    }

    /// The addresses of `count` rows from `row` on.
    fn starts(&self, row: Val<'e>, count: usize) -> Vec<Val<'e>> {
        match self.a {
            Rows::Strided(rows) => {
                let cursors =
                    std::iter::successors(Some(rows.moved(row, 0)), |cursor| Some(cursor.moved(1, 0)));
                cursors.take(count).map(|cursor| cursor.address).collect()
            }
            Rows::Indirect { table, .. } => {
                let word = row.emitter().machine().index_bytes;
                let entry = table + row * word;
                (0..count).map(|row| entry.load(Type::Index, row * word)).collect()
            }
        }
    }
}

/// Emits `body` for `min(left, width)` columns, where `left` are left of `total`. That number is a constant for a
/// whole strip, and for the last strip of a fixed total.
pub fn for_each_width<'e>(left: Val<'e>, width: usize, total: &Dim, body: impl Fn(Val<'e>)) {
    let f = left.emitter();
    let rest = total - total.floor_div(width) * width;
    let last = rest.as_usize().map_or(left, |rest| f.index(rest));
    let is_whole = if rest.is_zero() || rest == *total { f.boolean(rest.is_zero()) } else { left.ge(width) };
    f.if_else(is_whole, || body(f.index(width)), || body(last));
}
