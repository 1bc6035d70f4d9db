//! What is done in the vector registers, to vectors and to floats.

use tensmith_kernel::{Binary, Compare, Op, Sign, Type, Unary, Value};

use super::scalar::integer_mnemonic;
use super::{Reg, Selector, Source};
use crate::aarch64::forms::Mnemonic::*;
use crate::aarch64::register::{Q, S, W};
use crate::native::Architecture;
use crate::native::select::widening_shuffle;

pub(super) fn lane(number: u8) -> Source {
    Source::Immediate(number.into())
}

impl Selector<'_> {
    pub(super) fn vector_op(&mut self, op: &Op, operands: &[Value], ty: Type) -> Reg {
        let regs: Vec<_> = operands.iter().map(|&operand| self.reg(operand)).collect();
        match (op, &regs[..]) {
            (&Op::Unary(op), &[a]) => {
                let mnemonic = match op {
                    Unary::Neg => Fneg,
                    Unary::Abs => Fabs,
                    Unary::Sqrt => Fsqrt,
                    Unary::Floor => Frintm,
                    Unary::Ceil => Frintp,
                    Unary::Round => Frintn,
                    Unary::Not => Mvn,
                };
                self.apply(mnemonic, a)
            }
            (&Op::Binary(op @ (Binary::Min | Binary::Max)), &[a, b])
                if self.is_plain_bound(op, operands[1]) =>
            {
                self.combine(if op == Binary::Min { Fmin } else { Fmax }, a, b)
            }
            (&Op::Binary(op), &[a, b]) if ty.is_float() => self.float_binary(op, a, b),
            (&Op::Binary(op), &[a, _]) if op.is_shift() => {
                let count = self.function.constant(operands[1]).expect("it was verified");
                self.with_number(integer_mnemonic(op), a, count)
            }
            (&Op::Binary(op), &[a, b]) => self.combine(integer_mnemonic(op), a, b),
            (&Op::Compare(op), &[a, b]) => {
                self.compare_lanes(op, self.function.ty(operands[0]).is_float(), a, b)
            }
            (Op::AddHalves, &[a, b]) => self.combine(AddHalves, a, b),
            (&Op::WidenPair { upper, sign }, &[a]) => {
                let spread = self.shuffle(a, widening_shuffle(upper, sign));
                if sign == Sign::Signed { self.apply(UpperBytes, spread) } else { spread }
            }
            (Op::Select, &[mask, yes, no]) => self.overwrite(Bsl, mask, &[yes.into(), no.into()]),
            (Op::Bitcast, &[a]) if ty.is_vector() => a,
            (Op::Bitcast, &[a]) => self.define(Fmov, self.isa.width(ty), &[a.into()]),
            (Op::Splat, &[a]) if a.width == W => self.define(Dup, Q, &[a.into()]),
            (Op::Splat, &[a]) => self.define(Dup, Q, &[a.into(), lane(0)]),
            (&Op::Extract(number), &[a]) if ty.is_float() => self.single(a, number),
            (&Op::Extract(number), &[a]) => self.define(Umov, W, &[a.into(), lane(number)]),
            (&Op::Insert(number), &[vector, scalar]) => {
                self.overwrite(Ins, vector, &[lane(number), scalar.into()])
            }
            (&Op::Interleave { upper }, &[a, b]) => self.combine(if upper { Zip2 } else { Zip1 }, a, b),
            (&Op::Across(op), &[a]) => {
                let swapped = self.combine(SwapPairs, a, a);
                let pair = self.float_binary(op, a, swapped);
                let second = self.single(pair, 1);
                self.float_binary(op, pair.at(S), second)
            }
            _ => unreachable!("{op:?} was verified"),
        }
    }

    /// Whether `fmin` or `fmax` with this second operand is the op. They differ in NaN, and in ordering the zeros.
    fn is_plain_bound(&self, op: Binary, bound: Value) -> bool {
        let number = match (self.function.ty(bound).lane(), self.function.constant(bound)) {
            (Type::F32, Some(bits)) => f32::from_bits(bits as u32).into(),
            (Type::F64, Some(bits)) => f64::from_bits(bits as u64),
            _ => return false,
        };
        !number.is_nan() && (number != 0.0 || number.is_sign_positive() == (op == Binary::Min))
    }

    fn float_binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        let (lower, upper) = match op {
            Binary::Add => return self.combine(Fadd, a, b),
            Binary::Sub => return self.combine(Fsub, a, b),
            Binary::Mul => return self.combine(Fmul, a, b),
            Binary::Div => return self.combine(Fdiv, a, b),
            Binary::Min => (b, a),
            Binary::Max => (a, b),
            _ => unreachable!("{op:?} was verified"),
        };
        if a.width != Q {
            let is_less = self.compare_floats(Compare::Less, lower, upper);
            return self.choose(is_less, b, a);
        }
        let is_less = self.compare_lanes(Compare::Less, true, lower, upper);
        self.overwrite(Bsl, is_less, &[b.into(), a.into()])
    }

    fn compare_lanes(&mut self, op: Compare, is_float: bool, a: Reg, b: Reg) -> Reg {
        let [of_integers, of_floats] = match op {
            Compare::Equal | Compare::NotEqual => [Cmeq, Fcmeq],
            Compare::Less => [Cmgt, Fcmgt],
            Compare::LessOrEqual => [Cmge, Fcmge],
            Compare::LessUnsigned => [Cmhi; 2],
        };
        let mask = self.combine(if is_float { of_floats } else { of_integers }, b, a);
        if op == Compare::NotEqual { self.apply(Mvn, mask) } else { mask }
    }

    /// Brings a lane to the bottom.
    pub(super) fn single(&mut self, vector: Reg, number: u8) -> Reg {
        if number == 0 { vector.at(S) } else { self.define(Dup, S, &[vector.into(), lane(number)]) }
    }

    /// `source` tells where a byte comes from.
    pub(super) fn shuffle(&mut self, vector: Reg, source: impl Fn(usize) -> u8) -> Reg {
        let control = self.pooled((0..Q.bytes()).map(source).collect(), Q);
        self.combine(Tbl, vector, control)
    }
}
