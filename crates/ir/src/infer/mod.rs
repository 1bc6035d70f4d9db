//! The type rules that the op table names.
//!
//! A rule demands structural equality wherever dimensions must agree. What else it needs of them (an axis long
//! enough, the same number of elements) it leaves as a [`Check`], which the builder proves or guards.

use crate::{
    Check, Condition, DType, Dim, Error, Float, Formula, Function, HostCall, HostResult, Interval, Layout,
    Op, Reduction, Result, Scalar, Span, Tensor, Type, Window, ensure, limits,
};

/// Where a rule is applied.
pub struct Site<'a> {
    operands: &'a [&'a Type],
    checks: Vec<Check>,
    define: &'a mut dyn FnMut(Interval) -> Dim,
}

/// The types of an op's results, and what must hold for them to be right. `define` makes a new symbol.
pub fn infer(
    op: &Op,
    operands: &[&Type],
    define: &mut dyn FnMut(Interval) -> Dim,
) -> Result<(Vec<Type>, Vec<Check>)> {
    ensure!(
        op.operand_counts().contains(&operands.len()),
        "{} cannot take {} operands",
        op.name(),
        operands.len()
    );
    let valid = op.dims().iter().all(Dim::is_valid);
    let mut site = Site { operands, checks: Vec::new(), define };
    let results = if valid { op.apply_rule(&mut site)? } else { return Err(overflow()) };
    results.iter().try_for_each(within_limits)?;
    let valid = site.checks.iter().all(|check| check.condition.is_valid());
    if valid { Ok((results, site.checks)) } else { Err(overflow()) }
}

pub fn overflow() -> Error {
    Error::limit(
        "the arithmetic on its shapes overflows, or is too involved; try binding dimensions with --dim",
    )
}

pub fn within_limits(ty: &Type) -> Result<()> {
    if ty.rank() > limits::RANK {
        return Err(Error::limit(format!(
            "a tensor has {} axes, and the limit is {}",
            ty.rank(),
            limits::RANK
        )));
    }
    ensure!(ty.shape.iter().all(|dim| dim.range().max >= 0), "{ty} has a negative dimension");
    // Empty axes count as 1, so that no product of some of the dimensions overflows either.
    let bytes = Dim::product(ty.shape.iter().filter(|dim| !dim.is_zero())) * ty.dtype.size();
    if bytes.is_valid() { Ok(()) } else { Err(overflow()) }
}

type Results = Result<Vec<Type>>;

fn one(dtype: DType, shape: Vec<Dim>) -> Results {
    Ok(vec![Type::new(dtype, shape)])
}

impl<'a> Site<'a> {
    fn first(&self) -> &'a Type {
        self.operands[0]
    }

    fn first_with_axis(&self, axis: usize) -> Result<&'a Type> {
        ensure!(axis < self.first().rank(), "{} has no axis {axis}", self.first());
        Ok(self.first())
    }

    fn check<'d>(&mut self, condition: Condition, message: &str, values: impl IntoIterator<Item = &'d Dim>) {
        self.checks.push(Check::new(condition, message, values));
    }

    fn non_negative<'d>(&mut self, what: &str, dims: impl IntoIterator<Item = &'d Dim>) {
        for dim in dims.into_iter().filter(|dim| dim.range().min < 0) {
            self.check(
                Condition::AtMost(Dim::ZERO, dim.clone()),
                &format!("{what} is negative: {{}}"),
                [dim],
            );
        }
    }

    /// The operands' common element type, which is a number's.
    fn numeric(&self, count: usize) -> Result<DType> {
        let dtype = self.first().dtype;
        ensure!(dtype != DType::Bool, "it needs numbers, not {}", self.first());
        for operand in self.operands.iter().take(count) {
            ensure!(operand.dtype == dtype, "{} and {operand} have different element types", self.first());
        }
        Ok(dtype)
    }

    fn float(&self, count: usize) -> Result<DType> {
        ensure!(self.first().dtype.is_float(), "it needs floats, not {}", self.first());
        self.numeric(count)
    }

    /// Whether the operands are `u8` activations, `i8` weights and perhaps an `i32` bias.
    fn is_integer_product(&self) -> bool {
        self.operands
            .iter()
            .zip([DType::U8, DType::I8, DType::I32])
            .all(|(operand, dtype)| operand.dtype == dtype)
    }

    fn bias(&self, length: &Dim) -> Result<()> {
        if let Some(bias) = self.operands.get(2) {
            ensure!(bias.shape == [length.clone()], "the bias is {bias}, but there are {length} outputs");
        }
        Ok(())
    }

    /// The image's type, after checking that the windows suit it.
    fn image(&self, windows: &[Window]) -> Result<&'a Type> {
        let image = self.first();
        ensure!(
            !windows.is_empty() && image.rank() == windows.len() + 2,
            "a window with {} axes does not suit {image}",
            windows.len()
        );
        for Window { size, stride, dilation, .. } in windows {
            ensure!(
                [size, stride, dilation]
                    .iter()
                    .all(|&&each| (1..=limits::DIMENSION as usize).contains(&each)),
                "a window has size {size}, stride {stride} and dilation {dilation}; each must be a positive int32"
            );
        }
        Ok(image)
    }

    fn slide(&mut self, windows: &[Window], layout: Layout) -> Result<Vec<Dim>> {
        let mut shape = self.image(windows)?.shape.clone();
        for (axis, window) in layout.spatial_axes(shape.len()).zip(windows) {
            self.non_negative("the padding", [&window.before, &window.after]);
            let (extent, padded) = (window.extent(), &shape[axis] + &window.before + &window.after);
            let message =
                "a window of {} does not fit into an axis of {}, padding included; use a larger input";
            self.check(Condition::AtMost(extent.clone(), padded.clone()), message, [&extent, &padded]);
            shape[axis] = window.positions(&shape[axis]);
        }
        Ok(shape)
    }

    /// The two channel counts of a convolution's weights.
    fn filters(&self, windows: &[Window], groups: usize) -> Result<(&'a Dim, &'a Dim)> {
        let weights = self.operands[1];
        let sizes: Vec<Dim> = windows.iter().map(|window| window.size.into()).collect();
        ensure!(
            weights.shape.get(2..) == Some(&sizes),
            "the weights are {weights}, but the window is {sizes:?}"
        );
        if weights.static_shape().is_none() {
            return Err(Error::unsupported(format!(
                "the weights are {weights}; bind their dimensions with --dim"
            )));
        }
        ensure!(
            groups > 0 && weights.shape[0].floor_div(groups) * groups == weights.shape[0],
            "the weights are {weights}, which cannot be split into {groups} groups"
        );
        Ok((&weights.shape[0], &weights.shape[1]))
    }
}

/// The shape of an elementwise result.
fn common_shape(operands: &[&Type]) -> Result<Vec<Dim>> {
    let mut shape = vec![Dim::ONE; operands.iter().map(|operand| operand.rank()).max().unwrap_or(0)];
    for operand in operands.iter().filter(|operand| operand.rank() > 0) {
        let mut fits = operand.rank() == shape.len();
        for (common, dim) in shape.iter_mut().zip(&operand.shape).filter(|(_, dim)| !dim.is_one()) {
            fits &= common.is_one() || common == dim;
            *common = dim.clone();
        }
        ensure!(fits, "{operand} does not match the other operands");
    }
    Ok(shape)
}

/// The result of a formula that must leave the shape of its first operand as it is.
fn transforms(formula: &Formula, subject: &Type, others: &[&Type]) -> Result<Type> {
    let operands = [&[subject], others].concat();
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
    let result = Type::new(formula.result(&dtypes)?, common_shape(&operands)?);
    ensure!(result.shape == subject.shape, "a formula changes {subject} into {result}");
    Ok(result)
}

/// Checks a formula that must leave the element type as it is, too.
fn preserves(formula: &Formula, subject: &Type, others: &[&Type]) -> Result<()> {
    let result = transforms(formula, subject, others)?;
    ensure!(result == *subject, "a formula changes {subject} into {result}");
    Ok(())
}

pub fn constant(_: &mut Site<'_>, value: &Tensor) -> Results {
    Ok(vec![value.ty()])
}

pub fn dims(site: &mut Site<'_>, dtype: &DType, shape: &[usize], values: &[Dim]) -> Results {
    let ty = Type::new(*dtype, shape.iter().map(|&length| length.into()).collect());
    ensure!(
        matches!(dtype, DType::I32 | DType::I64 | DType::Bool) && ty.count() == values.len().into(),
        "{ty} cannot hold {} dimensions",
        values.len()
    );
    // Expressions do not wrap, so they stand for `i32` elements only as long as they fit.
    for value in values.iter().filter(|_| *dtype == DType::I32) {
        for condition in fits_i32(value) {
            site.check(condition, "the arithmetic on its shapes overflows int32: {}", [value]);
        }
    }
    Ok(vec![ty])
}

pub fn fits_i32(value: &Dim) -> [Condition; 2] {
    [Condition::AtMost(i32::MIN.into(), value.clone()), Condition::AtMost(value.clone(), i32::MAX.into())]
}

pub fn iota(site: &mut Site<'_>, length: &Dim) -> Results {
    site.non_negative("the length", [length]);
    one(DType::I64, vec![length.clone()])
}

pub fn apply(site: &mut Site<'_>, function: &Function) -> Results {
    let dtypes: Vec<DType> = site.operands.iter().map(|operand| operand.dtype).collect();
    one(function.result(&dtypes)?, common_shape(site.operands)?)
}

pub fn cast(site: &mut Site<'_>, to: &DType) -> Results {
    one(*to, site.first().shape.clone())
}

pub fn bitcast(site: &mut Site<'_>, to: &DType) -> Results {
    let fits = site.numeric(1)?.size() == to.size() && *to != DType::Bool;
    ensure!(fits, "the bits of {} are not those of {}", site.first(), to.numpy_name());
    cast(site, to)
}

pub fn reshape(site: &mut Site<'_>, shape: &[Dim]) -> Results {
    let from = site.first();
    site.non_negative("a dimension", shape.iter().filter(|dim| !from.shape.contains(dim)));
    let holes = |rank: usize| vec!["{}"; rank].join(", ");
    let message = format!("cannot reshape [{}] to [{}]", holes(from.rank()), holes(shape.len()));
    site.check(Condition::Equal(from.count(), Dim::product(shape)), &message, from.shape.iter().chain(shape));
    one(from.dtype, shape.to_vec())
}

pub fn transpose(site: &mut Site<'_>, order: &[usize]) -> Results {
    let from = site.first();
    ensure!(
        order.len() == from.rank() && (0..order.len()).all(|axis| order.contains(&axis)),
        "{order:?} is not an order of the axes of {from}"
    );
    one(from.dtype, order.iter().map(|&axis| from.shape[axis].clone()).collect())
}

pub fn broadcast(site: &mut Site<'_>, shape: &[Dim]) -> Results {
    let from = site.first();
    ensure!(from.rank() == shape.len(), "cannot broadcast {from} to {} axes", shape.len());
    for (axis, (old, new)) in from.shape.iter().zip(shape).enumerate().filter(|(_, (old, new))| old != new) {
        site.non_negative("a dimension", [new]);
        let message = format!(
            "the operands' shapes do not match: axis {axis} has length {{}} in one and {{}} in another"
        );
        site.check(Condition::Broadcasts(old.clone(), new.clone()), &message, [old, new]);
    }
    one(from.dtype, shape.to_vec())
}

pub fn slice(site: &mut Site<'_>, spans: &[Span]) -> Results {
    let from = site.first();
    ensure!(spans.len() == from.rank(), "{} spans do not suit {from}", spans.len());
    for (span, size) in spans.iter().zip(&from.shape).filter(|(span, size)| **span != Span::new(0, *size)) {
        let Span { start, length, step } = span;
        ensure!(*step != 0, "a slice's step is 0");
        site.non_negative("a slice's length", [length]);
        // An empty span may start anywhere.
        let taken = length.minimum(1);
        let last = start + (length - 1) * *step;
        let (low, high) = if *step > 0 { (start, &last) } else { (&last, start) };
        let message = "a slice of {} elements from position {} does not fit into an axis of {}";
        for slack in [low.clone(), size - high - 1].into_iter().filter(|slack| !Dim::ZERO.is_at_most(slack)) {
            site.check(Condition::AtMost(Dim::ZERO, slack * &taken), message, [length, start, size]);
        }
    }
    one(from.dtype, spans.iter().map(|span| span.length.clone()).collect())
}

pub fn concat(site: &mut Site<'_>, axis: &usize) -> Results {
    let first = site.first_with_axis(*axis)?;
    let mut shape = first.shape.clone();
    for operand in &site.operands[1..] {
        let agrees = |each: usize| each == *axis || operand.shape[each] == first.shape[each];
        ensure!(
            operand.dtype == first.dtype && operand.rank() == first.rank() && (0..first.rank()).all(agrees),
            "cannot join {first} and {operand} along axis {axis}"
        );
        shape[*axis] = &shape[*axis] + &operand.shape[*axis];
    }
    one(first.dtype, shape)
}

pub fn pad(site: &mut Site<'_>, before: &[Dim], after: &[Dim], value: &Scalar) -> Results {
    let from = site.first();
    ensure!(
        before.len() == from.rank() && after.len() == from.rank() && value.dtype() == from.dtype,
        "the padding does not suit {from}"
    );
    site.non_negative("the padding", before.iter().chain(after));
    one(from.dtype, (0..from.rank()).map(|axis| &from.shape[axis] + &before[axis] + &after[axis]).collect())
}

pub fn gather(site: &mut Site<'_>, axis: &usize) -> Results {
    let (data, indices) = (site.first_with_axis(*axis)?, site.operands[1]);
    ensure!(
        matches!(indices.dtype, DType::I32 | DType::I64),
        "the indices are {indices}, not int32 or int64"
    );
    one(data.dtype, [&data.shape[..*axis], &indices.shape, &data.shape[axis + 1..]].concat())
}

/// Checks a formula that makes one element of two.
fn combines(formula: &Formula, dtype: DType) -> Result<()> {
    let result = formula.result(&[dtype, dtype])?;
    ensure!(result == dtype, "a formula changes {dtype} into {result}");
    Ok(())
}

pub fn scatter(site: &mut Site<'_>, axis: &usize, combine: &Formula) -> Results {
    let (taken, updates) = (gather(site, axis)?.remove(0), site.operands[2]);
    ensure!(*updates == taken, "the updates are {updates}, but must be {taken}");
    combines(combine, taken.dtype)?;
    Ok(vec![site.first().clone()])
}

pub fn non_zero(site: &mut Site<'_>) -> Results {
    let count = (site.define)(Interval::DIMENSION);
    one(DType::I64, vec![site.first().rank().into(), count])
}

pub fn reduce(site: &mut Site<'_>, reduction: &Reduction, axes: &[usize]) -> Results {
    let mut result = site.first().clone();
    ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} repeat or are not in order");
    if !matches!(reduction, Reduction::Min | Reduction::Max) {
        site.numeric(1)?;
    }
    for &axis in axes {
        site.first_with_axis(axis)?;
        result.shape[axis] = Dim::ONE;
    }
    Ok(vec![result])
}

pub fn arg_reduce(site: &mut Site<'_>, reduction: &Reduction, axis: &usize, _last: &bool) -> Results {
    ensure!(matches!(reduction, Reduction::Min | Reduction::Max), "a {reduction} has no position");
    site.numeric(1)?;
    let mut shape = site.first_with_axis(*axis)?.shape.clone();
    let length = std::mem::replace(&mut shape[*axis], Dim::ONE);
    site.check(Condition::AtMost(Dim::ONE, length), "an empty axis has no extreme element", []);
    one(DType::I64, shape)
}

pub fn pool(site: &mut Site<'_>, reduction: &Reduction, windows: &[Window], layout: &Layout) -> Results {
    ensure!(matches!(reduction, Reduction::Sum | Reduction::Max), "pooling cannot take a {reduction}");
    one(site.numeric(1)?, site.slide(windows, *layout)?)
}

pub fn scan(site: &mut Site<'_>, axis: &usize, combine: &Formula) -> Results {
    combines(combine, site.first_with_axis(*axis)?.dtype)?;
    Ok(vec![site.first().clone()])
}

pub fn sort(site: &mut Site<'_>, _descending: &bool, count: &Dim) -> Results {
    let mut shape = site.first_with_axis(0)?.shape.clone();
    let length = std::mem::replace(&mut shape[site.first().rank() - 1], count.clone());
    site.non_negative("the count", [count]);
    let message = "cannot take {} elements of an axis of {}";
    site.check(Condition::AtMost(count.clone(), length.clone()), message, [count, &length]);
    one(DType::I64, shape)
}

pub fn suppress(site: &mut Site<'_>) -> Results {
    let count = &site.first_with_axis(0)?.shape[0];
    let wanted = [
        Type::new(DType::F32, vec![count.clone(), 4.into()]),
        Type::new(DType::I64, vec![count.clone()]),
        Type::new(DType::F32, Vec::new()),
        Type::new(DType::I64, Vec::new()),
    ];
    for (&operand, wanted) in site.operands.iter().zip(&wanted) {
        ensure!(operand == wanted, "an operand is {operand}, but must be {wanted}");
    }
    one(DType::Bool, vec![count.clone()])
}

pub fn matmul(site: &mut Site<'_>) -> Results {
    let (a, b) = (site.first(), site.operands[1]);
    let dtype = if site.is_integer_product() { DType::I32 } else { site.numeric(3)? };
    let mismatch = || Error::invalid(format!("cannot multiply {a} by {b}"));
    let ([a_batch @ .., rows, depth], [b_batch @ .., b_depth, columns]) = (&a.shape[..], &b.shape[..]) else {
        return Err(mismatch());
    };
    if depth != b_depth || !(b_batch.is_empty() || a_batch.len() == b_batch.len()) {
        return Err(mismatch());
    }
    let batches = [a_batch, b_batch].map(|batch| Type::new(dtype, batch.to_vec()));
    let batch = common_shape(&[&batches[0], &batches[1]]).map_err(|_| mismatch())?;
    site.bias(columns)?;
    one(dtype, [batch, vec![rows.clone(), columns.clone()]].concat())
}

pub fn conv(site: &mut Site<'_>, windows: &[Window], groups: &usize, layout: &Layout) -> Results {
    let mut shape = site.slide(windows, *layout)?;
    let (outputs, inputs) = site.filters(windows, *groups)?;
    let channels = layout.channel_axis(shape.len());
    ensure!(
        shape[channels] == inputs * *groups,
        "{} does not have {} channels",
        site.first(),
        inputs * *groups
    );
    site.bias(outputs)?;
    shape[channels] = outputs.clone();
    one(if site.is_integer_product() { DType::I32 } else { site.float(3)? }, shape)
}

pub fn conv_transpose(site: &mut Site<'_>, windows: &[Window], groups: &usize, layout: &Layout) -> Results {
    let mut shape = site.image(windows)?.shape.clone();
    let (inputs, outputs) = site.filters(windows, *groups)?;
    let channels = layout.channel_axis(shape.len());
    ensure!(shape[channels] == *inputs, "{} does not have {inputs} channels", site.first());
    shape[channels] = outputs * *groups;
    site.bias(&shape[channels])?;
    for (axis, window) in layout.spatial_axes(shape.len()).zip(windows) {
        site.check(Condition::AtMost(Dim::ONE, shape[axis].clone()), "the image is empty", []);
        shape[axis] = (&shape[axis] - 1) * window.stride + window.extent() - &window.before - &window.after;
        site.non_negative("a dimension", [&shape[axis]]);
    }
    one(site.float(3)?, shape)
}

pub fn resample(site: &mut Site<'_>, axis: &usize) -> Results {
    let (data, indices, weights) = (site.first_with_axis(*axis)?, site.operands[1], site.operands[2]);
    ensure!(
        indices.dtype == DType::I64
            && indices.rank() == 2
            && *weights == Type::new(data.dtype, indices.shape.clone()),
        "{indices} and {weights} are not indices and weights for {data}"
    );
    let mut shape = data.shape.clone();
    let length = std::mem::replace(&mut shape[*axis], indices.shape[0].clone());
    site.check(Condition::AtMost(shape[*axis].minimum(1), length), "cannot resize an empty axis", []);
    one(site.float(1)?, shape)
}

pub fn resample_pixels(site: &mut Site<'_>, axis: &usize) -> Results {
    let (pixels, starts, weights) = (site.first(), site.operands[1], site.operands[2]);
    ensure!(
        pixels.dtype == DType::U8 && *axis < pixels.rank().saturating_sub(1),
        "{pixels} are not bytes with channels after axis {axis}"
    );
    ensure!(
        weights.dtype == DType::I32
            && weights.rank() == 2
            && *starts == Type::new(DType::I64, weights.shape[..1].to_vec()),
        "{starts} and {weights} are not starts and weights"
    );
    let (mut shape, taps) = (pixels.shape.clone(), &weights.shape[1]);
    let length = std::mem::replace(&mut shape[*axis], starts.shape[0].clone());
    let fits = Condition::AtMost(taps.clone(), length.clone());
    site.check(fits, "a filter of {} pixels does not fit into {}", [taps, &length]);
    one(DType::U8, shape)
}

pub fn guard(_: &mut Site<'_>, _: &Check) -> Results {
    Ok(Vec::new())
}

pub fn bind(site: &mut Site<'_>, range: &Interval) -> Results {
    ensure!(*site.first() == Type::new(DType::I64, Vec::new()), "{} is not an int64 scalar", site.first());
    ensure!(range.min <= range.max, "the range from {} to {} is empty", range.min, range.max);
    (site.define)(*range);
    Ok(Vec::new())
}

/// The results of `if` and `while` come from their regions, so this checks only the condition.
pub fn control(site: &mut Site<'_>) -> Results {
    ensure!(
        *site.first() == Type::new(DType::Bool, Vec::new()),
        "the condition {} is not a bool scalar",
        site.first()
    );
    Ok(Vec::new())
}

pub fn map(site: &mut Site<'_>, formula: &Formula) -> Results {
    let dtypes: Vec<DType> = site.operands.iter().map(|operand| operand.dtype).collect();
    one(formula.result(&dtypes)?, common_shape(site.operands)?)
}

pub fn fused(site: &mut Site<'_>, producer: &Op, arity: &usize, epilogue: &Formula) -> Results {
    let fusible = matches!(producer, Op::MatMul | Op::Conv { .. } | Op::Pool { .. });
    ensure!(
        fusible && *arity <= site.operands.len(),
        "{} of {arity} operands has no epilogue",
        producer.name()
    );
    let (own, extra) = site.operands.split_at(*arity);
    let (results, checks) = infer(producer, own, site.define)?;
    site.checks.extend(checks);
    Ok(vec![transforms(epilogue, &results[0], extra)?])
}

pub fn narrow(site: &mut Site<'_>) -> Results {
    ensure!(site.first().dtype == DType::F32, "it needs float32, not {}", site.first());
    cast(site, &DType::F16)
}

pub fn activation(site: &mut Site<'_>) -> Results {
    one(site.float(1)?, site.first().shape.clone())
}

pub fn gelu(site: &mut Site<'_>, _approximate: &bool) -> Results {
    activation(site)
}

pub fn quantize(site: &mut Site<'_>) -> Results {
    let (x, scale, zero_point) = (site.first(), site.operands[1], site.operands[2]);
    let narrow = zero_point.dtype.is_integer() && zero_point.dtype.size() <= 2;
    ensure!(
        x.dtype == DType::F32 && scale.dtype == DType::F32 && narrow,
        "cannot quantize {x} with the scale {scale} and the zero point {zero_point}"
    );
    one(zero_point.dtype, common_shape(site.operands)?)
}

pub fn dequantize(site: &mut Site<'_>) -> Results {
    let (codes, scale, zero_point) = (site.first(), site.operands[1], site.operands[2]);
    let narrow = codes.dtype.is_integer() && codes.dtype.size() <= 4;
    ensure!(
        narrow && scale.dtype == DType::F32 && zero_point.dtype == codes.dtype,
        "cannot dequantize {codes} with the scale {scale} and the zero point {zero_point}"
    );
    one(DType::F32, common_shape(site.operands)?)
}

pub fn decode(site: &mut Site<'_>, four_bits: &bool, _at_load: &bool) -> Results {
    let (codes, scales) = (site.first(), site.operands[1]);
    let typed = codes.dtype == DType::I8 || (codes.dtype == DType::F16 && !four_bits);
    let divides = codes.static_shape().zip(scales.static_shape()).is_some_and(|(lengths, blocks)| {
        lengths.len() == blocks.len()
            && lengths.iter().zip(&blocks).all(|(length, &blocks)| length.is_multiple_of(blocks))
    });
    ensure!(typed && scales.dtype == DType::F32 && divides, "cannot decode {codes} with the scales {scales}");
    ensure!(site.operands[2..].iter().all(|&each| each == scales), "the zero points must be {scales} too");
    one(DType::F32, codes.shape.clone())
}

pub fn round_blocks(site: &mut Site<'_>) -> Results {
    let (data, block) = (site.first(), Op::ROUNDED_BLOCK);
    let fits = data.shape.last().and_then(Dim::as_usize).is_some_and(|length| length.is_multiple_of(block));
    ensure!(fits && data.dtype == DType::F32, "the rows of {data} are not blocks of {block} floats");
    activation(site)
}

pub fn softmax(site: &mut Site<'_>, axis: &usize) -> Results {
    site.first_with_axis(*axis)?;
    activation(site)
}

pub fn layer_norm(site: &mut Site<'_>, _epsilon: &Float) -> Results {
    let data = site.first_with_axis(0)?;
    for operand in &site.operands[1..] {
        ensure!(operand.shape == data.shape[data.rank() - 1..], "{operand} does not suit the rows of {data}");
    }
    one(site.float(3)?, data.shape.clone())
}

pub fn attention(site: &mut Site<'_>, scores: &Formula, weights: &Formula, _rounded: &bool) -> Results {
    let (q, k, v, dtype) = (site.first(), site.operands[1], site.operands[2], site.float(3)?);
    let mismatch = || Error::invalid(format!("{q}, {k} and {v} are not queries, keys and values"));
    let ([batch @ .., queries, depth], [k_batch @ .., keys, k_depth], [v_batch @ .., values, width]) =
        (&q.shape[..], &k.shape[..], &v.shape[..])
    else {
        return Err(mismatch());
    };
    let fits = |other: &[Dim]| {
        other.len() == batch.len() && other.iter().zip(batch).all(|(a, b)| a == b || a.is_one())
    };
    if depth != k_depth || keys != values || !fits(k_batch) || !fits(v_batch) {
        return Err(mismatch());
    }
    let matrix = Type::new(dtype, [batch, &[queries.clone(), keys.clone()]].concat());
    preserves(scores, &matrix, &site.operands[3..])?;
    preserves(weights, &matrix, &[])?;
    one(dtype, [batch, &[queries.clone(), width.clone()]].concat())
}

pub fn send(_: &mut Site<'_>, _: &HostCall) -> Results {
    one(DType::Bool, Vec::new())
}

pub fn wait(_: &mut Site<'_>, _: &[HostResult]) -> Results {
    one(DType::Bool, Vec::new())
}

pub fn receive(site: &mut Site<'_>, _: &usize, result: &HostResult) -> Results {
    let length = |&length: &i64| if length < 0 { (site.define)(Interval::DIMENSION) } else { length.into() };
    one(result.dtype, result.shape.iter().map(length).collect())
}
