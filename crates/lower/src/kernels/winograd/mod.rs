//! Winograd's F(4×4, 3×3) convolution, which takes 36 multiplications for a 4×4 patch of the result where the
//! direct method takes 144.
//!
//! The 6×6 patches of the image and the weights are evaluated at six points along each axis. That leaves 36 matrix
//! products, of floats or of 16-bit integers. An item does all three stages for a block of patches, so that they
//! stay in cache. The weights are transformed when the model is loaded.

mod floats;
mod integers;
mod patch;

use tensmith_ir::{DType, Dim};
use tensmith_target::Machine;

use super::chunk::Width;
use super::conv::Conv;
use super::epilogue::{Cursor, Sink};
use super::gemm::{self, Left, Product, Rows, for_each_width};
use super::panels::Panels;
use super::tile::Arithmetic;
use crate::Precision;
use crate::packing::{PANEL, PANEL_BYTES};
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_COST};
use crate::view::{Address, Base, View};

/// The sides of a patch of the image and of the result, and the points at which a patch is evaluated.
const IN: usize = 6;
const OUT: usize = 4;
const POINTS: usize = IN * IN;

/// With fewer channels the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;
/// With fewer patches in an image, reading weights that are four times as large does.
const FEWEST_PATCHES: usize = 6;

/// In an item. More would leave the second-level cache, and fewer would read the weights too often.
const MOST_PATCHES: usize = 30;
/// Bounds the memory that one layer's weights take.
const MOST_CHANNEL_PAIRS: usize = 512 * 512;
/// The bounds on channels, patches and pairs where the direct method has a dot product of bytes. That is twice as
/// fast as one of halves, and reads an eighth of the weights.
const AGAINST_BYTES: (usize, usize, usize) = (64, 40, 256 * 256);

impl Conv<'_> {
    pub fn suits_winograd(&self, machine: &Machine) -> bool {
        let is_plain =
            self.windows.iter().all(|window| (window.size, window.stride, window.dilation) == (3, 1, 1));
        let (Some(&[outputs, inputs, _, _]), true) = (self.fixed_weights().as_deref(), is_plain) else {
            return false;
        };
        let is_known = || match &self.weights.address.base {
            Base::Constant(tensor) if self.weights.dtype == DType::I8 => {
                tensor.len() == outputs * inputs * 9
                    && tensor.bytes().chunks(inputs * 9).all(integers::is_exact)
            }
            Base::Constant(_) => self.weights.dtype == DType::F32,
            Base::Decoded(decoded) => decoded.at_load,
            _ => false,
        };
        let (fewest_channels, fewest_patches, most_pairs) = match self.image.dtype {
            // `sdot` does four times the work of an instruction on halves, which is all that the method saves.
            DType::U8 if machine.signed_dot => return false,
            DType::U8 if machine.byte_dot => AGAINST_BYTES,
            _ => (FEWEST_CHANNELS, FEWEST_PATCHES, MOST_CHANNEL_PAIRS),
        };
        let patches = self.wanted.shape[1].ceil_div(OUT) * self.wanted.shape[2].ceil_div(OUT);
        self.groups == 1
            && self.weights.is_dense()
            && self.weights.address.offset.constant().is_some()
            && inputs.min(outputs) >= fewest_channels
            && inputs * outputs <= most_pairs
            && patches.range().max >= fewest_patches as i64
            && self.wanted.shape[1..3].iter().all(|side| side.range().max > 2)
            && is_known()
    }

    fn fixed_weights(&self) -> Option<Vec<usize>> {
        self.weights.shape.iter().map(Dim::as_usize).collect()
    }
}

impl Planner {
    /// Turns panels `[outputs / 16][3][3][stored words][16]` into `[outputs / 16][36][words][16]`.
    fn winograd_weights(&mut self, filters: &Panels, words: usize, outputs: usize) -> Address {
        let (panels, growth) = (outputs.div_ceil(PANEL), filters.arithmetic.per_word());
        let (stored, plane) = (words / growth, words * PANEL_BYTES);
        self.derive(filters.address(), panels * POINTS * plane, |planner, derived| {
            planner.step("winograd_weights", |step| {
                let (f, blocks) = (step.f, Blocks::new(&stored.into(), 64, 1));
                let (panel, [block]) = step.split(&[panels.into()], [&blocks], 32 * POINTS * PANEL);
                let (stored_plane, plane) = (step.size(stored * PANEL_BYTES), step.size(plane));
                let from = step.address(filters.address()) + panel[0] * step.size(&filters.stride);
                let to = step.address(derived) + panel[0] * plane * POINTS;
                let [start, end] = [block.start, block.start + block.length].map(|row| row * PANEL_BYTES);
                f.for_range(start, end, f.machine().vector_bytes(), |at| {
                    let to = to + at + (at & -(PANEL_BYTES as i64)) * (growth - 1);
                    patch::weights(
                        filters.arithmetic,
                        Cursor::new(from + at, stored_plane),
                        Cursor::new(to, plane),
                    );
                });
            });
        })
    }

    pub fn winograd(&mut self, conv: &Conv<'_>) -> View {
        let arithmetic = if conv.image.dtype == DType::U8 { Arithmetic::Halves } else { Arithmetic::Float };
        let filters = &Panels { arithmetic, widening: None, ..self.filters(Precision::F32, conv.weights, 1) };
        let (machine, dtype) = (self.machine(), arithmetic.dtype());
        let [outputs, channels] =
            [0, 1].map(|axis| conv.weights.shape[axis].as_usize().expect("it suits this method"));
        // The words of a pixel.
        let inputs = channels / arithmetic.per_word();
        let weights = self.winograd_weights(filters, inputs, outputs);
        let image = self.left_operand(conv.image, arithmetic);
        let pixels = self.matrix(&image);
        let epilogue = self.epilogue(dtype, conv.wanted);
        let grid = [
            conv.wanted.shape[0].clone(),
            conv.wanted.shape[1].ceil_div(OUT),
            conv.wanted.shape[2].ceil_div(OUT),
        ];
        let strip = gemm::strip_columns(&machine);
        let patch_blocks = Blocks::new(&Dim::product(&grid), MOST_PATCHES, 2);
        // Each block of channels transforms the image again, so they are wide even if that makes items long.
        let channel_limit =
            Dim::from(8 * ITEM_COST / (POINTS * inputs)).floor_div(patch_blocks.longest()).maximum(128);
        let channel_blocks = Blocks::new(&outputs.into(), channel_limit, strip);
        // The odd cache line keeps the rows of a tile out of each other's cache sets.
        let (patch_bytes, product_bytes) = (POINTS * inputs * 4 + 64, POINTS * strip * 4 + 64);

        self.step_in_place("winograd", epilogue.in_place(), |step| {
            let f = step.f;
            step.multiply_adds(conv.multiply_adds());
            let (_, [patches, channels]) =
                step.split(&[], [&patch_blocks, &channel_blocks], POINTS * (inputs + 32));
            let products = step.scratch(patch_blocks.longest() * product_bytes);
            let transformed = step.scratch(patch_blocks.longest() * patch_bytes);
            let (patch_bytes, pixel_bytes) = (step.size(patch_bytes), step.size(inputs * 4));
            let corner = |patch| {
                let position = step.unravel(patches.start + patch, &grid);
                (position[0], position[1] * OUT, position[2] * OUT)
            };

            let spare = step.scratch(POINTS * inputs * 4);
            f.for_each(patches.length, |patch| {
                let (picture, y, x) = corner(patch);
                let [top, left] =
                    [(y, 0), (x, 1)].map(|(at, axis)| at - step.size(&conv.windows[axis].before));
                let [rows, columns] = [1, 2].map(|axis| step.size(&image.shape[axis]));
                let stride = step.size(&pixels.strides[0]);
                let first =
                    step.address(&pixels.address) + ((picture * rows + top) * columns + left) * stride;
                let (first, strides) = (f.var(first), [f.var(columns * stride), f.var(stride)]);
                f.when(top.lt(0) | left.lt(0) | (top + IN).gt(rows) | (left + IN).gt(columns), || {
                    let (start, end) = ((-left).max(0), (columns - left).min(IN));
                    f.fill(spare, 0, pixel_bytes * POINTS);
                    f.when(start.lt(end), || {
                        f.for_range((-top).max(0), (rows - top).min(IN), 1, |row| {
                            let copy = |column, bytes| {
                                let from = first.get() + row * strides[0].get() + stride * column;
                                f.copy(spare + (row * IN + column) * pixel_bytes, from, bytes);
                            };
                            if pixels.is_dense() {
                                copy(start, (end - start) * pixel_bytes);
                            } else {
                                f.for_range(start, end, 1, |column| copy(column, pixel_bytes));
                            }
                        });
                    });
                    first.set(spare);
                    strides[0].set(pixel_bytes * IN);
                    strides[1].set(pixel_bytes);
                });
                let from = patch::Input {
                    first: first.get(),
                    strides: strides.map(|stride| stride.get()),
                    pixel_bytes,
                };
                from.emit(
                    arithmetic,
                    Width::vectors(&machine, &inputs.into()),
                    transformed + patch * patch_bytes,
                );
            });

            let (plane, end) = (pixel_bytes * PANEL, channels.start + channels.length);
            f.for_range(channels.start, end, strip, |channel| {
                let panel = step.address(&weights) + channel.div_rem(PANEL).0 * plane * POINTS;
                // Whole vectors of products are computed, also where the result takes only some of their lanes.
                let padded = Dim::from(outputs.next_multiple_of(machine.lanes));
                f.for_each(POINTS, |point| {
                    let rows = Rows::Strided(Cursor::new(transformed + point * pixel_bytes, patch_bytes));
                    let left =
                        Left { rows, count: patches.length, total: &patch_blocks.total, run: &inputs.into() };
                    let sink = Sink::of_sums(
                        Cursor::new(products + point * (strip * 4), f.index(product_bytes)),
                        dtype,
                    );
                    let mut product = Product::new(step, left, filters, panel + point * plane, sink);
                    product.panel_stride = plane * POINTS;
                    let left = step.size(&padded) - channel;
                    let skipped = point.eq(POINTS - 1).select(product.panel_stride * (strip / PANEL - 1), 0);
                    for_each_width(left, strip, &padded, |columns| {
                        product.strip(columns, product.panel + plane + skipped)
                    });
                });
                f.for_each(patches.length, |patch| {
                    let (picture, y, x) = corner(patch);
                    let [rows, columns] = [1, 2].map(|axis| step.size(&conv.wanted.shape[axis]));
                    let patch = patch::Output {
                        products: products + patch * product_bytes,
                        sink: epilogue.sink(step).moved((picture * rows + y) * columns + x, channel * 4),
                        channels: (end - channel).min(strip),
                        rows_left: rows - y,
                        columns_left: columns - x,
                        columns,
                    };
                    patch.emit(dtype, Width::vectors(&machine, &outputs.into()));
                });
            });
        });
        epilogue.result
    }
}
