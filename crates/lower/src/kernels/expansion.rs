//! A pointwise convolution and the depthwise one that reads it, run depth first.
//!
//! Mobile networks widen a picture several times over for each depthwise layer. Here an item widens just one
//! band of rows in one strip of channels, and the depthwise layer consumes that while it is in cache. The wide
//! tensor never exists.

use tensmith_ir::Dim;

use super::conv::Conv;
use super::depthwise::Picture;
use super::epilogue::Cursor;
use super::gemm::{Left, Product, Rows};
use crate::planner::Planner;
use crate::step::Blocks;
use crate::view::View;

/// Of an item: whole strips on any machine. The plan must not depend on the machine, as the weights follow it.
const CHANNELS: usize = 32;
/// Of a band: well within a second-level cache.
const BAND_BYTES: usize = 192 << 10;
/// A smaller tensor stays in that cache anyway.
const SMALLEST_BYTES: usize = 1 << 20;
/// Neighbouring bands both compute the rows that they share. A band has this many times as many at least.
const ROWS_PER_SHARED_ROW: usize = 8;

impl Planner {
    /// The rows of the result in a band, if the two are better run together.
    pub fn band_rows(&self, pointwise: &Conv<'_>, depthwise: &Conv<'_>) -> Option<usize> {
        let ([down, _], [_, rows, columns, channels]) = (depthwise.windows, pointwise.wanted.shape) else {
            return None;
        };
        let (rows, columns, channels) = (rows.as_usize()?, columns.as_usize()?, channels.as_usize()?);
        let suits = pointwise.is_pointwise()
            && depthwise.is_depthwise()
            && rows * columns > 1
            && pointwise
                .wanted
                .tail
                .operands
                .iter()
                .all(|operand| operand.count() == *operand.shape.last().unwrap_or(&Dim::ONE))
            && pointwise.image.columns().is_at_most(channels / 2)
            && rows * columns * channels * 4 >= SMALLEST_BYTES;
        let (room, extent) = (BAND_BYTES / (columns.max(1) * 4 * CHANNELS), down.extent().as_usize()?);
        let band = if room >= rows {
            depthwise.wanted.shape[1].as_usize()?
        } else {
            room.checked_sub(extent)? / down.stride + 1
        };
        (suits && (room >= rows || room >= ROWS_PER_SHARED_ROW * extent.saturating_sub(down.stride)))
            .then_some(band)
    }

    pub fn expansion(&mut self, pointwise: &Conv<'_>, depthwise: &Conv<'_>, band_rows: usize) -> View {
        let multiply_adds = pointwise.multiply_adds() + depthwise.multiply_adds();
        let filters = self.filters(self.precision, pointwise.weights, 1);
        let image = self.left_operand(pointwise.image, filters.arithmetic);
        let image = self.matrix(&image);
        let widening = self.epilogue(filters.arithmetic.dtype(), pointwise.wanted);
        let depthwise = self.plan_depthwise(depthwise);
        let (strip, down, [image_rows, columns]) = (CHANNELS, &depthwise.down, &depthwise.image_size);
        let bands = Blocks::new(&depthwise.size[0], band_rows, 1);
        let channels = Blocks { total: depthwise.channels.clone(), size: strip.into() };
        let most_rows = ((&bands.size - 1) * down.stride + down.extent()).minimum(image_rows);
        let cost = depthwise.row_cost() + columns * down.stride * &filters.depth;

        self.step("expansion", |step| {
            step.multiply_adds(multiply_adds);
            let (number, [band, block]) = step.split(&pointwise.wanted.shape[..1], [&bands, &channels], cost);
            let (wide, pixel_bytes) =
                (step.scratch(&most_rows * columns * (4 * strip)), step.size(4 * strip));
            let (stride, before) = (step.size(down.stride), step.size(&down.before));
            let end = (band.start + band.length - 1) * stride - before + step.size(down.extent());
            let (top, end) = ((band.start * stride - before).max(0), end.min(step.size(image_rows)));
            let (columns, row_stride) = (step.size(columns), step.size(&image.strides[0]));
            let first = step.address(&image.address)
                + (number[0] * step.size(image_rows) + top) * columns * row_stride;
            let (rows, count) = (Rows::Strided(Cursor::new(first, row_stride)), (end - top).max(0) * columns);
            let left = Left { rows, count, total: &image.shape[0], run: &filters.depth };
            let sink = widening.sink_into(step, Cursor::new(wide - block.start * 4, pixel_bytes));
            Product::new(step, left, &filters, step.address(filters.address()), sink)
                .emit(block, &filters.columns);
            let picture =
                Picture { origin: wide - top * columns * pixel_bytes, pixel_bytes, channels: block };
            depthwise.emit(step, number[0], picture, band);
        });
        depthwise.epilogue.result
    }
}
