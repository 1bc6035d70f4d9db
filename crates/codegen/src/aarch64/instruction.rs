//! What the allocator may do with an instruction of aarch64.

use smallvec::{SmallVec, smallvec};
use tensmith_kernel::Type;

use super::Isa;
use super::forms::Mnemonic::{self, *};
use super::register::{self, Q, SP, W, X, vector};
use crate::native::program::{Home, Var};
use crate::native::register::{Argument, Class, Register, Registers, Width};
use crate::native::{Architecture, instruction};

pub type Instruction<R = Register> = instruction::Instruction<Mnemonic, R>;
pub type Line = instruction::Line<Mnemonic>;
pub type Operand = instruction::Operand<Register>;
pub type Address = instruction::Address<Register>;

pub fn whole(register: Register) -> Operand {
    Operand::Register(register, X)
}

/// Sets a general register, 16 bits at a time, from all zeros or all ones.
pub fn constant(register: Register, number: i64) -> Vec<Instruction> {
    let width = if u32::try_from(number).is_ok() { W } else { X };
    let quarters = (0..8 * width.bytes() as i64).step_by(16).map(|shift| (number >> shift & 0xffff, shift));
    let count = |bits| quarters.clone().filter(|quarter| quarter.0 == bits).count();
    let (first, background) = if count(0xffff) > count(0) { (Movn, 0xffff) } else { (Movz, 0) };
    let mut others = quarters.filter(|quarter| quarter.0 != background);
    let set = |mnemonic, (bits, shift)| {
        Instruction::new(
            mnemonic,
            &[Operand::Register(register, width), Operand::Immediate(bits), Operand::Immediate(shift)],
        )
    };
    let (bits, shift) = others.next().unwrap_or((background, 0));
    [set(first, (bits ^ background, shift))]
        .into_iter()
        .chain(others.map(|quarter| set(Movk, quarter)))
        .collect()
}

impl Architecture for Isa {
    type Mnemonic = Mnemonic;

    const PRESERVED: Registers = register::PRESERVED;
    const STACK_POINTER: Register = SP;
    const STEPS: [Mnemonic; 2] = [Add, Sub];

    fn registers(self, class: Class) -> Registers {
        register::allocatable(class)
    }

    /// A mask is a vector whose lanes are 0 or -1.
    fn width(self, ty: Type) -> Width {
        Width::of_scalar(ty).unwrap_or(Q)
    }

    fn arguments(widths: impl IntoIterator<Item = Width>) -> Vec<Argument> {
        register::arguments(widths)
    }

    fn result(width: Width) -> Register {
        if width.class() == Class::General { Register(0) } else { vector(0) }
    }

    fn copy(to: Register, from: Register, width: Width) -> Line {
        Line::new(Mov, &[to, from].map(|register| Operand::Register(register, width)))
    }

    fn memory_moves(_: Width) -> [Mnemonic; 2] {
        [Ldr, Str]
    }

    fn fetch(register: Register, width: Width, home: Home, _: bool) -> Vec<Line> {
        let to = Operand::Register(register, width);
        match home {
            Home::Integer(number) => constant(register, number).into_iter().map(Line::Instruction).collect(),
            Home::Zero => vec![Line::new(Clear, &[to])],
            Home::Address(address) => vec![Line::new(Adr, &[to, address.itself()])],
            Home::Memory(address) => vec![Line::new(Ldr, &[to, address.holding(width)])],
            Home::Slot | Home::Broadcast(_) => unreachable!("nothing is fetched from {home:?}"),
        }
    }

    fn variants(instruction: &Instruction<Var>) -> SmallVec<[Instruction<Var>; 2]> {
        let mut variants = smallvec![instruction.clone()];
        // A choice can overwrite its mask, or either of its values.
        if instruction.mnemonic == Bsl {
            variants.extend([instruction.reordered(Bit, &[2, 1, 0]), instruction.reordered(Bif, &[1, 2, 0])]);
        }
        variants
    }

    fn takes_memory(self, instruction: &Instruction<Var>) -> bool {
        matches!(instruction.mnemonic, Ldr | Ldrb | Ldrsb | Ldrh | Ldrsh | Ld1r | Str | Strb | Strh | Prfm)
    }
}
