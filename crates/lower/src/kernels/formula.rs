//! Emits formulas, over scalars or over vectors.

use tensmith_ir::{DType, Dim, Expr, Formula, Function, Scalar};
use tensmith_kernel::{Binary, Unary, Val};
use tensmith_target::Machine;

use super::chunk::Width;
use super::element;

/// The instructions that a formula may take if each sum of a tile is to get a copy of it.
const TILE_FORMULA_SIZE: usize = 96;
/// Adding this to a small float leaves the nearest integer in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// What a formula starts from.
#[derive(Clone, Copy)]
pub enum Leaf {
    Operand(usize),
    /// With its line's position.
    Constant(usize, Scalar),
}

/// The constants that are better passed at run time, with their lines' positions. Scales and shifts differ from
/// layer to layer, and would keep layers from sharing their code.
pub fn parameters(formula: &Formula) -> Vec<(usize, Scalar)> {
    let parameter = |(position, line): (usize, &Expr)| match line {
        Expr::Constant(scalar) if scalar.dtype() == DType::F32 && scalar.bits() != 0 => {
            Some((position, *scalar))
        }
        _ => None,
    };
    formula.lines.iter().enumerate().filter_map(parameter).collect()
}

/// Emits a formula whose operands have these types, for its result to be stored: the bits of a byte's register
/// above the byte are arbitrary.
pub fn evaluate<'e>(formula: &Formula, dtypes: &[DType], leaf: impl FnMut(Leaf) -> Val<'e>) -> Val<'e> {
    emit(formula, dtypes, false, leaf)
}

/// The same for the epilogue of a sum. If all its functions are continuous, the steps of a polynomial may be rounded
/// once in place of twice, as the sum's own are. Elsewhere that could change an integer.
pub fn evaluate_after_sum<'e>(
    formula: &Formula,
    dtypes: &[DType],
    leaf: impl FnMut(Leaf) -> Val<'e>,
) -> Val<'e> {
    use Function::{Add, Max, Min, Mul, Sub};
    let is_continuous = |line: &Expr| {
        matches!(
            line,
            Expr::Operand(_)
                | Expr::Constant(_)
                | Expr::Cast(_, DType::F32)
                | Expr::Apply(Add | Sub | Mul | Min | Max, _)
        )
    };
    emit(formula, dtypes, formula.lines.iter().all(is_continuous), leaf)
}

fn emit<'e>(
    formula: &Formula,
    dtypes: &[DType],
    may_fuse: bool,
    mut leaf: impl FnMut(Leaf) -> Val<'e>,
) -> Val<'e> {
    let types = formula.types(dtypes).expect("the graph is well typed");
    let is_number = |at: usize| matches!(formula.lines[at], Expr::Constant(c) if c.dtype().is_float() && !c.to_f64().is_nan());
    let (mut values, mut is_integral): (Vec<Val<'e>>, Vec<bool>) = Default::default();
    for (position, line) in formula.lines.iter().enumerate() {
        values.push(match *line {
            Expr::Operand(number) => leaf(Leaf::Operand(number)),
            Expr::Constant(scalar) => leaf(Leaf::Constant(position, scalar)),
            // The instruction lets its first operand's NaN through, which is enough if the second is a number.
            Expr::Apply(function @ (Function::Min | Function::Max), ref at)
                if at.iter().any(|&at| is_number(at)) =>
            {
                let (any, number) = if is_number(at[1]) { (at[0], at[1]) } else { (at[1], at[0]) };
                values[any]
                    .binary(if function == Function::Min { Binary::Min } else { Binary::Max }, values[number])
            }
            Expr::Apply(Function::Add, ref at)
                if may_fuse
                    && types[position] == DType::F32
                    && is_number(at[1])
                    && let Expr::Apply(Function::Mul, factors) = &formula.lines[at[0]]
                    && factors.iter().all(|&factor| matches!(formula.lines[factor], Expr::Apply(..))) =>
            {
                values[factors[0]].mul_add(values[factors[1]], values[at[1]])
            }
            Expr::Apply(function, ref at) => element::apply(
                function,
                types[at[at.len() - 1]],
                &at.iter().map(|&at| values[at]).collect::<Vec<_>>(),
            ),
            Expr::Cast(at, to @ (DType::U8 | DType::I8)) if types[at] == DType::F32 && is_integral[at] => {
                let unrounded =
                    if let Expr::Apply(Function::Round, inner) = &formula.lines[at] { inner[0] } else { at };
                let bits = nearest_byte(values[unrounded], to);
                if position + 1 == formula.lines.len() { bits } else { bits - ROUNDER.to_bits() as i32 }
            }
            // A byte that goes straight back to a float need never be an integer.
            Expr::Cast(at, DType::F32) if let Some(number) = rounded_to_u8(formula, &types, at) => {
                values[number].like(0).max(values[number]).min(255).unary(Unary::Round)
            }
            Expr::Cast(at, to) => element::cast(values[at], types[at], to),
        });
        is_integral.push(match line {
            Expr::Constant(scalar) => scalar.to_f64().fract() == 0.0,
            Expr::Cast(at, _) => types[*at].is_integer(),
            Expr::Apply(Function::Round | Function::Floor | Function::Ceil, _) => true,
            Expr::Apply(Function::Add | Function::Min | Function::Max, at) => {
                at.iter().all(|&at| is_integral[at])
            }
            _ => false,
        });
    }
    values[values.len() - 1]
}

/// How to walk rows of `length` elements that a formula of two of them combines.
pub fn combining_width(machine: &Machine, formula: &Formula, dtype: DType, length: &Dim) -> Width {
    if is_vectorizable(formula, &[dtype; 2]) {
        Width::of(machine, dtype, length)
    } else {
        Width::Scalar(dtype)
    }
}

/// Emits a formula of two elements of one type, or of two vectors.
pub fn combine<'e>(formula: &Formula, dtype: DType, width: Width, operands: [Val<'e>; 2]) -> Val<'e> {
    evaluate(formula, &[dtype; 2], |leaf| match leaf {
        Leaf::Operand(at) => operands[at],
        Leaf::Constant(_, scalar) => width.spread(element::constant(operands[0].emitter(), scalar)),
    })
}

/// If a line is the nearest `u8` to an `f32`: the line of that.
fn rounded_to_u8(formula: &Formula, types: &[DType], line: usize) -> Option<usize> {
    let Expr::Cast(rounded, DType::U8) = formula.lines[line] else { return None };
    let Expr::Apply(Function::Round, number) = &formula.lines[rounded] else { return None };
    (types[rounded] == DType::F32).then_some(number[0])
}

/// The bits of [`ROUNDER`] plus the nearest value of a byte's type, which is 0 for NaN.
fn nearest_byte(value: Val<'_>, to: DType) -> Val<'_> {
    let clamped = if to == DType::U8 {
        value.like(0).max(value).min(255)
    } else {
        element::is_nan(value).select(value.like(0), value.max(-128).min(127))
    };
    (clamped + f64::from(ROUNDER)).bitcast()
}

/// Roughly the instructions that a formula takes.
pub fn size(formula: &Formula) -> usize {
    use Function::{Atan, Cos, Erf, Exp, Log, Pow, Rem, Sigmoid, Sin, Tanh};
    let line = |line: &Expr| match line {
        Expr::Constant(_) => 0,
        Expr::Cast(_, DType::F16) => 24,
        Expr::Apply(Exp | Log | Tanh | Erf | Sigmoid | Atan, _) => 24,
        Expr::Apply(Sin | Cos | Pow | Rem, _) => 128,
        _ => 1,
    };
    formula.lines.iter().map(line).sum()
}

/// Whether all of a formula's values and functions have vectors.
pub fn is_vectorizable(formula: &Formula, dtypes: &[DType]) -> bool {
    let Ok(types) = formula.types(dtypes) else { return false };
    let is_scalar = |(line, dtype): (&Expr, &DType)| {
        use Function::{Div, Pow, Rem, ShiftLeft, ShiftRight};
        matches!(line, Expr::Apply(Div | Rem | Pow | ShiftLeft | ShiftRight, _)) && dtype.is_integer()
    };
    types.iter().chain(dtypes).all(|&dtype| element::has_vectors(dtype))
        && !formula.lines.iter().zip(&types).any(is_scalar)
}

/// Whether a tuned kernel can apply the formula to the vectors that it has computed.
pub fn fits_in_a_tile(formula: &Formula, dtypes: &[DType]) -> bool {
    is_vectorizable(formula, dtypes) && size(formula) <= TILE_FORMULA_SIZE
}
