//! Quantizes what integer products read, once for all the layers that read it alike.

use rustc_hash::FxHashMap;
use tensmith_ir::Function::{Add, Div, Max, Min, Mul, Neg, Round, Sub};
use tensmith_ir::{Builder, DType, Graph, NodeId, Op, Reduction, Result, Rewriter, Scalar, Tensor, Value};

use crate::rounding::Balance;
use crate::{Layer, Range, Scheme, Treatment, Watch};

#[derive(Clone, Copy, PartialEq)]
enum Parameters {
    Fixed(Range),
    PerRow,
    PerPicture,
}

/// How a layer wants its input.
#[derive(Clone, Copy, PartialEq)]
pub struct Reading<'a> {
    input: Watch,
    parameters: Parameters,
    balance: Option<&'a Balance>,
    /// A convolution whose channels are shifted. No one code then stands for 0, so its padding is quantized too.
    pads_for: Option<NodeId>,
}

impl<'a> Reading<'a> {
    pub fn new(layer: &Layer, treatment: &'a Treatment) -> Self {
        let parameters = match (treatment.scheme, treatment.range) {
            (Scheme::Int8Static, Some(range)) => Parameters::Fixed(range),
            _ if layer.is_pointwise() => Parameters::PerRow,
            _ => Parameters::PerPicture,
        };
        let balance =
            treatment.tuned.as_ref().map(|tuned| &tuned.balance).filter(|it| !it.factors.is_empty());
        let reading = Self { input: layer.input, parameters, balance, pads_for: None };
        Self {
            pads_for: (reading.is_shifted() && !layer.windows.is_empty()).then_some(layer.node),
            ..reading
        }
    }

    /// Whether it is static, and its bytes stand for the channels less a number each.
    pub fn is_shifted(&self) -> bool {
        matches!(self.parameters, Parameters::Fixed(_))
            && self.balance.is_some_and(|it| !it.shifts.is_empty())
    }
}

/// A product's input, balanced and in the form that its integer kernel takes.
#[derive(Clone, Copy)]
pub enum Operand {
    Plain(Value),
    /// With the convolution's padding in it.
    Padded(Value),
    /// With its channels last.
    Rows(Value),
    /// In units of each picture's `step`, which the result must be multiplied by.
    Steps {
        counts: Value,
        step: Value,
    },
}

/// The operands of a `Dequantize`.
type Codes = [Value; 3];

/// What has been built in one region, by the old graph's values.
#[derive(Default)]
struct Scope<'a> {
    codes: FxHashMap<Value, Vec<(Reading<'a>, Codes)>>,
    balanced: FxHashMap<Value, (&'a Balance, Value)>,
}

#[derive(Default)]
pub struct Activations<'a> {
    scopes: Vec<Scope<'a>>,
}

impl<'a> Activations<'a> {
    pub fn enter(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("nodes lie in a region")
    }

    pub fn for_product(&mut self, rewriter: &mut Rewriter<'_>, reading: Reading<'a>) -> Result<Operand> {
        if reading.balance.is_none() && is_quantized_already(rewriter.old, reading.input.value) {
            return rewriter.get(reading.input.value).map(Operand::Plain);
        }
        let [codes, step, zero_point] = self.codes(rewriter, reading)?;
        Ok(match reading.parameters {
            Parameters::Fixed(_) => {
                let input = rewriter.push(Op::Dequantize, &[codes, step, zero_point])?;
                if reading.pads_for.is_some() { Operand::Padded(input) } else { Operand::Plain(input) }
            }
            Parameters::PerRow => Operand::Rows(rewriter.push(Op::Dequantize, &[codes, step, zero_point])?),
            Parameters::PerPicture => {
                let one = rewriter.scalar_like(step, 1.0)?;
                Operand::Steps { counts: rewriter.push(Op::Dequantize, &[codes, one, zero_point])?, step }
            }
        })
    }

    /// The input of a static layer, from its bytes.
    pub fn for_addition(&mut self, rewriter: &mut Rewriter<'_>, reading: Reading<'a>) -> Result<Value> {
        let [codes, step, zero_point] = self.codes(rewriter, reading)?;
        let steps = channel_steps(rewriter, reading, codes, step)?;
        rewriter.push(Op::Dequantize, &[codes, steps, zero_point])
    }

    /// Builds a layer norm that gives the balanced input of a dynamic layer at no cost. Other readers undo that.
    pub fn normalize(&mut self, rewriter: &mut Rewriter<'_>, id: NodeId, reading: Reading<'a>) -> Result<()> {
        let (node, axis) = (&rewriter.old[id], reading.input.channel_axis);
        let suits = reading.parameters == Parameters::PerRow && axis + 1 == rewriter.old.rank(node.output());
        let Some(balance) = reading.balance.filter(|_| suits) else { return rewriter.copy(id) };
        let mut inputs = rewriter.get_all(&node.inputs)?;
        inputs[1] = per_channel(rewriter, Div, (inputs[1], 0), &balance.factors)?;
        inputs[2] = per_channel(rewriter, Sub, (inputs[2], 0), &balance.shifts)?;
        inputs[2] = per_channel(rewriter, Div, (inputs[2], 0), &balance.factors)?;
        let balanced = rewriter.push(node.op.clone(), &inputs)?;
        self.scope().balanced.insert(node.output(), (balance, balanced));
        let scaled = per_channel(rewriter, Mul, (balanced, axis), &balance.factors)?;
        let restored = per_channel(rewriter, Add, (scaled, axis), &balance.shifts)?;
        rewriter.set(node.output(), restored);
        Ok(())
    }

    fn codes(&mut self, rewriter: &mut Rewriter<'_>, reading: Reading<'a>) -> Result<Codes> {
        let value = reading.input.value;
        let mut built = self.scopes.iter().filter_map(|scope| scope.codes.get(&value)).flatten();
        if let Some((_, codes)) = built.find(|(other, _)| *other == reading) {
            return Ok(*codes);
        }
        let codes = match reading.parameters {
            Parameters::Fixed(range) => quantize_statically(rewriter, reading, range)?,
            Parameters::PerRow => {
                let balanced = self.balanced(rewriter, reading)?;
                let order = reading.input.channels_last(rewriter.old);
                let rows = rewriter.transpose(balanced, order)?;
                quantize_rows(rewriter, rows)?
            }
            Parameters::PerPicture => {
                let (balanced, is_signed) =
                    (self.balanced(rewriter, reading)?, may_be_negative(rewriter.old, value));
                quantize_pictures(rewriter, balanced, is_signed)?
            }
        };
        self.scope().codes.entry(value).or_default().push((reading, codes));
        Ok(codes)
    }

    fn balanced(&self, rewriter: &mut Rewriter<'_>, reading: Reading<'a>) -> Result<Value> {
        let Watch { value, channel_axis } = reading.input;
        let input = rewriter.get(value)?;
        let Some(balance) = reading.balance else { return Ok(input) };
        let mut built = self.scopes.iter().filter_map(|scope| scope.balanced.get(&value));
        if let Some((_, balanced)) = built.find(|(other, _)| *other == balance) {
            return Ok(*balanced);
        }
        let shifted = per_channel(rewriter, Sub, (input, channel_axis), &balance.shifts)?;
        let inverses: Vec<f32> = balance.factors.iter().map(|factor| factor.recip()).collect();
        per_channel(rewriter, Mul, (shifted, channel_axis), &inverses)
    }
}

/// Whether the model itself made the value from bytes, with one scale and zero point. Those never change.
pub fn is_quantized_already(graph: &Graph, value: Value) -> bool {
    graph.producer(value).is_some_and(|node| {
        node.op == Op::Dequantize
            && graph.dtype(node.inputs[0]).size() == 1
            && node.inputs[1..].iter().all(|&parameter| graph.ty(parameter).count().is_one())
    })
}

/// Combines each channel with its number, if there are any.
fn per_channel(
    builder: &mut Builder,
    function: tensmith_ir::Function,
    (value, axis): (Value, usize),
    numbers: &[f32],
) -> Result<Value> {
    if numbers.is_empty() {
        return Ok(value);
    }
    let numbers = along(builder, builder.rank(value), axis, numbers.to_vec())?;
    builder.push(function, &[value, numbers])
}

fn along(builder: &mut Builder, rank: usize, axis: usize, numbers: Vec<f32>) -> Result<Value> {
    let mut shape = vec![1; rank];
    shape[axis] = numbers.len();
    builder.constant(Tensor::new(shape, numbers))
}

/// The step of each channel of a static layer's input, before it is balanced.
fn channel_steps(builder: &mut Builder, reading: Reading<'_>, like: Value, step: Value) -> Result<Value> {
    let (Some(balance), Parameters::Fixed(range)) = (reading.balance, reading.parameters) else {
        return Ok(step);
    };
    let steps = balance.factors.iter().map(|factor| factor * range.step()).collect();
    along(builder, builder.rank(like), reading.input.channel_axis, steps)
}

fn quantize_statically(rewriter: &mut Rewriter<'_>, reading: Reading<'_>, range: Range) -> Result<Codes> {
    let mut input = rewriter.get(reading.input.value)?;
    if let Some(conv) = reading.pads_for {
        let (before, after) = rewriter.map_op(&rewriter.old[conv].op).take_padding(rewriter.rank(input));
        input = rewriter.push(Op::Pad { before, after, value: Scalar::from(0.0) }, &[input])?;
    }
    if let Some(balance) = reading.balance {
        input = per_channel(rewriter, Sub, (input, reading.input.channel_axis), &balance.shifts)?;
    }
    let step = rewriter.scalar_like(input, range.step().into())?;
    let zero_point = rewriter.constant(Scalar::from_i64(DType::U8, range.zero_point().into()))?;
    let steps = channel_steps(rewriter, reading, input, step)?;
    Ok([rewriter.push(Op::Quantize, &[input, steps, zero_point])?, step, zero_point])
}

fn quantize_rows(builder: &mut Builder, input: Value) -> Result<Codes> {
    let axes = [builder.rank(input) - 1];
    let lowest = builder.reduce(Reduction::Min, input, axes.to_vec())?;
    let highest = builder.reduce(Reduction::Max, input, axes.to_vec())?;
    let (low, high) = (builder.apply_scalar(Min, lowest, 0.0)?, builder.apply_scalar(Max, highest, 0.0)?);
    let width = builder.push(Sub, &[high, low])?;
    let step = builder.apply_scalar(Mul, width, 1.0 / 255.0)?;
    let step = builder.apply_scalar(Max, step, Range::FINEST_STEP.into())?;
    let depth = builder.push(Neg, &[low])?;
    let steps_down = builder.push(Div, &[depth, step])?;
    let steps_down = builder.push(Round, &[steps_down])?;
    let zero_point = builder.cast(steps_down, DType::U8)?;
    Ok([builder.push(Op::Quantize, &[input, step, zero_point])?, step, zero_point])
}

/// The zero point is fixed, so that a convolution can pad with it.
fn quantize_pictures(builder: &mut Builder, input: Value, is_signed: bool) -> Result<Codes> {
    let axes: Vec<usize> = (1..builder.rank(input)).collect();
    let mut reach = builder.reduce(Reduction::Max, input, axes.clone())?;
    if is_signed {
        let lowest = builder.reduce(Reduction::Min, input, axes)?;
        let depth = builder.push(Neg, &[lowest])?;
        reach = builder.push(Max, &[reach, depth])?;
    }
    let zero_point = if is_signed { 128 } else { 0 };
    let step = builder.apply_scalar(Mul, reach, 1.0 / f64::from(255 - zero_point))?;
    let step = builder.apply_scalar(Max, step, Range::FINEST_STEP.into())?;
    let zero_point = builder.constant(Scalar::from_i64(DType::U8, zero_point.into()))?;
    Ok([builder.push(Op::Quantize, &[input, step, zero_point])?, step, zero_point])
}

/// False for what comes from a ReLU, through clamps, pools and views.
fn may_be_negative(graph: &Graph, mut value: Value) -> bool {
    let is_not_negative = |value: &Value| {
        graph.as_constant(*value).and_then(Tensor::uniform).is_some_and(|number| number.to_f64() >= 0.0)
    };
    while let Some(node) = graph.producer(value) {
        match node.op {
            Op::Apply { function: Max } => return !node.inputs.iter().any(is_not_negative),
            Op::Apply { function: Min } if is_not_negative(&node.inputs[1]) => {}
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Pool { .. } => {}
            _ => break,
        }
        value = node.inputs[0];
    }
    true
}
