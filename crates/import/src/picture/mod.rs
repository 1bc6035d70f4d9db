//! `--image`: an input takes the bytes of a picture of any size, and the graph makes the model's tensor of them.

mod axes;
mod placement;
mod resize;
mod settings;

use tensmith_ir::Function::{Round, ShiftRight};
use tensmith_ir::{
    Builder, Check, Condition, DType, Dim, Error, Op, Result, Scalar, Span, Tensor, Type, Value, ensure,
};

pub use self::axes::Axes;
use self::placement::{Placement, place};
pub use self::settings::{ChannelOrder, Filter, Fit, Picture};
use crate::compose::reverse;
use crate::signature::Input;
use crate::term::of;

/// The shares of red, green and blue in grey, by ITU-R BT.601, with 16 bits after the point.
const LUMA: [f64; 3] = [19595.0, 38470.0, 7471.0];

/// What stands for a model's input, and the outputs that say where the picture lies in it.
pub struct Prepared {
    pub value: Value,
    pub outputs: [(String, Value); 2],
}

impl Picture {
    /// Declares the graph's input, with `lengths` for its [`Picture::AXES`].
    pub(crate) fn prepare(
        &self,
        b: &mut Builder,
        input: &Input<'_>,
        axes: Axes,
        lengths: [Dim; 3],
    ) -> Result<Prepared> {
        ensure!(self.pad == 0 || self.fit == Fit::Letterbox, "--pad is for --resize letterbox");
        ensure!(
            self.order == ChannelOrder::Rgb || axes.channels == 3,
            "it is grey, so it has no order of channels"
        );
        let pixels = declare(b, input.name, axes.batch, lengths)?;
        let placements = place(self.fit, &[1, 2].map(|axis| b.length(pixels, axis)), axes.size)?;
        let pixels =
            if axes.channels == 1 { grey(b, pixels)? } else { b.slice_axis(pixels, 3, Span::new(0, 3))? };
        let pixels = resize::resize(b, pixels, self.filter, &placements, |b, pixels| match self.order {
            ChannelOrder::Rgb => Ok(pixels),
            ChannelOrder::Bgr => reverse(b, pixels, 3),
        })?;
        let pixels = pad(b, pixels, &placements, self.pad)?;
        let numbers = self.numbers(b, pixels, input, axes.channels)?;
        let numbers =
            if axes.has_channels_first() { b.transpose(numbers, vec![0, 3, 1, 2])? } else { numbers };
        let absent = [(!axes.has_batch).then_some(0), axes.channel_axis.is_none().then_some(3)];
        let value = b.remove_axes(numbers, &Vec::from_iter(absent.into_iter().flatten()))?;

        let mut pair = |each: fn(&Placement) -> Dim| {
            let lengths = b.dims(placements.iter().rev().map(each).collect())?;
            b.cast(lengths, DType::F32)
        };
        let (padding, scale) = (pair(|it| &it.before - &it.skipped)?, of(pair(|it| it.to.clone())?));
        let scale = (scale / pair(|it| it.from.clone())?).build(b)?;
        let [scale_name, padding_name] = Self::outputs(input.name);
        Ok(Prepared { value, outputs: [(scale_name, scale), (padding_name, padding)] })
    }

    /// The bytes as elements of the input.
    fn numbers(&self, b: &mut Builder, pixels: Value, input: &Input<'_>, channels: usize) -> Result<Value> {
        let (dtype, mut levels) = (input.dtype, self.levels(channels)?);
        ensure!(dtype.is_float() || dtype.is_integer(), "it holds {}, and not numbers", dtype.numpy_name());
        match input.quantization {
            _ if dtype.is_float() => {}
            // The lowest code is black.
            _ if !self.has_levels() && dtype == DType::I8 => {
                return (of(pixels).cast(DType::I32) - 128.0).cast(dtype).build(b);
            }
            _ if !self.has_levels() && (dtype == DType::U8 || input.quantization.is_none()) => {
                return b.cast(pixels, dtype);
            }
            Some((scale, zero_point)) => {
                for [factor, addend] in &mut levels {
                    (*factor, *addend) =
                        (*factor / f64::from(scale), *addend / f64::from(scale) + zero_point as f64);
                }
            }
            None => {
                let name = dtype.numpy_name();
                return Err(Error::invalid(format!(
                    "it holds {name} and has no scale, so it takes bytes; leave out --mean, --std and --pixel-max"
                )));
            }
        }
        // Vectors need more than three channels, so a row of known length is taken as one axis.
        let shape = b.shape_of(pixels);
        let repeats = shape[2].as_usize().filter(|&width| channels > 1 && width <= usize::from(u16::MAX));
        let rows = if repeats.is_some() { b.merge_axes(pixels, 2)? } else { pixels };
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        let [factors, addends] = [0, 1].map(|part| {
            let number = |at: usize| Scalar::from_f64(wide, levels[at % channels][part]);
            b.constant(Tensor::from_fn(wide, vec![channels * repeats.unwrap_or(1)], number))
        });
        let numbers = of(rows).cast(wide) * factors? + addends?;
        let numbers = if dtype.is_float() { numbers } else { numbers.apply(Round) }.cast(dtype).build(b)?;
        b.reshape(numbers, shape)
    }
}

/// An input of RGB or RGBA, as `u8[pictures, height, width, channels]`. For one picture it lacks the first axis.
fn declare(b: &mut Builder, name: &str, pictures: usize, lengths: [Dim; 3]) -> Result<Value> {
    let batch = (pictures != 1).then(|| pictures.into());
    let pixels = b.input(name, Type::new(DType::U8, batch.into_iter().chain(lengths.clone()).collect()))?;
    let [height, width, channels] = &lengths;
    let message =
        "a picture is [height, width, channels], with 3 channels for RGB or 4 for RGBA, and not [{}, {}, {}]";
    for (least, most) in [(&3.into(), channels), (channels, &4.into())] {
        b.require(Check::new(Condition::AtMost(least.clone(), most.clone()), message, &lengths))?;
    }
    let has_pixels = Condition::AtMost(Dim::ONE, height.minimum(width));
    b.require(Check::new(has_pixels, "the picture is empty: it is {} high and {} wide", [height, width]))?;
    b.with_rank(pixels, 4)
}

fn grey(b: &mut Builder, pixels: Value) -> Result<Value> {
    let mut sum = of(32768.0);
    for (channel, share) in LUMA.into_iter().enumerate() {
        sum = sum + of(b.slice_axis(pixels, 3, Span::new(channel, 1))?).cast(DType::I32) * share;
    }
    sum.with(ShiftRight, 16.0).cast(DType::U8).build(b)
}

fn pad(b: &mut Builder, pixels: Value, [down, across]: &[Placement; 2], byte: u8) -> Result<Value> {
    let side = |amount: fn(&Placement) -> Dim| vec![Dim::ZERO, amount(down), amount(across), Dim::ZERO];
    let (before, after) = (side(|it| it.before.clone()), side(|it| &it.length - &it.kept - &it.before));
    b.push(Op::Pad { before, after, value: Scalar::from_i64(DType::U8, byte.into()) }, &[pixels])
}
