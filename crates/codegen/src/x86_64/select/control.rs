//! Conditions, and the conditional moves that use them.

use iced_x86::Mnemonic::*;
use tensmith_kernel::{Compare, Op, Value};

use super::{Reg, Selector, Source};
use crate::native::program::Role;
use crate::x86_64::instruction::Condition;
use crate::x86_64::register::{Class, Width};

impl Selector<'_> {
    pub(super) fn test_directly(&mut self, value: Value) -> Option<Condition> {
        match self.definition(value)? {
            (&Op::Compare(op), &[a, b]) if !self.is_float_equality(op, a) => Some(self.compare(op, a, b)),
            (Op::Any, &[mask]) => Some(self.test_mask(mask)),
            _ => None,
        }
    }

    pub(super) fn test_mask(&mut self, mask: Value) -> Condition {
        let mask = self.reg(mask).into();
        self.push(if self.isa.has_avx512() { Kortestw } else { Vtestps }, &[mask, mask], Role::Compare);
        Condition::NotEqual
    }

    /// No single condition of the flags tells it.
    fn is_float_equality(&self, op: Compare, operand: Value) -> bool {
        matches!(op, Compare::Equal | Compare::NotEqual) && self.function.ty(operand).is_float()
    }

    pub(super) fn compare_integers(&mut self, a: Reg, b: Source) {
        match b {
            Source::Immediate(0) => self.push(Test, &[a.into(), a.into()], Role::Compare),
            _ => self.push(Cmp, &[a.into(), b], Role::Compare),
        }
    }

    /// The flags are those of unsigned integers; NaN is both below and equal.
    pub(super) fn compare_floats(&mut self, a: Reg, b: Reg) {
        self.push(
            if a.width == Width::Single { Vucomiss } else { Vucomisd },
            &[a.into(), b.into()],
            Role::Compare,
        );
    }

    pub(super) fn compare(&mut self, op: Compare, a: Value, b: Value) -> Condition {
        use Condition::*;
        if self.function.ty(a).is_float() {
            let (a, b) = (self.reg(a), self.reg(b));
            self.compare_floats(b, a);
            return if op == Compare::Less { Above } else { AboveOrEqual };
        }
        let (a, b, condition) = self.integer_comparison(op, a, b);
        let (a, b) = (self.reg(a), self.source(b));
        self.compare_integers(a, b);
        condition
    }

    pub(super) fn materialize(&mut self, condition: Condition) -> Reg {
        let byte = self.define(condition.set(), Width::Byte, &[]);
        self.define(Movzx, Width::Dword, &[byte.into()])
    }

    pub(super) fn scalar_compare(&mut self, op: Compare, a: Value, b: Value) -> Reg {
        if !self.is_float_equality(op, a) {
            let condition = self.compare(op, a, b);
            return self.materialize(condition);
        }
        let (a, b) = (self.reg(a), self.reg(b));
        let [equal, ordered] = [Condition::Equal, Condition::Ordered].map(|condition| {
            self.compare_floats(a, b);
            self.materialize(if op == Compare::Equal { condition } else { !condition })
        });
        self.overwrite(if op == Compare::Equal { And } else { Or }, equal, &[ordered.into()])
    }

    /// `yes` or `no`, by the flags that the last node set.
    pub(super) fn choose(&mut self, condition: Condition, yes: Reg, no: Reg) -> Reg {
        if yes.width.class() == Class::General {
            return self.overwrite(condition.conditional_move(), no, &[yes.into()]);
        }
        self.choose_by_branch(condition, yes, no)
    }

    pub(super) fn select_by_bool(&mut self, condition: Value, yes: Value, no: Value) -> Reg {
        let (yes, no, condition) = (self.reg(yes), self.reg(no), self.test(condition));
        self.choose(condition, yes, no)
    }
}
