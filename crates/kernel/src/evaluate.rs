//! What the ops compute in one lane, for the interpreter and for folding. Values are bits, as in
//! [`ValueInfo`](crate::ValueInfo).

use tensmith_target::Machine;

use crate::{Binary, Compare, Dot, Sign, Type, Unary};

/// The type of a lane, with the width of an index settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    I32,
    I64,
    F32,
    F64,
}

pub fn single(bits: i64) -> f32 {
    f32::from_bits(bits as u32)
}

pub fn single_bits(value: f32) -> i64 {
    value.to_bits().into()
}

fn double(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}

fn double_bits(value: f64) -> i64 {
    value.to_bits() as i64
}

/// The number that the lowest `bytes` of `bits` stand for.
#[inline]
pub fn extend(bits: i64, bytes: usize, sign: Sign) -> i64 {
    let spare = 64 - 8 * bytes;
    if sign == Sign::Signed { bits << spare >> spare } else { ((bits as u64) << spare >> spare) as i64 }
}

#[inline]
pub fn dot(op: Dot, a: i64, b: i64, sum: i64) -> i64 {
    let product =
        |shift: u32, bytes, sign| extend(a >> shift, bytes, sign) * extend(b >> shift, bytes, Sign::Signed);
    match op {
        Dot::Bytes | Dot::SignedBytes => {
            let sign = if op == Dot::Bytes { Sign::Unsigned } else { Sign::Signed };
            let products = [0, 8, 16, 24].map(|shift| product(shift, 1, sign));
            Scalar::I32.wrap(sum + products.iter().sum::<i64>())
        }
        Dot::Halves => Scalar::I32.wrap(product(0, 2, Sign::Signed) + product(16, 2, Sign::Signed)),
        Dot::Pairs => {
            let half = |shift| product(shift, 1, Sign::Unsigned) + product(shift + 8, 1, Sign::Unsigned);
            from_halves(half(0), half(16))
        }
        Dot::Bf16 => {
            let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
            let part = |bits: i64, shift: u32| flush(single(bits >> shift << 16));
            let add = |sum, shift| flush(part(a, shift).mul_add(part(b, shift), sum));
            single_bits([16, 0].into_iter().fold(flush(single(sum)), add))
        }
    }
}

#[inline]
pub fn widen_pair(lane: i64, upper: bool, sign: Sign) -> i64 {
    let pair = if upper { lane >> 16 } else { lane };
    from_halves(extend(pair, 1, sign), extend(pair >> 8, 1, sign))
}

#[inline]
pub fn add_halves(a: i64, b: i64) -> i64 {
    from_halves(a + b, (a >> 16) + (b >> 16))
}

fn from_halves(lower: i64, upper: i64) -> i64 {
    Scalar::I32.wrap((lower & 0xffff) | (upper << 16))
}

macro_rules! float_unary {
    ($op:expr, $a:expr) => {
        match $op {
            Unary::Neg => -$a,
            Unary::Abs => $a.abs(),
            Unary::Sqrt => $a.sqrt(),
            Unary::Floor => $a.floor(),
            Unary::Ceil => $a.ceil(),
            Unary::Round => $a.round_ties_even(),
            Unary::Not => return None,
        }
    };
}

macro_rules! float_binary {
    ($op:expr, $a:expr, $b:expr) => {
        match $op {
            Binary::Add => $a + $b,
            Binary::Sub => $a - $b,
            Binary::Mul => $a * $b,
            Binary::Div => $a / $b,
            Binary::Min if $b < $a => $b,
            Binary::Max if $a < $b => $b,
            Binary::Min | Binary::Max => $a,
            _ => return None,
        }
    };
}

impl Scalar {
    pub fn of(ty: Type, machine: &Machine) -> Self {
        match (ty.lane(), ty.bits(machine)) {
            (Type::Bool, _) => Self::Bool,
            (Type::F32, _) => Self::F32,
            (Type::F64, _) => Self::F64,
            (_, 32) => Self::I32,
            _ => Self::I64,
        }
    }

    /// Drops the bits that the type does not have.
    #[inline]
    pub fn wrap(self, bits: i64) -> i64 {
        match self {
            Self::Bool => bits & 1,
            Self::I32 => (bits as i32).into(),
            Self::F32 => (bits as u32).into(),
            Self::I64 | Self::F64 => bits,
        }
    }

    #[inline]
    pub fn unsigned(self, bits: i64) -> u64 {
        if self == Self::I32 { (bits as u32).into() } else { bits as u64 }
    }

    /// `None` if the op is not defined for the type.
    #[inline]
    pub fn unary(self, op: Unary, a: i64) -> Option<i64> {
        match self {
            Self::F32 => Some(single_bits(float_unary!(op, single(a)))),
            Self::F64 => Some(double_bits(float_unary!(op, double(a)))),
            _ => (self == Self::Bool && op == Unary::Not).then_some(a ^ 1),
        }
    }

    /// `None` if the op is not defined for these operands.
    #[inline]
    pub fn binary(self, op: Binary, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::F32 => Some(single_bits(float_binary!(op, single(a), single(b)))),
            Self::F64 => Some(double_bits(float_binary!(op, double(a), double(b)))),
            _ => self.integer_binary(op, a, b).map(|bits| self.wrap(bits)),
        }
    }

    #[inline]
    fn integer_binary(self, op: Binary, a: i64, b: i64) -> Option<i64> {
        let (lowest, width) = if self == Self::I32 { (i32::MIN.into(), 32) } else { (i64::MIN, 64) };
        Some(match op {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div | Binary::Rem if a == lowest && b == -1 => return None,
            Binary::Div => a.checked_div(b)?,
            Binary::Rem => a.checked_rem(b)?,
            Binary::DivUnsigned => self.unsigned(a).checked_div(self.unsigned(b))? as i64,
            Binary::RemUnsigned => self.unsigned(a).checked_rem(self.unsigned(b))? as i64,
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            _ if b as u64 >= width => return None,
            Binary::ShiftLeft => a << b,
            Binary::ShiftRight => a >> b,
            Binary::ShiftRightUnsigned => (self.unsigned(a) >> b) as i64,
        })
    }

    #[inline]
    pub fn compare(self, op: Compare, a: i64, b: i64) -> bool {
        use std::cmp::Ordering::{Equal, Less};
        let order = match self {
            Self::F32 => single(a).partial_cmp(&single(b)),
            Self::F64 => double(a).partial_cmp(&double(b)),
            _ if op == Compare::LessUnsigned => Some((a as u64).cmp(&(b as u64))),
            _ => Some(a.cmp(&b)),
        };
        match op {
            Compare::Equal => order == Some(Equal),
            Compare::NotEqual => order != Some(Equal),
            Compare::Less | Compare::LessUnsigned => order == Some(Less),
            Compare::LessOrEqual => matches!(order, Some(Less | Equal)),
        }
    }

    pub fn convert(self, to: Self, sign: Sign, a: i64) -> i64 {
        let float = match self {
            Self::F32 => single(a).into(),
            Self::F64 => double(a),
            _ => {
                let integer = if sign == Sign::Signed { i128::from(a) } else { self.unsigned(a).into() };
                return match to {
                    Self::F32 => single_bits(integer as f32),
                    Self::F64 => double_bits(integer as f64),
                    _ => to.wrap(integer as i64),
                };
            }
        };
        match (to, sign) {
            (Self::F32, _) => single_bits(float as f32),
            (Self::F64, _) => double_bits(float),
            (Self::I32, Sign::Signed) => (float as i32).into(),
            (Self::I32, Sign::Unsigned) => (float as u32 as i32).into(),
            (_, Sign::Signed) => float as i64,
            (_, Sign::Unsigned) => float as u64 as i64,
        }
    }
}
