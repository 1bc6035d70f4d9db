//! Addresses, loads, stores and atomics.

use tensmith_kernel::{Access, Atomic, Inst, Native, Sign, Value};

use super::vector::lane;
use super::{Reg, Selector};
use crate::aarch64::forms::Mnemonic::*;
use crate::aarch64::instruction::{Line, Operand, whole};
use crate::aarch64::register::{D, Q, S, W, X};
use crate::native::instruction::Address;
use crate::native::program::{Role, Var};
use crate::native::register::{Register, Width};
use crate::native::select::MOST_DISPLACEMENT;

/// What one lane or two are moved in.
fn piece(lanes: u8) -> Width {
    if lanes == 1 { S } else { D }
}

impl Selector<'_> {
    /// An access has an index or a displacement, but never both.
    pub(super) fn address(&mut self, value: Value, offset: u32) -> Address<Var> {
        if u64::from(offset) > MOST_DISPLACEMENT {
            let index = Some((self.integer(offset.into(), X).var, 1));
            return Address { index, ..Address::at(self.reg(value).var, 0) };
        }
        let mut displacement = offset as i32;
        let base = self.without_constants(value, &mut displacement);
        let Some([a, b]) = self.address_terms(base).filter(|_| displacement == 0) else {
            return Address::at(self.reg(base).var, displacement);
        };
        let (base, term) = if self.scaled(a).1 > 1 { (b, a) } else { (a, b) };
        let (index, scale) = self.scaled(term);
        Address { index: Some((self.reg(index).var, scale)), ..Address::at(self.reg(base).var, 0) }
    }

    pub(super) fn load(&mut self, access: Access, offset: u32, operands: &[Value], result: Value) -> Reg {
        let (address, width) = (self.address(operands[0], offset), self.width(result));
        let by_sign = |sign, signed, unsigned| if sign == Sign::Signed { signed } else { unsigned };
        match access {
            Access::Whole => self.load_whole(address, width),
            Access::Byte(sign) if width == W => {
                self.define(by_sign(sign, Ldrsb, Ldrb), W, &[address.holding(Width::Byte)])
            }
            Access::Half(sign) if width == W => {
                self.define(by_sign(sign, Ldrsh, Ldrh), W, &[address.holding(Width::Word)])
            }
            Access::Byte(sign) | Access::Half(sign) => {
                let is_byte = matches!(access, Access::Byte(_));
                let mut halves = self.load_whole(address, if is_byte { S } else { D });
                if is_byte {
                    halves = self.define(by_sign(sign, SxtlBytes, UxtlBytes), Q, &[halves.into()]);
                }
                self.define(by_sign(sign, Sxtl, Uxtl), Q, &[halves.into()])
            }
            // A product needs only the one lane. Whichever of the two loads is not used is swept away.
            Access::Splat => {
                let single = self.load_whole(address, S);
                self.remember(result, single);
                self.define(Ld1r, Q, &[address.holding(S)])
            }
            Access::Lanes { first, count } => {
                let (loaded, others) = (self.load_whole(address, piece(count)), self.reg(operands[1]));
                if first > 0 || self.function.constant(operands[1]) != Some(0) {
                    return self.overwrite(Ins, others, &[lane(first / count), loaded.into()]);
                }
                // A narrower load clears the rest of its register.
                self.variables[loaded.var.index()].width = Q;
                loaded.at(Q)
            }
            Access::Partial | Access::PartialByte(_) | Access::PartialHalf(_) => {
                unreachable!("it was legalised")
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, offset: u32, operands: &[Value]) {
        let (address, value) = (self.address(operands[0], offset), self.reg(operands[1]));
        let stored = match access {
            Access::Whole => value,
            Access::Byte(_) | Access::Half(_) if value.width == W => {
                let (mnemonic, width) =
                    if matches!(access, Access::Byte(_)) { (Strb, Width::Byte) } else { (Strh, Width::Word) };
                return self.push(mnemonic, &[address.holding(width), value.into()], Role::Effect);
            }
            Access::Half(_) => self.define(Xtn, D, &[value.into()]),
            Access::Byte(_) => {
                let halves = self.define(Xtn, D, &[value.into()]);
                self.define(XtnBytes, S, &[halves.into()])
            }
            Access::Lanes { first, count: 1 } => self.single(value, first),
            Access::Lanes { first: 0, .. } => value.at(D),
            Access::Lanes { .. } => self.combine(SwapPairs, value, value).at(D),
            _ => unreachable!("it was verified and legalised"),
        };
        self.store_whole(address, stored);
    }

    pub(super) fn native(&mut self, op: &Native, inst: &Inst) -> Option<Reg> {
        let (regs, _) = self.signature(inst);
        match op {
            Native::Atomic(Atomic::Load) => return Some(self.apply(Ldar, regs[0])),
            Native::Atomic(Atomic::Store) => self.push(Stlr, &[regs[1].into(), regs[0].into()], Role::Effect),
            Native::Atomic(Atomic::Add) => return Some(self.atomic_add(regs[0], regs[1])),
            // Most cores ignore `yield`, and this takes about as long as x86-64's `pause`.
            Native::Spin => self.push(Isb, &[], Role::Effect),
            _ => unreachable!("{op:?} is shared, or was refused"),
        }
        None
    }

    /// As fixed code, since nothing may be spilled between the exclusive load and its store.
    fn atomic_add(&mut self, address: Reg, amount: Reg) -> Reg {
        let [place, term, before, after, failure] = [0, 1, 2, 3, 4].map(Register);
        let has_failed = Operand::Register(failure, W);
        let lines = vec![
            Line::new(Ldaxr, &[whole(before), whole(place)]),
            Line::new(Add, &[after, before, term].map(whole)),
            Line::new(Stlxr, &[has_failed, whole(after), whole(place)]),
            Line::new(Cbnz, &[has_failed, Operand::Immediate(-12)]),
        ];
        self.in_registers(&[(place, address.var), (term, amount.var)], lines, &[after, failure], before, X)
    }
}
