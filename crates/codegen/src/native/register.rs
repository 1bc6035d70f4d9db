//! Registers, their parts, and sets of them. Each architecture numbers its own.

use std::ops::{BitAnd, BitOr, Sub};

use tensmith_kernel::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    General,
    Vector,
    Mask,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::General, Self::Vector, Self::Mask];
}

/// How much of a register an operand is, in the terms of x86-64. Above that, the register holds anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    Byte,
    Word,
    Dword,
    Qword,
    /// A float at the bottom of a vector register.
    Single,
    Double,
    Xmm,
    Ymm,
    Zmm,
    Mask,
}

impl Width {
    /// A `Bool` is 0 or 1.
    pub fn of_scalar(ty: Type) -> Option<Self> {
        match ty {
            Type::Bool | Type::I32 => Some(Self::Dword),
            Type::I64 | Type::Index => Some(Self::Qword),
            Type::F32 => Some(Self::Single),
            Type::F64 => Some(Self::Double),
            Type::VecI32 | Type::VecF32 | Type::Mask => None,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::Word | Self::Mask => 2,
            Self::Dword | Self::Single => 4,
            Self::Qword | Self::Double => 8,
            Self::Xmm => 16,
            Self::Ymm => 32,
            Self::Zmm => 64,
        }
    }

    pub fn class(self) -> Class {
        match self {
            Self::Byte | Self::Word | Self::Dword | Self::Qword => Class::General,
            Self::Mask => Class::Mask,
            _ => Class::Vector,
        }
    }

    /// Enough for any scalar that is the low part of this.
    pub fn scalar(self) -> Self {
        if self.is_packed() { Self::Double } else { self }
    }

    pub fn is_packed(self) -> bool {
        matches!(self, Self::Xmm | Self::Ymm | Self::Zmm)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    pub const COUNT: usize = 64;

    pub fn numbered(index: usize) -> Self {
        Self(index as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A set. It iterates from the lowest register up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(pub u64);

impl Registers {
    pub const ALL: Self = Self(u64::MAX);

    pub fn contains(self, register: Register) -> bool {
        self.0 >> register.0 & 1 == 1
    }

    pub fn insert(&mut self, register: Register) {
        self.0 |= 1 << register.0;
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Register> + Clone {
        (0..Register::COUNT as u8).map(Register).filter(move |&register| self.contains(register))
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn first(self) -> Option<Register> {
        (self.0 != 0).then(|| Register(self.0.trailing_zeros() as u8))
    }

    /// Those that are also in `favoured`, or all if none is.
    pub fn preferring(self, favoured: Self) -> Self {
        if (self & favoured).0 == 0 { self } else { self & favoured }
    }
}

impl FromIterator<Register> for Registers {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        Self(registers.into_iter().fold(0, |bits, register| bits | 1 << register.0))
    }
}

impl BitAnd for Registers {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Registers {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Registers {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Register(Register),
    /// So many bytes above the caller's stack pointer.
    Stack(i32),
}

/// Where scalars of these widths are passed: in the next of the registers of their class, or else in a word of stack.
pub fn place_arguments(
    widths: impl IntoIterator<Item = Width>,
    mut general: impl Iterator<Item = u8>,
    mut vector: impl Iterator<Item = u8>,
) -> Vec<Argument> {
    let mut bytes = 0;
    let place = |width: Width| {
        let register = if width.class() == Class::General { general.next() } else { vector.next() };
        register.map(|number| Argument::Register(Register(number))).unwrap_or_else(|| {
            bytes += 8;
            Argument::Stack(bytes - 8)
        })
    };
    widths.into_iter().map(place).collect()
}
