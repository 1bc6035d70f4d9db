//! The aarch64 back end: its instructions, their encoding and its stack frames. The rest is in [`native`].

mod assemble;
mod forms;
mod frame;
mod instruction;
mod operands;
mod register;
mod select;

use tensmith_kernel::{Module, Native, Op, Type};
use tensmith_target::Machine;

use crate::native::allocate::Allocated;
use crate::native::{self, BackEnd};
use crate::{Error, Object, Os};
use forms::Mnemonic;
use instruction::Line;

/// The instructions that code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// Armv8.0-A, which has NEON.
    Neon,
    /// That, and `sdot`.
    NeonDot,
}

impl Isa {
    /// What a module for this instruction set is written for.
    pub const fn machine(self) -> Machine {
        match self {
            Self::Neon => Machine::NEON,
            Self::NeonDot => Machine::NEON_DOT,
        }
    }
}

impl BackEnd for Isa {
    fn machine(self) -> Machine {
        self.machine()
    }

    fn enclose(function: Allocated<Mnemonic>, _: Os) -> Vec<Line> {
        frame::enclose(function)
    }

    fn entry(self, number: usize, parameters: &[Type], os: Os) -> Vec<Line> {
        frame::entry(number, parameters, os)
    }
}

pub fn emit(module: &Module, isa: Isa, os: Os) -> Result<Object, Error> {
    if crate::has_op(module, |op| matches!(op, Op::Native(Native::Cpuid(_) | Native::Xgetbv))) {
        return Err(Error::Unsupported("questions to an x86-64 processor"));
    }
    native::emit(module, isa, os)
}
