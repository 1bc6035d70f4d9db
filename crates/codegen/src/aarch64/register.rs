//! The registers. Inside a module, calls follow Arm's convention, except that they preserve no vector register.

use crate::native::register::{Argument, Class, Register, Registers, Width, place_arguments};

// The parts of registers, by Arm's names.
pub const W: Width = Width::Dword;
pub const X: Width = Width::Qword;
pub const S: Width = Width::Single;
pub const D: Width = Width::Double;
pub const Q: Width = Width::Xmm;

const FIRST_VECTOR: u8 = 32;

/// For an address that one instruction cannot reach.
pub const SCRATCH: Register = Register(16);
/// For the address of outside code that is called.
pub const CALLEE: Register = Register(17);
pub const FP: Register = Register(29);
pub const LR: Register = Register(30);
pub const SP: Register = Register(31);

/// `x19` to `x28`.
pub const PRESERVED: Registers = Registers(0x1ff8_0000);

/// `v0` to `v15`: all that a multiplication by a lane of 16 bits can name.
pub const LOW_VECTORS: Registers = Registers(0xffff << vector(0).0);

/// The allocator takes the first that is free. So `v16` comes first, and the low ones are left for what needs them.
pub const fn vector(number: u8) -> Register {
    Register(FIRST_VECTOR + (number ^ 16))
}

/// What an instruction calls a register.
pub fn number(register: Register) -> u32 {
    register.0.checked_sub(FIRST_VECTOR).map_or(register.0, |place| place ^ 16).into()
}

/// None of those named above, nor `x18`, which macOS, Windows and Android keep for themselves.
pub fn allocatable(class: Class) -> Registers {
    match class {
        Class::General => Registers(0xffff) | PRESERVED,
        Class::Vector => Registers(0xffff_ffff << FIRST_VECTOR),
        Class::Mask => Registers::default(),
    }
}

pub fn arguments(widths: impl IntoIterator<Item = Width>) -> Vec<Argument> {
    place_arguments(widths, 0..8, (0..8).map(|number| vector(number).0))
}
