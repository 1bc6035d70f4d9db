//! Resizing pictures of bytes along one axis, in fixed point.
//!
//! A vector runs across lines, so all its lanes share a weight and no sum crosses them. A band of lines is turned
//! into that form a tile at a time: each pixel moves as one word, and is then split into a vector for each channel.
//! The result is stored as words too, with the lines innermost, where a pass along the other axis reads them in order.

use tensmith_ir::{DType, Dim, Op, Span};
use tensmith_kernel::{Type, Val};

use super::element;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_COST};
use crate::view::View;

const WORD: usize = 4;
/// The lines whose pixels one loop moves. Each takes a register.
const STREAMS: usize = 4;
/// A tile holds so many filters' lengths, and so many more pixels. Neighbouring tiles overlap by less than a filter.
const TILE_FILTERS: usize = 4;
const TILE_PIXELS: usize = 128;

/// Whether the kernel takes these pixels: `[pictures, rows, columns, channels]`, where each fits into a word.
pub fn are_pictures(shape: &[Dim], axis: usize) -> bool {
    axis > 0 && matches!(shape, [_, _, _, channels] if matches!(channels.as_usize(), Some(1..=WORD)))
}

/// The lines of one picture, and the scratch memory for a tile of them.
struct Lines<'e> {
    address: Val<'e>,
    count: Val<'e>,
    line_stride: Val<'e>,
    pixel_stride: Val<'e>,
    /// The pixels of a line, from the first on, at which a whole word can be read.
    words: Val<'e>,
    channels: usize,
    tile: Val<'e>,
}

impl<'e> Lines<'e> {
    fn vector_bytes(&self) -> usize {
        self.tile.emitter().machine().vector_bytes()
    }

    /// The bytes that one pixel of all the band's lines has in the tile.
    fn pitch(&self) -> usize {
        self.channels * self.vector_bytes()
    }

    /// Fills the tile with the pixels from `first` to `end` of a band. The last line stands in for those past it.
    fn load(&self, band: Val<'e>, first: Val<'e>, end: Val<'e>) {
        let f = band.emitter();
        let whole = self.words.min(end).max(first);
        f.for_range(0, f.machine().lanes, STREAMS, |lane| {
            let start = |stream| self.address + (band + lane + stream).min(self.count - 1) * self.line_stride;
            let lines: [Val<'e>; STREAMS] = std::array::from_fn(start);
            let (from, to) = (f.var(first * self.pixel_stride), f.var(self.tile + lane * WORD));
            let copy = |count: Val<'e>, read: &dyn Fn(Val<'e>) -> Val<'e>| {
                f.for_each(count, |_| {
                    let (from, to) = (from.advance(self.pixel_stride), to.advance(self.pitch()));
                    (0..STREAMS).for_each(|stream| to.store(stream * WORD, read(lines[stream] + from)));
                });
            };
            copy(whole - first, &|pixel| pixel.load(Type::I32, 0));
            copy(end - whole, &|pixel| {
                word((0..self.channels).map(|at| element::load(pixel, at, DType::U8)))
            });
        });
        f.for_range(0, (end - first) * self.pitch(), self.pitch(), |offset| {
            let place = self.tile + offset;
            let words = place.load(Type::VecI32, 0);
            (0..self.channels)
                .for_each(|at| place.store(at * self.vector_bytes(), (words >> (8 * at)) & 0xff));
        });
    }

    /// The words that a filter makes of the tile's pixels from `first` on.
    fn filter(&self, first: Val<'e>, weights: Val<'e>, taps: Val<'e>) -> Val<'e> {
        let f = first.emitter();
        let half = f.constant(Type::VecI32, 1_usize << (Op::WEIGHT_BITS - 1));
        let sums: Vec<_> = (0..self.channels).map(|_| f.var(half)).collect();
        let place = f.var(self.tile + first * self.pitch());
        f.for_range(0, taps * 4, 4, |offset| {
            let (place, weight) =
                (place.advance(self.pitch()), element::load_splat(weights + offset, DType::I32));
            for (at, sum) in sums.iter().enumerate() {
                sum.advance(place.load(Type::VecI32, at * self.vector_bytes()) * weight);
            }
        });
        word(sums.iter().map(|sum| (sum.get() >> Op::WEIGHT_BITS).max(0).min(255)))
    }
}

fn word<'e>(bytes: impl Iterator<Item = Val<'e>>) -> Val<'e> {
    bytes.enumerate().map(|(at, byte)| byte << (8 * at)).reduce(|a, b| a | b).expect("a pixel has a channel")
}

impl Planner {
    pub fn resample_pixels(&mut self, inputs: &[View], axis: usize) -> View {
        // From here on the axes are pictures, lines, the pixels along a line, and channels.
        let pixels = self.with_dense_rows(&inputs[0]).swapped(axis, 2);
        let [starts, weights] = [1, 2].map(|operand| self.dense(&inputs[operand]));
        let [pictures, lines, length, channels] = [0, 1, 2, 3].map(|axis| &pixels.shape[axis]);
        let channels = channels.as_usize().expect("other pixels have been expanded");
        let (count, taps) = (&weights.shape[0], &weights.shape[1]);
        let result = self.buffer(DType::U8, &[pictures.clone(), count.clone(), lines.clone(), WORD.into()]);
        let capacity = (taps * TILE_FILTERS + TILE_PIXELS).minimum(length);
        let cost = count * (taps + 8) * (2 * channels);
        let blocks = Blocks::within(lines, ITEM_COST, &cost.maximum(1), 16);
        let (lanes, vector_bytes) = (self.machine().lanes, self.machine().vector_bytes());

        self.step("resample pixels", |step| {
            let f = step.f;
            let (picture, [block]) = step.split(std::slice::from_ref(pictures), [&blocks], &cost);
            let tile = step.scratch(&capacity * (channels * vector_bytes));
            let [count, taps, length, capacity] = [count, taps, length, &capacity].map(|dim| step.size(dim));
            let [line_stride, pixel_stride] = [1, 2].map(|axis| step.size(&pixels.strides[axis]));
            // A word may reach into the pixels that follow on its line, and no further.
            let words = pixel_stride.ge(channels).select(length - (WORD - 1) / channels, 0);
            let address = step.address(&pixels.address) + picture[0] * step.size(&pixels.strides[0]);
            let lines =
                Lines { address, count: step.size(lines), line_stride, pixel_stride, words, channels, tile };
            let (starts, weights) = (step.address(&starts.address), step.address(&weights.address));
            let start = |position| {
                let given = starts.load(Type::I64, f.index(position) * 8);
                given.min((length - taps).to(Type::I64)).max(0).to(Type::Index)
            };
            let to = step.address(&result.address) + picture[0] * step.size(&result.strides[0]);
            f.for_range(block.start, block.start + block.length, lanes, |band| {
                let (first, end) = (f.var(f.index(0)), f.var(f.index(0)));
                f.for_each(count, |position| {
                    let from = start(position);
                    f.when(from.lt(first.get()) | end.get().lt(from + taps), || {
                        first.set(from);
                        end.set(from + capacity.min((start(count - 1) - from).max(0) + taps));
                        lines.load(band, from, end.get());
                    });
                    let words = lines.filter(from - first.get(), weights + position * taps * 4, taps);
                    to.store_lanes(
                        (position * lines.count + band) * WORD,
                        lines.count - band,
                        words.bitcast(),
                    );
                });
            });
        });
        result.sliced(3, &Span::new(0, channels)).swapped(1, axis)
    }
}
