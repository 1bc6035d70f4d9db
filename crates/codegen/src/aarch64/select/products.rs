//! Multiply-adds. Where a factor has one number in all its lanes, they take it from the lane that it came from.
//!
//! ```text
//! v2 = extract.1 v0; v3 = splat v2; v4 = mul_add v3, w, sum   =>   fmla sum.4s, w.4s, v0.s[1]
//! ```

use tensmith_kernel::{Binary, Dot, Op, Type, Value};

use super::vector::lane;
use super::{Reg, Selector};
use crate::aarch64::forms::Mnemonic::{self, *};
use crate::aarch64::register::{LOW_VECTORS, Q, S};

/// A lane of a register.
struct Factor {
    reg: Reg,
    lane: u8,
    /// Whether a load defines the register.
    is_loaded: bool,
}

impl Selector<'_> {
    /// There is none if the op is no product, or an addition that is better without one.
    pub(super) fn product(&mut self, op: &Op, operands: &[Value], ty: Type) -> Option<Reg> {
        Some(match (op, operands) {
            (Op::MulAdd, &[a, b, sum]) if ty.is_vector() => self.multiply_add(Fmla, a, b, sum),
            // Scalars are rounded twice on every target, so that all compute the same indices and scales.
            (Op::MulAdd, &[a, b, sum]) => {
                let [a, b, sum] = [a, b, sum].map(|value| self.reg(value));
                let product = self.combine(Fmul, a, b);
                self.combine(Fadd, product, sum)
            }
            (Op::Dot(Dot::SignedBytes), &[a, b, sum]) => self.multiply_add(Sdot, a, b, sum),
            (Op::Dot(Dot::Halves), &[a, b]) => self.pairwise([Smull, Smull2, Addp], a, b),
            (Op::Dot(Dot::Pairs), &[a, b]) => self.pairwise([SmullBytes, Smull2Bytes, AddpHalves], a, b),
            (Op::Binary(Binary::Add), &[a, b]) => {
                self.add_halves_by_lane(a, b).or_else(|| self.add_halves_by_lane(b, a))?
            }
            _ => return None,
        })
    }

    fn multiply_add(&mut self, mnemonic: Mnemonic, a: Value, b: Value, sum: Value) -> Reg {
        let sources = match self.factor_of(a, b) {
            Some((factor, other)) => vec![self.reg(other).into(), factor.reg.into(), lane(factor.lane)],
            None => vec![self.reg(a).into(), self.reg(b).into()],
        };
        let sum = self.reg(sum);
        self.overwrite(mnemonic, sum, &sources)
    }

    /// Multiplies the lower halves of the registers and the upper, and adds neighbours.
    fn pairwise(&mut self, [lower, upper, add]: [Mnemonic; 3], a: Value, b: Value) -> Reg {
        let (a, b) = (self.reg(a), self.reg(b));
        let (lower, upper) = (self.combine(lower, a, b), self.combine(upper, a, b));
        self.combine(add, lower, upper)
    }

    /// A `Dot::Halves` and its addition take two instructions in place of four, once the other side has been sorted
    /// into its lanes' lower halves and their upper ones. The rows of a tile share that.
    fn add_halves_by_lane(&mut self, products: Value, sum: Value) -> Option<Reg> {
        let (Op::Dot(Dot::Halves), &[a, b]) = self.definition(products)? else { return None };
        let (factor, other) = self.factor_of(a, b).filter(|(factor, _)| factor.is_loaded)?;
        self.variables[factor.reg.var.index()].allowed = LOW_VECTORS;
        let sorted = self.recall(other, Q).unwrap_or_else(|| {
            let pairs = self.reg(other);
            let sorted = self.shuffle(pairs, |byte| (byte % 8 / 2 * 4 + byte / 8 * 2 + byte % 2) as u8);
            self.remember(other, sorted)
        });
        let sum = self.reg(sum);
        Some([(Smlal, 0), (Smlal2, 1)].into_iter().fold(sum, |sum, (mnemonic, half)| {
            self.overwrite(mnemonic, sum, &[sorted.into(), factor.reg.into(), lane(2 * factor.lane + half)])
        }))
    }

    /// One of two values as a factor, and the other.
    fn factor_of(&mut self, a: Value, b: Value) -> Option<(Factor, Value)> {
        self.factor(a).map(|factor| (factor, b)).or_else(|| Some((self.factor(b)?, a)))
    }

    fn factor(&mut self, value: Value) -> Option<Factor> {
        let value = self.without_bitcast(value);
        if let Some(reg) = self.recall(value, S) {
            return Some(Factor { reg, lane: 0, is_loaded: true });
        }
        let (Op::Splat, &[scalar]) = self.definition(value)? else { return None };
        let (source, lane) = match self.definition(scalar) {
            Some((&Op::Extract(lane), &[vector])) => (self.without_bitcast(vector), lane),
            _ if self.function.ty(scalar).is_float() => (scalar, 0),
            _ => return None,
        };
        let is_loaded = matches!(self.definition(source), Some((Op::Load { .. }, [_])));
        Some(Factor { reg: self.reg(source), lane, is_loaded })
    }

    fn without_bitcast(&self, vector: Value) -> Value {
        if let Some((Op::Bitcast, &[bits])) = self.definition(vector) { bits } else { vector }
    }
}
