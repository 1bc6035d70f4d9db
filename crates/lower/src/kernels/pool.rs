//! Pooling of images with their channels last, in any number of dimensions.

use tensmith_ir::{Dim, Reduction, Window};
use tensmith_kernel::{Type, Val, Var};

use super::chunk::Width;
use super::element;
use super::epilogue::Wanted;
use super::reduce::combiner;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, StepBuilder};
use crate::view::View;

impl Planner {
    /// Only a type that has vectors can have a tail.
    pub fn pool(
        &mut self,
        reduction: Reduction,
        image: &View,
        windows: &[Window],
        wanted: Wanted<'_>,
    ) -> View {
        let shape = wanted.shape;
        let (image, dtype, word) = (self.with_dense_rows(image), image.dtype, self.machine().index_bytes);
        let epilogue = element::has_vectors(dtype).then(|| self.epilogue(dtype, wanted));
        let result =
            epilogue.as_ref().map_or_else(|| self.buffer(dtype, shape), |epilogue| epilogue.result.clone());
        let (channels, pixels) = (image.columns(), &shape[..shape.len() - 1]);
        let width =
            if epilogue.is_some() { Width::vectors(&self.machine(), channels) } else { Width::Scalar(dtype) };
        let covered = (1..).zip(windows).map(|(axis, window)| image.shape[axis].minimum(window.size));
        let taps = Dim::product(&covered.collect::<Vec<_>>());
        let blocks = Blocks::within(&Dim::product(pixels), 4 * ITEM_ELEMENTS, &(&taps * (channels + 8)), 1);
        let (function, neutral) = combiner(reduction, dtype);

        self.step("pool", |step| {
            let f = step.f;
            let (_, [block]) = step.split(&[], [&blocks], &taps * (channels + 8) * 4);
            let list = step.scratch(&taps * word);
            f.for_range(block.start, block.start + block.length, 1, |pixel| {
                let position = step.unravel(pixel, pixels);
                let (picture, end) =
                    (step.address(&image.address) + position[0] * step.size(&image.strides[0]), f.var(list));
                list_pixels(step, &image, windows, &position[1..], picture, end);
                let (sink, list_bytes) =
                    (epilogue.as_ref().map(|epilogue| epilogue.sink(step).moved(pixel, 0)), end.get() - list);
                width.for_each(f, step.size(channels), |chunk| {
                    let total = f.var(width.spread(element::constant(f, neutral)));
                    f.for_range(0, list_bytes, word, |at| {
                        total.set(element::apply(
                            function,
                            dtype,
                            &[
                                total.get(),
                                chunk.lanes.load_of(dtype, list.load(Type::Index, at), chunk.offset),
                            ],
                        ));
                    });
                    match &sink {
                        Some(sink) => sink.store(chunk.offset, chunk.lanes, total.get()),
                        None => chunk.store(
                            step.address(&result.address) + pixel * step.size(channels * dtype.size()),
                            total.get(),
                        ),
                    }
                });
            });
        });
        result
    }
}

/// Appends to a list the addresses of the pixels in the window at `position`, but not those of its padding.
/// `windows` are the image's last spatial axes, and `start` is the address at which those begin.
fn list_pixels<'e>(
    step: &StepBuilder<'e>,
    image: &View,
    windows: &[Window],
    position: &[Val<'e>],
    start: Val<'e>,
    end: Var<'e>,
) {
    let Some((window, inner)) = windows.split_first() else {
        return end.advance(step.f.machine().index_bytes).store(0, start);
    };
    let axis = image.rank() - 1 - windows.len();
    let dilation = if window.dilation == 1 { step.f.index(1) } else { step.size(window.dilation) };
    let origin = position[0] * step.size(window.stride) - step.size(&window.before);
    let first = origin + (-origin).max(0).div_ceil(dilation) * dilation;
    let past = (origin + step.size(window.extent())).min(step.size(&image.shape[axis]));
    step.f.for_range(first, past, dilation, |at| {
        list_pixels(step, image, inner, &position[1..], start + at * step.size(&image.strides[axis]), end);
    });
}
