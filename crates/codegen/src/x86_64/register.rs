//! The registers, and what the System V convention does with them. Every function of a module follows it.

use tensmith_kernel::Type;

use super::Isa;
use crate::native::register::place_arguments;
pub use crate::native::register::{Argument, Class, Register, Registers, Width};

pub const FIRST_VECTOR: u8 = 16;
const FIRST_MASK: u8 = 48;

pub const RAX: Register = Register(0);
pub const RCX: Register = Register(1);
pub const RDX: Register = Register(2);
pub const RBX: Register = Register(3);
pub const RSP: Register = Register(4);
pub const RBP: Register = Register(5);
pub const RSI: Register = Register(6);
pub const RDI: Register = Register(7);
pub const R11: Register = Register(11);

/// `rbx`, `rbp` and `r12` to `r15`.
pub const PRESERVED: Registers = Registers(0xf028);

/// Not the stack pointer, nor `k0`, which cannot mask.
pub fn allocatable(class: Class, isa: Isa) -> Registers {
    Registers(match class {
        Class::General => 0xffef,
        Class::Vector if isa.has_avx512() => 0xffff_ffff << FIRST_VECTOR,
        Class::Vector => 0xffff << FIRST_VECTOR,
        Class::Mask => 0xfe << FIRST_MASK,
    })
}

impl Width {
    /// Without mask registers, a mask is a vector whose lanes are 0 or -1.
    pub fn of(ty: Type, isa: Isa) -> Self {
        Self::of_scalar(ty).unwrap_or(match ty {
            Type::Mask if isa.has_avx512() => Self::Mask,
            _ if isa.has_avx512() => Self::Zmm,
            _ => Self::Ymm,
        })
    }
}

impl Register {
    /// Whether only the EVEX encoding can name it.
    pub fn is_extended(self) -> bool {
        (FIRST_VECTOR + 16..FIRST_MASK).contains(&self.0)
    }

    pub fn named(self, width: Width) -> iced_x86::Register {
        use iced_x86::Register::*;
        let number = u32::from(self.0);
        match width {
            Width::Byte if number < 4 => AL + number,
            Width::Byte => SPL + (number - 4),
            Width::Word => AX + number,
            Width::Dword => EAX + number,
            Width::Qword => RAX + number,
            Width::Single | Width::Double | Width::Xmm => XMM0 + (number - u32::from(FIRST_VECTOR)),
            Width::Ymm => YMM0 + (number - u32::from(FIRST_VECTOR)),
            Width::Zmm => ZMM0 + (number - u32::from(FIRST_VECTOR)),
            Width::Mask => K0 + (number - u32::from(FIRST_MASK)),
        }
    }
}

pub fn arguments(widths: impl IntoIterator<Item = Width>) -> Vec<Argument> {
    place_arguments(widths, [7, 6, 2, 1, 8, 9].into_iter(), FIRST_VECTOR..FIRST_VECTOR + 8)
}

/// Where Windows passes the argument at this position. Those in registers have a word of the stack too.
pub fn windows_argument(position: usize, width: Width) -> Argument {
    match [1, 2, 8, 9].get(position) {
        Some(&number) if width.class() == Class::General => Argument::Register(Register(number)),
        Some(_) => Argument::Register(Register(FIRST_VECTOR + position as u8)),
        None => Argument::Stack(8 * position as i32),
    }
}
