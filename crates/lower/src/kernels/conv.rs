//! Convolution of images with their channels last: the choice of method, and the direct one.
//!
//! The direct method is a matrix product whose rows are the pixels' windows. They are read in place from the
//! padded image, through a table of addresses, and never copied out.

use tensmith_ir::{Dim, Scalar, Window};
use tensmith_kernel::Val;

use super::epilogue::Wanted;
use super::gemm::{self, Left, Product, Rows};
use super::panels::Panels;
use crate::Precision;
use crate::planner::Planner;
use crate::step::{Block, StepBuilder};
use crate::view::View;

/// A convolution's operands and result.
pub struct Conv<'a> {
    pub image: &'a View,
    /// `[outputs, inputs / groups, window…]`
    pub weights: &'a View,
    pub windows: &'a [Window],
    pub groups: usize,
    pub wanted: Wanted<'a>,
}

impl Conv<'_> {
    pub fn multiply_adds(&self) -> Dim {
        Dim::product(self.wanted.shape) * Dim::product(&self.weights.shape[1..])
    }

    /// Whether it is a plain matrix product of the pixels.
    pub fn is_pointwise(&self) -> bool {
        self.groups == 1
            && !self.is_padded()
            && self.windows.iter().all(|window| (window.size, window.stride) == (1, 1))
    }

    fn is_padded(&self) -> bool {
        self.windows.iter().any(|window| !window.before.is_zero() || !window.after.is_zero())
    }
}

impl Planner {
    pub fn conv(&mut self, conv: &Conv<'_>) -> View {
        if conv.is_depthwise() {
            return self.depthwise(conv);
        }
        if conv.suits_winograd(&self.machine()) {
            return self.winograd(conv);
        }
        let filters = self.filters(self.precision, conv.weights, conv.groups);
        if conv.is_pointwise() {
            self.multiply(conv.image, &filters, conv.wanted)
        } else {
            self.direct(conv, &filters)
        }
    }

    /// A matrix for each group, whose depth is the window's positions and then the input channels.
    pub fn filters(&mut self, precision: Precision, weights: &View, groups: usize) -> Panels {
        let shape = [&[groups.into(), weights.shape[0].floor_div(groups)], &weights.shape[1..]].concat();
        let order: Vec<usize> = [0].into_iter().chain(3..shape.len()).chain([2, 1]).collect();
        let grouped = self.reshape(weights, &shape);
        self.panels_in(precision, &grouped.transposed(&order), 1)
    }

    /// A dense image that has the padding in it.
    fn padded(&mut self, conv: &Conv<'_>) -> View {
        if !conv.is_padded() {
            return self.dense(conv.image);
        }
        let (mut shape, mut before) = (conv.image.shape.clone(), vec![Dim::ZERO; conv.image.rank()]);
        for (axis, window) in (1..).zip(conv.windows) {
            shape[axis] = &shape[axis] + &window.before + &window.after;
            before[axis] = window.before.clone();
        }
        self.pad(conv.image, &before, &shape, Scalar::from(0.0))
    }

    fn direct(&mut self, conv: &Conv<'_>, filters: &Panels) -> View {
        let image = self.left_operand(conv.image, filters.arithmetic);
        let image = self.padded(&Conv { image: &image, ..*conv });
        let (inputs, pixels) =
            (&image.columns().floor_div(conv.groups), &conv.wanted.shape[..conv.wanted.shape.len() - 1]);
        // A run is the channels at one position of the window, or a whole row of it where those are adjacent.
        let mut windows = conv.windows;
        let mut run = inputs.clone();
        if let [outer @ .., last] = conv.windows
            && conv.groups == 1
            && last.dilation == 1
        {
            (windows, run) = (outer, run * last.size);
        }
        let rows = Dim::product(pixels);
        let [row_blocks, column_blocks] = gemm::blocks(&self.machine(), &rows, filters);
        let epilogue = self.epilogue(filters.arithmetic.dtype(), conv.wanted);
        let word = self.machine().index_bytes;

        self.step_in_place("conv", epilogue.in_place(), |step| {
            let f = step.f;
            step.multiply_adds(conv.multiply_adds());
            let grid = [Dim::from(conv.groups)];
            let (group, [block, columns]) =
                step.split(&grid, [&row_blocks, &column_blocks], &filters.depth + 8);

            let sizes: Vec<Dim> = windows.iter().map(|window| window.size.into()).collect();
            let runs = step.scratch(Dim::product(&sizes) * word);
            let runs_end = f.var(runs);
            f.for_each(step.size(Dim::product(&sizes)), |number| {
                let position = step.unravel(number, &sizes);
                let offsets = (1..).zip(windows).map(|(axis, window)| {
                    position[axis - 1] * step.size(&image.strides[axis] * window.dilation)
                });
                runs_end
                    .advance(word)
                    .store(0, offsets.fold(group[0] * step.size(inputs * 4), |sum, offset| sum + offset));
            });

            let table = step.scratch(row_blocks.longest() * word);
            write_windows(step, table, &image, conv.windows, pixels, block);
            let windows = Rows::Indirect { table, runs, runs_end: runs_end.get() };
            let left = Left { rows: windows, count: block.length, total: &rows, run: &run };
            let panel = step.address(filters.address())
                + group[0] * step.size(&filters.matrices.broadcast(&grid).strides[0]);
            let sink = epilogue.sink(step).moved(block.start, group[0] * step.size(&filters.columns * 4));
            Product::new(step, left, filters, panel, sink).emit(columns, &filters.columns);
        });
        epilogue.result
    }
}

/// Fills a table with the addresses of the windows of a block of `pixels`.
fn write_windows<'e>(
    step: &StepBuilder<'e>,
    table: Val<'e>,
    image: &View,
    windows: &[Window],
    pixels: &[Dim],
    block: Block<'e>,
) {
    let (f, word) = (step.f, step.f.machine().index_bytes);
    let steps = [1].into_iter().chain(windows.iter().map(|window| window.stride));
    let strides: Vec<Val<'e>> =
        steps.zip(&image.strides).map(|(by, stride)| step.size(stride * by)).collect();
    let (last, done) = (pixels.len() - 1, f.var(f.index(0)));
    // Coordinates take divisions, so they are found once for each row of the image.
    f.repeat(|| {
        let position = step.unravel(block.start + done.get(), pixels);
        let start =
            position.iter().zip(&strides).fold(step.address(&image.address), |sum, (&at, &by)| sum + at * by);
        let (window, first) = (f.var(start), done.get());
        done.set((first + step.size(&pixels[last]) - position[last]).min(block.length));
        f.for_range(first * word, done.get() * word, word, |at| {
            table.store(at, window.advance(strides[last]))
        });
        done.get().lt(block.length)
    });
}
