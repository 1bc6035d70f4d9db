//! What the allocator may do with an instruction of x86-64.

use iced_x86::Mnemonic::{self, *};
use smallvec::{SmallVec, smallvec};
use tensmith_kernel::Type;

use super::register::{self, Argument, Class, FIRST_VECTOR, RAX, RSP, Register, Registers, Width};
use super::{Isa, forms};
pub use crate::native::instruction::{Address, Base, Condition, Extent, Operand, Prefix};
use crate::native::program::{Home, Var};
use crate::native::{self, Architecture};

pub type Instruction<R> = native::instruction::Instruction<Mnemonic, R>;
pub type Line = native::instruction::Line<Mnemonic>;

/// In the order of [`Condition::ALL`]: its number in a jump, its move, and the instruction that gives it as a byte.
const CONDITIONS: [(u8, Mnemonic, Mnemonic); 12] = [
    (2, Cmovb, Setb),
    (3, Cmovae, Setae),
    (4, Cmove, Sete),
    (5, Cmovne, Setne),
    (6, Cmovbe, Setbe),
    (7, Cmova, Seta),
    (10, Cmovp, Setp),
    (11, Cmovnp, Setnp),
    (12, Cmovl, Setl),
    (13, Cmovge, Setge),
    (14, Cmovle, Setle),
    (15, Cmovg, Setg),
];

impl Condition {
    pub fn jump_number(self) -> u8 {
        CONDITIONS[self as usize].0
    }

    pub fn conditional_move(self) -> Mnemonic {
        CONDITIONS[self as usize].1
    }

    pub fn set(self) -> Mnemonic {
        CONDITIONS[self as usize].2
    }
}

/// The plain move between a register of this width and memory.
pub fn memory_move(width: Width) -> Mnemonic {
    match width {
        Width::Byte | Width::Word | Width::Dword | Width::Qword => Mov,
        Width::Single => Vmovss,
        Width::Double => Vmovsd,
        Width::Xmm | Width::Ymm | Width::Zmm => Vmovups,
        Width::Mask => Kmovw,
    }
}

impl Architecture for Isa {
    type Mnemonic = Mnemonic;

    const PRESERVED: Registers = register::PRESERVED;
    const STACK_POINTER: Register = RSP;
    const STEPS: [Mnemonic; 2] = [Add, Sub];

    fn registers(self, class: Class) -> Registers {
        register::allocatable(class, self)
    }

    fn width(self, ty: Type) -> Width {
        Width::of(ty, self)
    }

    fn arguments(widths: impl IntoIterator<Item = Width>) -> Vec<Argument> {
        register::arguments(widths)
    }

    fn result(width: Width) -> Register {
        if width.class() == Class::General { RAX } else { Register(FIRST_VECTOR) }
    }

    fn copy(to: Register, from: Register, width: Width) -> Line {
        let mnemonic = if width.class() == Class::Vector { Vmovaps } else { memory_move(width) };
        Line::new(mnemonic, &[to, from].map(|register| Operand::Register(register, width)))
    }

    fn memory_moves(width: Width) -> [Mnemonic; 2] {
        [memory_move(width); 2]
    }

    fn fetch(register: Register, width: Width, home: Home, flags_are_live: bool) -> Vec<Line> {
        let at = |width| Operand::Register(register, width);
        vec![match home {
            Home::Slot => unreachable!("its address is asked for first"),
            Home::Memory(address) => Line::new(memory_move(width), &[at(width), address.holding(width)]),
            Home::Broadcast(address) => Line::new(Vbroadcastss, &[at(width), address.holding(Width::Single)]),
            Home::Address(address) => Line::new(Lea, &[at(width), address.itself()]),
            Home::Zero => Line::new(Vxorps, &[at(Width::Xmm); 3]),
            Home::Integer(0) if !flags_are_live => Line::new(Xor, &[at(Width::Dword); 2]),
            Home::Integer(number) => {
                let width = if u32::try_from(number).is_ok() { Width::Dword } else { Width::Qword };
                Line::new(Mov, &[at(width), Operand::Immediate(number)])
            }
        }]
    }

    fn variants(instruction: &Instruction<Var>) -> SmallVec<[Instruction<Var>; 2]> {
        let variant = |mnemonic, order: &[usize]| instruction.reordered(mnemonic, order);
        let swapped = match instruction.mnemonic {
            Vfmadd231ps => {
                let forms = [(Vfmadd231ps, [0, 1, 2]), (Vfmadd213ps, [1, 2, 0]), (Vfmadd132ps, [1, 0, 2])];
                let both = |(mnemonic, order): (_, [usize; 3])| {
                    [variant(mnemonic, &order), variant(mnemonic, &order.map(|position| [0, 2, 1][position]))]
                };
                return forms.into_iter().flat_map(both).collect();
            }
            Add | And | Or | Xor | Imul
                if matches!(instruction.operands[1..], [Operand::Register(..) | Operand::Memory(..)]) =>
            {
                Some(variant(instruction.mnemonic, &[1, 0]))
            }
            Vaddps | Vaddss | Vaddsd | Vmulps | Vmulss | Vmulsd | Vandps | Vorps | Vxorps | Vpaddd
            | Vpmulld | Vpmaddwd | Vpminsd | Vpmaxsd | Vpmaxud | Vpcmpeqd | Vdpbf16ps => {
                Some(variant(instruction.mnemonic, &[0, 2, 1]))
            }
            mnemonic => Condition::ALL
                .into_iter()
                .find(|condition| condition.conditional_move() == mnemonic)
                .map(|condition| variant((!condition).conditional_move(), &[1, 0])),
        };
        let mut variants = smallvec![instruction.clone()];
        variants.extend(swapped);
        variants
    }

    fn takes_memory(self, instruction: &Instruction<Var>) -> bool {
        forms::exists(instruction, self)
    }

    /// `lea` is an addition that leaves both of its terms alone.
    fn without_overwriting(instruction: &Instruction<Register>) -> Option<Instruction<Register>> {
        let base = instruction.operands[0].register()?;
        let address = match (instruction.mnemonic, instruction.operands.get(1)?) {
            (Add, &Operand::Register(index, _)) => {
                Address { index: Some((index, 1)), ..Address::at(base, 0) }
            }
            (Add, &Operand::Immediate(term)) => Address::at(base, term.try_into().ok()?),
            (Sub, &Operand::Immediate(term)) => Address::at(base, (-term).try_into().ok()?),
            _ => return None,
        };
        Some(Instruction::new(Lea, &[instruction.operands[0], address.itself()]))
    }
}
