//! The type rules that the op table names.
//!
//! A rule demands structural equality wherever dimensions must agree. What else it needs of them (an axis long
//! enough, the same number of elements) it leaves as a [`Check`], which the builder proves or guards.

mod composite;
mod linear;
mod primitive;

pub use self::composite::*;
pub use self::linear::*;
pub use self::primitive::*;
use crate::{Check, Condition, DType, Dim, Error, Interval, Op, Result, Type, ensure, limits};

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
