//! The instructions of aarch64 for each op.

mod memory;
mod products;
mod scalar;
mod vector;

use tensmith_kernel::{Inst, Op, Type, Unary, Value};

use super::Isa;
use super::forms::Mnemonic::{self, *};
use super::instruction::{Line, whole};
use super::operands::encode;
use super::register::{CALLEE, D, arguments};
use crate::native::Architecture;
use crate::native::instruction::{Address, Condition, Instruction};
use crate::native::program::{Home, Role, Var};
use crate::native::register::{Argument, Class, Register, Width};
use crate::native::select::{self, Reg, Select, Source};

type Selector<'f> = select::Selector<'f, Isa>;

impl Select for Isa {
    fn inst(s: &mut Selector<'_>, inst: &Inst) -> Option<Reg> {
        let operands = &inst.operands[..];
        match &inst.op {
            &Op::Store { access, offset } => s.store(access, offset, operands),
            &Op::Load { access, offset } => return Some(s.load(access, offset, operands, inst.results[0])),
            Op::Prefetch => {
                let address = s.address(operands[0], 0);
                s.push(Prfm, &[address.holding(D)], Role::Effect);
            }
            Op::Native(op) => return s.native(op, inst),
            op => return Some(s.compute(op, operands, s.function.ty(inst.results[0]))),
        }
        None
    }

    fn constant(s: &mut Selector<'_>, bits: i64, width: Width) -> Reg {
        let lane = &bits.to_le_bytes()[..if width == D { 8 } else { 4 }];
        if bits == 0 {
            s.at_home(Home::Zero, width)
        } else {
            s.pooled(lane.repeat(width.bytes() / lane.len()), width)
        }
    }

    fn address(s: &mut Selector<'_>, value: Value, offset: u32) -> Address<Var> {
        s.address(value, offset)
    }

    fn test(s: &mut Selector<'_>, value: Value) -> Option<Condition> {
        match s.definition(value)? {
            (&Op::Compare(op), &[a, b]) => Some(s.compare(op, a, b)),
            (Op::Any, &[mask]) => Some(s.test_mask(mask)),
            _ => None,
        }
    }

    fn compare(s: &mut Selector<'_>, value: Reg, number: i32) {
        s.compare_with(value, number.into());
    }

    fn low_byte(s: &mut Selector<'_>, value: Reg) -> Reg {
        s.with_number(And, value, 0xff)
    }

    fn round_up(s: &mut Selector<'_>, value: Reg, unit: i64) -> Reg {
        let padded = s.with_number(Add, value, unit - 1);
        s.with_number(And, padded, -unit)
    }

    /// With up to eight integers, the conventions of all the systems agree.
    fn call_outside(s: &mut Selector<'_>, target: Reg, regs: &[Reg], result: Option<Width>) -> Option<Reg> {
        let mut places = arguments(regs.iter().map(|reg| reg.width));
        places.push(Argument::Register(CALLEE));
        s.invoke(places, &[regs, &[target]].concat(), vec![Line::new(Blr, &[whole(CALLEE)])], result)
    }
}

/// Whether an instruction can hold its immediates.
fn fits(mnemonic: Mnemonic, operands: &[Source]) -> bool {
    encode(mnemonic, &Instruction::new(mnemonic, operands).map(|_| Register(0)).operands).is_some()
}

impl Selector<'_> {
    fn compute(&mut self, op: &Op, operands: &[Value], ty: Type) -> Reg {
        let (from, width) = (self.function.ty(operands[0]), self.isa.width(ty));
        match (op, operands) {
            (Op::Unary(Unary::Not), &[a]) if ty == Type::Bool => {
                let a = self.reg(a);
                self.with_number(Eor, a, 1)
            }
            (&Op::Binary(op), &[a, b]) if width.class() == Class::General => self.integer_binary(op, a, b),
            (&Op::Compare(op), &[a, b]) if ty == Type::Bool => {
                let condition = self.compare(op, a, b);
                self.materialize(condition)
            }
            (Op::Any, &[mask]) => {
                let condition = self.test_mask(mask);
                self.materialize(condition)
            }
            (Op::Select, &[condition, yes, no]) if from == Type::Bool => {
                let (yes, no, condition) = (self.reg(yes), self.reg(no), self.test(condition));
                self.choose(condition, yes, no)
            }
            (&Op::Convert(sign), &[a]) => self.convert(sign, a, width),
            _ => self.product(op, operands, ty).unwrap_or_else(|| self.vector_op(op, operands, ty)),
        }
    }

    /// An instruction whose result is as wide as its one source.
    fn apply(&mut self, mnemonic: Mnemonic, value: Reg) -> Reg {
        self.define(mnemonic, value.width, &[value.into()])
    }
}
