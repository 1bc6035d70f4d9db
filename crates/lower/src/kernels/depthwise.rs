//! Depthwise convolution. A tile is a vector of channels in several neighbouring pixels, so that each element of
//! the image is loaded once for all the windows that cover it. Padding is never copied in.

use tensmith_ir::{DType, Dim, Window};
use tensmith_kernel::{Type, Val};
use tensmith_target::Machine;

use super::chunk::{Chunk, Width};
use super::conv::Conv;
use super::epilogue::{Epilogue, Sink};
use super::panels::Panels;
use crate::Precision;
use crate::packing::{PANEL, PANEL_BYTES};
use crate::planner::Planner;
use crate::step::{Block, Blocks, ITEM_COST, StepBuilder, outline};
use crate::view::View;

/// A tile's code grows with the window's width, so wider ones take the direct method.
const WIDEST_WINDOW: usize = 64;
const MOST_PIXELS: usize = 8;

impl Conv<'_> {
    pub fn is_depthwise(&self) -> bool {
        self.weights.shape[..2] == [self.groups.into(), Dim::ONE]
            && self.groups > 1
            && self.image.dtype == DType::F32
            && matches!(self.windows, [last] | [_, last] if last.size <= WIDEST_WINDOW)
    }
}

/// The pixels in a tile: as many as the registers hold, or fewer if that wastes less of a row of this length.
fn tile_pixels(machine: &Machine, window: &Window, length: &Dim) -> usize {
    let spare = 1 + usize::from(!machine.fused_multiply_add);
    let fits =
        |&pixels: &usize| pixels + window.size.min(pixels * window.stride) + spare <= machine.registers;
    let most = (1..=MOST_PIXELS).rev().find(fits).unwrap_or(1);
    let Some(length) = length.as_usize().map(|length| length.max(1)) else { return most };
    // Of equals it takes the narrower, which serves more of the layers that follow.
    let choices = [most - 1, most].map(|pixels| pixels.clamp(1, length));
    choices.into_iter().min_by_key(|pixels| length.div_ceil(*pixels) * pixels).unwrap_or(1)
}

/// A depthwise convolution in two dimensions, as planned. One in one dimension has a single row.
pub struct Depthwise {
    pub down: Window,
    across: Window,
    /// Of the image and of the result.
    pub image_size: [Dim; 2],
    pub size: [Dim; 2],
    pub channels: Dim,
    filters: Panels,
    pub epilogue: Epilogue,
}

/// Some of the channels of one picture, in memory.
#[derive(Clone, Copy)]
pub struct Picture<'e> {
    /// Where its first row is, or would be.
    pub origin: Val<'e>,
    pub pixel_bytes: Val<'e>,
    /// They start at a panel.
    pub channels: Block<'e>,
}

/// One row of the result, and the rows of the image that it depends on.
struct Row<'a, 'e> {
    window: &'a Window,
    width: Width,
    /// The first image row that is not padding, and the bytes to the next one in the window.
    image: Val<'e>,
    row_step: Val<'e>,
    pixel_bytes: Val<'e>,
    /// The weights for that row, and for the rest of the window.
    weights: Val<'e>,
    weight_bytes: Val<'e>,
    panel_stride: Val<'e>,
    image_columns: Val<'e>,
    padding: Val<'e>,
    channels: Val<'e>,
    columns: Val<'e>,
    sink: Sink<'e>,
}

impl Planner {
    pub fn plan_depthwise(&mut self, conv: &Conv<'_>) -> Depthwise {
        let size = |shape: &[Dim]| match shape {
            [_, columns, _] => [Dim::ONE, columns.clone()],
            _ => [shape[1].clone(), shape[2].clone()],
        };
        Depthwise {
            down: if let [down, _] = conv.windows { down.clone() } else { Window::new(1, 1, 0) },
            across: conv.windows[conv.windows.len() - 1].clone(),
            image_size: size(&conv.image.shape),
            size: size(conv.wanted.shape),
            channels: conv.groups.into(),
            filters: self.filters(Precision::F32, conv.weights, 1),
            epilogue: self.epilogue(DType::F32, conv.wanted),
        }
    }

    pub fn depthwise(&mut self, conv: &Conv<'_>) -> View {
        let pixels = self.matrix(conv.image);
        let depthwise = self.plan_depthwise(conv);
        let picture_bytes = Dim::product(&depthwise.image_size) * &pixels.strides[0];
        let row_cost = depthwise.row_cost() * &depthwise.channels;
        let blocks = Blocks::within(&depthwise.size[0], ITEM_COST / 4, &row_cost, 1);
        self.step("depthwise", |step| {
            step.multiply_adds(conv.multiply_adds());
            let (number, [rows]) = step.split(&conv.wanted.shape[..1], [&blocks], &row_cost);
            let picture = Picture {
                origin: step.address(&pixels.address) + number[0] * step.size(&picture_bytes),
                pixel_bytes: step.size(&pixels.strides[0]),
                channels: Block { start: step.f.index(0), length: step.size(&depthwise.channels) },
            };
            depthwise.emit(step, number[0], picture, rows);
        });
        depthwise.epilogue.result
    }
}

impl Depthwise {
    /// For one channel of one row of the result.
    pub fn row_cost(&self) -> Dim {
        &self.size[1] * (&self.filters.depth * 2 + 4)
    }

    /// Computes some rows of the picture with this number.
    pub fn emit<'e>(&self, step: &StepBuilder<'e>, number: Val<'e>, picture: Picture<'e>, rows: Block<'e>) {
        let (f, Self { down, across, filters, .. }) = (step.f, self);
        let pixels = tile_pixels(f.machine(), across, &self.size[1]);
        let (panel_stride, window_row) = (step.size(&filters.stride), across.size * PANEL_BYTES);
        let weights =
            step.address(filters.address()) + picture.channels.start.div_rem(PANEL).0 * panel_stride;
        f.for_range(rows.start, rows.start + rows.length, 1, |y| {
            let [[image_rows, image_columns], [rows, columns]] =
                [&self.image_size, &self.size].map(|size| size.each_ref().map(|length| step.size(length)));
            let dilation = if down.dilation == 1 { f.index(1) } else { step.size(down.dilation) };
            let top = y * step.size(down.stride) - step.size(&down.before);
            let first = (-top).max(0).div_ceil(dilation);
            let end = (image_rows - top).max(0).div_ceil(dilation).min(step.size(down.size));
            let row_bytes = image_columns * picture.pixel_bytes;
            let row = Row {
                window: across,
                width: Width::vectors(f.machine(), &self.channels),
                image: picture.origin + (top + first * dilation) * row_bytes,
                row_step: row_bytes * dilation,
                pixel_bytes: picture.pixel_bytes,
                weights: weights + first * window_row,
                weight_bytes: (end - first) * window_row,
                panel_stride,
                image_columns,
                padding: step.size(&across.before),
                channels: picture.channels.length,
                columns,
                sink: self
                    .epilogue
                    .sink(step)
                    .moved((number * rows + y) * columns, picture.channels.start * 4),
            };
            let is_wide = if Dim::from(pixels).is_at_most(&self.size[1]) {
                f.boolean(true)
            } else {
                columns.ge(pixels)
            };
            f.branch(is_wide, |is_wide| row.emit(if is_wide { pixels } else { 1 }));
        });
    }
}

impl<'e> Row<'_, 'e> {
    /// Covers the row with tiles. The last one overlaps its neighbour rather than overhang the row.
    fn emit(&self, pixels: usize) {
        outline(self.image.emitter(), "depthwise_row", |outline| {
            let (f, take) = (outline.f, |value| outline.take(value));
            let row = Row {
                window: self.window,
                width: self.width,
                image: take(self.image),
                row_step: take(self.row_step),
                pixel_bytes: take(self.pixel_bytes),
                weights: take(self.weights),
                weight_bytes: take(self.weight_bytes),
                panel_stride: take(self.panel_stride),
                image_columns: take(self.image_columns),
                padding: take(self.padding),
                channels: take(self.channels),
                columns: take(self.columns),
                sink: self.sink.taken(outline),
            };
            f.for_range(0, row.columns, pixels, |x| {
                let x = x.min(row.columns - pixels);
                let (left, sink) = (x * row.window.stride - row.padding, row.sink.moved(x, 0));
                row.width.for_each(f, row.channels, |chunk| row.tile(pixels, left, &sink, chunk));
            });
        });
    }

    /// `left` is the image column under the first window's first position.
    fn tile(&self, pixels: usize, left: Val<'e>, sink: &Sink<'e>, chunk: Chunk<'e>) {
        let (f, Window { size, stride, dilation, before, after }) = (left.emitter(), self.window);
        let mut taps: Vec<(usize, usize, usize)> = (0..pixels)
            .flat_map(|pixel| (0..*size).map(move |tap| (pixel * stride + tap * dilation, tap, pixel)))
            .collect();
        taps.sort_unstable();
        let span = taps[taps.len() - 1].0;

        let bias = sink.bias(chunk.offset, chunk.lanes);
        let sums: Vec<_> = (0..pixels).map(|_| f.var(bias)).collect();
        let (pixel_bytes, zeros) = (self.pixel_bytes, f.data(&[0; PANEL_BYTES], PANEL_BYTES));
        let (panel, within) = (chunk.offset >> PANEL_BYTES.ilog2() as i32, chunk.offset & (PANEL_BYTES - 1));
        let weights = self.weights + panel * self.panel_stride + within;
        let image = f.var(self.image + left * pixel_bytes + chunk.offset);
        f.for_range(0, self.weight_bytes, size * PANEL_BYTES, |row| {
            let (weights, mut loaded) = (weights + row, vec![None; *size]);
            let (mut address, mut at) = (image.advance(self.row_step), 0);
            for users in taps.chunk_by(|a, b| a.0 == b.0) {
                let column = users[0].0;
                address = address + pixel_bytes * (column - std::mem::replace(&mut at, column));
                // The tile lies within the row, so only its outermost columns can be padding.
                let is_inner = before.is_at_most(column) && after.is_at_most(span - column);
                let is_image =
                    if is_inner { f.boolean(true) } else { (left + column).below(self.image_columns) };
                let element = chunk.lanes.load(is_image.select(address, zeros), 0);
                for &(_, tap, pixel) in users {
                    let weight =
                        *loaded[tap].get_or_insert_with(|| weights.load(Type::VecF32, tap * PANEL_BYTES));
                    sums[pixel].set(element.mul_add(weight, sums[pixel].get()));
                }
            }
        });

        let mut sink = sink.moved(0, chunk.offset);
        for sum in sums {
            sink.store(0, chunk.lanes, sum.get());
            sink = sink.moved(1, 0);
        }
    }
}
