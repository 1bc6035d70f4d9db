//! Integers, conditions and conversions.

use tensmith_kernel::{Binary, Compare, Op, Sign, Value};

use super::{Reg, Selector, Source, fits};
use crate::aarch64::forms::Mnemonic::{self, *};
use crate::aarch64::operands::condition;
use crate::aarch64::register::{Q, S, W, X};
use crate::native::instruction::Condition;
use crate::native::program::Role;
use crate::native::register::{Class, Width};

/// For scalars and vectors of integers alike.
pub(super) fn integer_mnemonic(op: Binary) -> Mnemonic {
    match op {
        Binary::Add => Add,
        Binary::Sub => Sub,
        Binary::Mul => Mul,
        Binary::Div | Binary::Rem => Sdiv,
        Binary::DivUnsigned | Binary::RemUnsigned => Udiv,
        Binary::Min => Smin,
        Binary::Max => Smax,
        Binary::And => And,
        Binary::Or => Orr,
        Binary::Xor => Eor,
        Binary::ShiftLeft => Lsl,
        Binary::ShiftRight => Asr,
        Binary::ShiftRightUnsigned => Lsr,
    }
}

impl Selector<'_> {
    pub(super) fn integer_binary(&mut self, op: Binary, a: Value, b: Value) -> Reg {
        let commutes = matches!(op, Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor);
        let swaps = commutes
            && (self.function.constant(a).is_some()
                || self.shifted(a).is_some() && self.function.constant(b).is_none());
        let (a, b) = if swaps { (b, a) } else { (a, b) };
        let (first, second, mnemonic) = (self.reg(a), self.reg(b), integer_mnemonic(op));
        match op {
            Binary::Min | Binary::Max => {
                let is_less = self.compare(Compare::Less, a, b);
                self.choose(if op == Binary::Min { is_less } else { !is_less }, first, second)
            }
            Binary::Sub if self.function.constant(a) == Some(0) => self.apply(Neg, second),
            Binary::Add if let Some((term, count)) = self.shifted(b) => {
                let term = self.reg(term);
                self.define(Add, first.width, &[first.into(), term.into(), Source::Immediate(count)])
            }
            // Not `msub`, which after a load can go wrong on early Cortex-A53s.
            Binary::Rem | Binary::RemUnsigned => {
                let quotient = self.with_value(mnemonic, first, b);
                let product = self.with_value(Mul, quotient, b);
                self.combine(Sub, first, product)
            }
            _ => self.with_value(mnemonic, first, b),
        }
    }

    /// As a value and the count of a shift to the left, if it is made so in this loop.
    fn shifted(&self, value: Value) -> Option<(Value, i64)> {
        let (Op::Binary(op), &[a, b]) = self.definition(value)? else { return None };
        match (op, self.function.constant(b).filter(|_| self.is_in_this_loop(value))?) {
            (Binary::ShiftLeft, count) => Some((a, count)),
            (Binary::Mul, factor @ 1..) if factor.count_ones() == 1 => Some((a, factor.ilog2().into())),
            _ => None,
        }
    }

    fn with_value(&mut self, mnemonic: Mnemonic, first: Reg, second: Value) -> Reg {
        if let Some(number) = self.function.constant(second) {
            return self.with_number(mnemonic, first, number);
        }
        let second = self.reg(second);
        self.combine(mnemonic, first, second)
    }

    /// A negative number of 32 bits is extended by its sign.
    pub(super) fn with_number(&mut self, mnemonic: Mnemonic, first: Reg, number: i64) -> Reg {
        let is_power = number > 0 && number.count_ones() == 1;
        let (mnemonic, number) = match mnemonic {
            Lsl | Lsr | Asr if number == 0 => return first,
            Mul if is_power => return self.with_number(Lsl, first, number.ilog2().into()),
            Udiv if is_power => return self.with_number(Lsr, first, number.ilog2().into()),
            Add if number < 0 => (Sub, number.wrapping_neg()),
            Sub if number < 0 => (Add, number.wrapping_neg()),
            _ => (mnemonic, number),
        };
        let mut second = Source::Immediate(number);
        if !fits(mnemonic, &[first.into(), first.into(), second]) {
            second = self.integer(number, first.width).into();
        }
        self.define(mnemonic, first.width, &[first.into(), second])
    }

    pub(super) fn compare_with(&mut self, value: Reg, number: i64) {
        let forms =
            [(Cmp, number), (Cmn, number.wrapping_neg())].map(|(it, number)| (it, Source::Immediate(number)));
        let fitting = forms.into_iter().find(|&(mnemonic, second)| fits(mnemonic, &[value.into(), second]));
        let (mnemonic, second) = fitting.unwrap_or_else(|| (Cmp, self.integer(number, value.width).into()));
        self.push(mnemonic, &[value.into(), second], Role::Compare);
    }

    pub(super) fn compare(&mut self, op: Compare, a: Value, b: Value) -> Condition {
        if self.function.ty(a).is_float() {
            let (a, b) = (self.reg(a), self.reg(b));
            return self.compare_floats(op, a, b);
        }
        let (a, b, condition) = self.integer_comparison(op, a, b);
        let (a, second) = (self.reg(a), self.reg(b));
        match self.function.constant(b) {
            Some(number) => self.compare_with(a, number),
            None => self.push(Cmp, &[a.into(), second.into()], Role::Compare),
        }
        condition
    }

    /// To the flags a NaN is less than anything, so this asks whether `b` is greater.
    pub(super) fn compare_floats(&mut self, op: Compare, a: Reg, b: Reg) -> Condition {
        self.push(Fcmp, &[b.into(), a.into()], Role::Compare);
        match op {
            Compare::Equal => Condition::Equal,
            Compare::NotEqual => Condition::NotEqual,
            Compare::Less | Compare::LessUnsigned => Condition::Greater,
            Compare::LessOrEqual => Condition::GreaterOrEqual,
        }
    }

    pub(super) fn test_mask(&mut self, mask: Value) -> Condition {
        let mask = self.reg(mask);
        let highest = self.define(Umaxv, S, &[mask.into()]);
        let bits = self.define(Fmov, W, &[highest.into()]);
        self.compare_with(bits, 0);
        Condition::NotEqual
    }

    pub(super) fn materialize(&mut self, when: Condition) -> Reg {
        self.define(Cset, W, &[condition(when)])
    }

    /// `yes` or `no`, by the flags that the last node set.
    pub(super) fn choose(&mut self, when: Condition, yes: Reg, no: Reg) -> Reg {
        if yes.width == Q {
            return self.choose_by_branch(when, yes, no);
        }
        self.define(Csel, yes.width, &[yes.into(), no.into(), condition(when)])
    }

    /// The processor's own conversions to integers saturate, and give 0 for NaN.
    pub(super) fn convert(&mut self, sign: Sign, value: Value, to: Width) -> Reg {
        let (is_float, value) = (self.function.ty(value).is_float(), self.reg(value));
        let [signed, unsigned] = match (value.width.class(), to.class()) {
            _ if to == Q => [if is_float { Fcvtzs } else { Scvtf }; 2],
            (Class::Vector, Class::Vector) => [Fcvt; 2],
            (Class::Vector, _) => [Fcvtzs, Fcvtzu],
            (_, Class::Vector) => [Scvtf, Ucvtf],
            _ if (value.width, to) != (W, X) => return value.at(to),
            _ if sign == Sign::Unsigned => return self.apply(Mov, value).at(X),
            _ => [Sxtw; 2],
        };
        self.define(if sign == Sign::Signed { signed } else { unsigned }, to, &[value.into()])
    }
}
