//! The transforms of whole patches, for either kind of number.

use tensmith_ir::DType;
use tensmith_kernel::{Sign, Type, Val};

use super::{IN, floats, integers};
use crate::kernels::chunk::{Lanes, Width};
use crate::kernels::epilogue::{Cursor, Sink};
use crate::kernels::gemm;
use crate::kernels::tile::Arithmetic;
use crate::packing::PANEL_BYTES;
use crate::step::outline;

/// Applies a transform along both axes of a square. `load` and `store` take a row and then a column; rows are
/// loaded in order, and columns are stored in order.
fn transform_square<'e, const FROM: usize, const TO: usize>(
    transform: fn([Val<'e>; FROM]) -> [Val<'e>; TO],
    mut load: impl FnMut(usize, usize) -> Val<'e>,
    mut store: impl FnMut(usize, usize, Val<'e>),
) {
    let rows: [_; FROM] =
        std::array::from_fn(|row| transform(std::array::from_fn(|column| load(row, column))));
    for column in 0..TO {
        for (row, value) in transform(rows.map(|row| row[column])).into_iter().enumerate() {
            store(row, column, value);
        }
    }
}

/// Transforms one vector of the weights in a row of nine planes, into 36 planes. A row of bytes makes two rows.
pub fn weights<'e>(arithmetic: Arithmetic, from: Cursor<'e>, to: Cursor<'e>) {
    let f = from.address.emitter();
    let is_float = arithmetic == Arithmetic::Float;
    for half in 0..arithmetic.per_word() {
        let (source, target) = (f.var(from.address), f.var(to.address));
        let load = |ty| source.advance(from.row_stride).load(ty, 0);
        let store = |value| target.advance(to.row_stride).store(half * PANEL_BYTES, value);
        if is_float {
            transform_square(floats::weights, |_, _| load(Type::VecF32), |_, _, value| store(value));
        } else {
            transform_square(
                integers::weights,
                |_, _| integers::joined(load(Type::VecI32).widen_pair(half == 1, Sign::Signed)),
                |_, _, value| store(integers::parted(value)),
            );
        }
    }
}

/// A patch of 6×6 pixels.
pub struct Input<'e> {
    pub first: Val<'e>,
    /// The bytes from one row to the next, and from one pixel to the next.
    pub strides: [Val<'e>; 2],
    pub pixel_bytes: Val<'e>,
}

impl<'e> Input<'e> {
    /// Transforms it into `[36][words]`.
    pub fn emit(&self, arithmetic: Arithmetic, width: Width, to: Val<'e>) {
        outline(to.emitter(), "winograd_input", |outline| {
            let (f, [down, across]) = (outline.f, self.strides.map(|v| outline.take(v)));
            let [first, pixel_bytes, to] = [self.first, self.pixel_bytes, to].map(|v| outline.take(v));
            width.for_each(f, pixel_bytes >> 2, |chunk| {
                let (row, to) = (f.var(first + chunk.offset), f.var(to + chunk.offset));
                let pixel = f.var(row.get());
                let load = |_, column| {
                    if column == 0 {
                        pixel.set(row.advance(down));
                    }
                    chunk.lanes.load(pixel.advance(across), 0)
                };
                let store = |_, _, value| chunk.lanes.store(to.advance(pixel_bytes), 0, value);
                if arithmetic == Arithmetic::Float {
                    transform_square(floats::input, load, store);
                } else {
                    // Halves that are not negative are joined already.
                    transform_square(
                        integers::input,
                        |row, column| load(row, column).bitcast(),
                        |row, column, value| store(row, column, integers::parted(value).bitcast()),
                    );
                }
            });
        });
    }
}

/// Up to 4×4 pixels of the result, in the channels of one strip.
pub struct Output<'e> {
    /// `[36][strip]`
    pub products: Val<'e>,
    pub sink: Sink<'e>,
    pub channels: Val<'e>,
    /// From the patch's corner to the result's edges.
    pub rows_left: Val<'e>,
    pub columns_left: Val<'e>,
    /// Pixels in a row of the result.
    pub columns: Val<'e>,
}

impl<'e> Output<'e> {
    /// `dtype` is that of the products.
    pub fn emit(&self, dtype: DType, width: Width) {
        outline(self.products.emitter(), "winograd_output", |outline| {
            let (f, sink) = (outline.f, self.sink.taken(outline));
            let [products, channels, rows_left, columns_left, columns] =
                [self.products, self.channels, self.rows_left, self.columns_left, self.columns]
                    .map(|v| outline.take(v));
            let (point_bytes, is_float) = (4 * gemm::strip_columns(f.machine()), dtype == DType::F32);
            width.for_each(f, channels, |chunk| {
                let (products, sink) = (products + chunk.offset, sink.moved(0, chunk.offset));
                let (whole, bias) = (Lanes::Vector(f.index(f.machine().lanes)), sink.bias(0, chunk.lanes));
                // The other transforms stored by columns, so here a square's rows are the image's columns.
                let load =
                    |x: usize, y: usize| whole.load_of(dtype, products, f.index((x * IN + y) * point_bytes));
                let mut pixel = sink.clone();
                let transform = if is_float { floats::output } else { integers::output };
                transform_square(transform, load, |x, y, value| {
                    pixel = if x == 0 { sink.moved(columns * y, 0) } else { pixel.moved(1, 0) };
                    let within = |left, at: usize| if at == 0 { f.boolean(true) } else { Val::gt(left, at) };
                    f.when(within(rows_left, y) & within(columns_left, x), || {
                        let sum = if is_float { value } else { integers::sum(value) };
                        pixel.store(0, chunk.lanes, sum + bias)
                    });
                });
            });
        });
    }
}
