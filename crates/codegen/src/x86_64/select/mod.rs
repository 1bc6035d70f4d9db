//! The instructions of x86-64 for each op.

mod call;
mod control;
mod convert;
mod integer;
mod memory;
mod narrow;
mod vector;

use iced_x86::Mnemonic;
use tensmith_kernel::{Inst, Op, Type, Unary, Value};

use super::Isa;
use super::instruction::{Address, Base, Condition, Operand, Prefix};
use super::register::Width;
use crate::native::program::{Home, Node, Role, Var};
use crate::native::select::{self, Reg, Select, Source};

type Selector<'f> = select::Selector<'f, Isa>;

impl Select for Isa {
    fn inst(s: &mut Selector<'_>, inst: &Inst) -> Option<Reg> {
        let operands = &inst.operands[..];
        match &inst.op {
            &Op::Store { access, offset } => s.store(access, offset, operands),
            Op::Prefetch => {
                let address = s.address(operands[0], 0);
                s.push(Mnemonic::Prefetcht0, &[address.holding(Width::Byte)], Role::Effect);
            }
            Op::Native(op) => return s.native(op, inst),
            op => return Some(s.compute(op, operands, s.function.ty(inst.results[0]))),
        }
        None
    }

    fn constant(s: &mut Selector<'_>, bits: i64, width: Width) -> Reg {
        if width == Width::Mask { s.uniform_mask(bits != 0) } else { s.float_bits(bits, width) }
    }

    fn address(s: &mut Selector<'_>, value: Value, offset: u32) -> Address<Var> {
        s.address(value, offset)
    }

    fn test(s: &mut Selector<'_>, value: Value) -> Option<Condition> {
        s.test_directly(value)
    }

    fn compare(s: &mut Selector<'_>, value: Reg, number: i32) {
        s.compare_integers(value, Operand::Immediate(number.into()));
    }

    fn low_byte(s: &mut Selector<'_>, value: Reg) -> Reg {
        s.define(Mnemonic::Movzx, value.width, &[value.at(Width::Byte).into()])
    }

    fn round_up(s: &mut Selector<'_>, value: Reg, unit: i64) -> Reg {
        let padded = s.overwrite(Mnemonic::Add, value, &[Source::Immediate(unit - 1)]);
        s.overwrite(Mnemonic::And, padded, &[Source::Immediate(-unit)])
    }

    fn call_outside(
        s: &mut Selector<'_>,
        target: Reg,
        arguments: &[Reg],
        result: Option<Width>,
    ) -> Option<Reg> {
        s.call_outside(target, arguments, result)
    }
}

impl Selector<'_> {
    fn compute(&mut self, op: &Op, operands: &[Value], ty: Type) -> Reg {
        match (op, operands) {
            (&Op::Load { access, offset }, _) => self.load(access, offset, operands, ty),
            (Op::Unary(Unary::Not), &[a]) if ty == Type::Bool => {
                let a = self.reg(a);
                self.overwrite(Mnemonic::Xor, a, &[Source::Immediate(1)])
            }
            (&Op::Binary(op), &[a, b]) if !ty.is_float() && !ty.is_vector() => self.integer_binary(op, a, b),
            (&Op::Compare(op), &[a, b]) if ty == Type::Bool => self.scalar_compare(op, a, b),
            (Op::Any, &[mask]) => {
                let condition = self.test_mask(mask);
                self.materialize(condition)
            }
            (Op::Select, &[condition, yes, no]) if self.function.ty(condition) == Type::Bool => {
                self.select_by_bool(condition, yes, no)
            }
            (&Op::Convert(sign), &[a]) => self.convert(sign, a, ty),
            _ => {
                let regs: Vec<_> = operands.iter().map(|&operand| self.reg(operand)).collect();
                self.vector_op(op, operands, &regs, ty)
            }
        }
    }

    /// An integer as an immediate, if it can be one.
    fn source(&mut self, value: Value) -> Source {
        match self.function.constant(value).map(i32::try_from) {
            Some(Ok(number)) => Source::Immediate(number.into()),
            _ => self.reg(value).into(),
        }
    }

    /// A float, or a vector with these bits in every lane.
    fn float_bits(&mut self, bits: i64, width: Width) -> Reg {
        let lane = bits.to_le_bytes()[..if width == Width::Double { 8 } else { 4 }].to_vec();
        if bits == 0 {
            self.at_home(Home::Zero, width)
        } else if width.is_packed() && self.isa.has_avx512() {
            let address = Address::new(Base::Data, self.image.constant(lane));
            self.at_home(Home::Broadcast(address), width)
        } else {
            self.pooled(lane.repeat(width.bytes() / lane.len()), width)
        }
    }

    fn float(&mut self, number: f64, width: Width) -> Reg {
        let bits =
            if width == Width::Double { number.to_bits() as i64 } else { (number as f32).to_bits().into() };
        self.float_bits(bits, width)
    }

    /// Gives the last instruction a prefix.
    fn prefix(&mut self, prefix: Prefix<Var>) {
        let Some(Node::Plain(plain)) = self.nodes.last_mut() else { unreachable!("one was just pushed") };
        plain.instruction.prefix = prefix;
    }
}
