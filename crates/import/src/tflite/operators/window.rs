//! Pooling and resizing.

use tensmith_ir::DType::{F32, I64};
use tensmith_ir::Function::{Floor, Sqrt};
use tensmith_ir::{Dim, Error, Layout, Op, Reduction, Result, Value, Window, ensure};

use crate::compose::{self, Interpolation, Resize, Transform};
use crate::term::{Term, of};
use crate::tflite::node::Node;
use crate::tflite::quantized;

pub const LAYOUT: Layout = Layout::ChannelsLast;

/// Whether the first option asks for `SAME` padding rather than none.
pub fn is_same(node: &Node) -> Result<bool> {
    let padding = node.options().get::<u8>(0)?;
    ensure!(padding <= 1, "there is no padding {padding}");
    Ok(padding == 0)
}

pub fn pool_windows(node: &Node) -> Result<Vec<Window>> {
    let image = node.input_with_rank(0, 4)?;
    let window = |(axis, size, stride): (usize, usize, usize)| {
        let mut window = Window::new(node.positive(size, 0)?, node.positive(stride, 0)?, 0);
        if is_same(node)? {
            compose::same_padding(&mut window, &node.shape(image)[axis]);
        }
        Ok(window)
    };
    [(1, 4, 2), (2, 3, 1)].into_iter().map(window).collect()
}

pub fn max_pool(node: &mut Node) -> Result<Value> {
    let (image, windows, activation) = (node.input(0)?, pool_windows(node)?, node.activation(5)?);
    let largest = node.push(Op::Pool { reduction: Reduction::Max, windows, layout: LAYOUT }, &[image])?;
    if !node.is_quantized() {
        return node.build(activation.apply(of(largest)));
    }
    let (output, codes) = (node.output_parameters(0)?, quantized::unsigned(node, largest)?);
    node.build(output.clamp(of(codes), activation))
}

fn average(node: &mut Node, image: Value, finish: impl FnOnce(Term) -> Term) -> Result<Value> {
    let windows = pool_windows(node)?;
    let means = compose::average_pool(node, image, windows, LAYOUT)?;
    node.build(node.activation(5)?.apply(finish(of(means))))
}

pub fn average_pool(node: &mut Node) -> Result<Value> {
    average(node, node.input(0)?, |mean| mean)
}

pub fn l2_pool(node: &mut Node) -> Result<Value> {
    let image = node.input(0)?;
    let squares = node.build(of(image) * image)?;
    average(node, squares, |mean| mean.apply(Sqrt))
}

pub fn local_response_normalization(node: &mut Node) -> Result<Value> {
    let (x, options) = (node.input_with_rank(0, 4)?, node.options());
    let radius = usize::try_from(node.int(0)?).map_err(|_| Error::invalid("its radius is negative"))?;
    let number = |field| options.get::<f32>(field).map(f64::from);
    let (bias, alpha, beta) = (number(1)?, number(2)?, number(3)?);
    compose::LocalResponse { axis: 3, size: 2 * radius + 1, bias, alpha, beta }.apply(node, x)
}

/// What a resizing operator is asked for.
pub struct Resizing {
    pub image: Value,
    /// Each axis, with its length before and after.
    pub axes: [(usize, Dim, Dim); 2],
    pub aligns_corners: bool,
    pub has_half_pixels: bool,
}

impl Resizing {
    /// The two flags are in the options from `field` on.
    pub fn of(node: &mut Node, field: usize) -> Result<Self> {
        let (image, size) = (node.input_with_rank(0, 4)?, node.lengths(1)?);
        ensure!(size.len() == 2, "its size must have two numbers");
        Ok(Self {
            image,
            axes: [1, 2].map(|axis| (axis, node.length(image, axis), size[axis - 1].clone())),
            aligns_corners: node.options().flag(field)?,
            has_half_pixels: node.options().flag(field + 1)?,
        })
    }

    pub fn bilinear(node: &mut Node) -> Result<Self> {
        let resizing = Self::of(node, 2)?;
        ensure!(!(resizing.aligns_corners && resizing.has_half_pixels), "it aligns both corners and centres");
        Ok(resizing)
    }

    /// The two lengths whose ratio is the distance in the image between neighbours in the result.
    pub fn spacing(&self, from: &Dim, to: &Dim) -> [Dim; 2] {
        let ends = if self.aligns_corners { Dim::ONE.less_than(to) } else { Dim::ZERO };
        [from - &ends, to - ends]
    }

    /// Where in the image each position of the result lies, in `f32`, before any half pixel is taken off.
    pub fn coordinates(&self, node: &mut Node, from: &Dim, to: &Dim) -> Result<Term> {
        let ([span, steps], positions) = (self.spacing(from, to), node.iota(to)?);
        let offset = if self.has_half_pixels { 0.5 } else { 0.0 };
        Ok((of(positions).cast(F32) + offset) * (of(span).cast(F32) / steps))
    }
}

pub fn resize_nearest(node: &mut Node) -> Result<Value> {
    let resizing = Resizing::of(node, 0)?;
    resizing.axes.iter().rev().try_fold(resizing.image, |image, (axis, from, to)| {
        let places = resizing.coordinates(node, from, to)?.build(node)?;
        let nearest =
            if resizing.aligns_corners { quantized::round(node, places)? } else { of(places).apply(Floor) };
        let indices = node.build(nearest.cast(I64).min(from - 1))?;
        node.gather(image, indices, *axis)
    })
}

pub fn resize_bilinear(node: &mut Node) -> Result<Value> {
    let Resizing { image, axes, aligns_corners, has_half_pixels } = Resizing::bilinear(node)?;
    let transform = match (aligns_corners, has_half_pixels) {
        (true, _) => Transform::AlignCorners,
        (_, true) => Transform::HalfPixel,
        _ => Transform::Asymmetric,
    };
    let settings = Resize { mode: Interpolation::Linear, transform, ..Resize::default() };
    compose::resize(node, image, &settings, &axes.map(|(axis, _, to)| (axis, to)))
}
