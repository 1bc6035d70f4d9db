//! The rules of the primitives that have no window and no product.

use super::{Results, Site, common_shape, one};
use crate::{
    Check, Condition, DType, Dim, Formula, Function, HostCall, HostResult, Interval, Reduction, Result,
    Scalar, Span, Tensor, Type, ensure,
};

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
