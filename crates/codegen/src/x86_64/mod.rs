//! The x86-64 back end: its instructions, their encoding and its stack frames. The rest is in [`native`].

mod assemble;
mod forms;
mod frame;
mod improve;
mod instruction;
mod register;
mod select;

use iced_x86::Mnemonic;
use tensmith_kernel::{Module, Type};
use tensmith_target::Machine;

use crate::native::allocate::Allocated;
use crate::native::program::Block;
use crate::native::{self, BackEnd};
use crate::{Error, Object, Os};
use instruction::Line;
use register::Width;

/// The instructions that code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Isa {
    /// What every x86-64 processor has. It is for scalar integer code only.
    Baseline,
    /// AVX, AVX2 and FMA.
    Avx2,
    /// Those, and AVX-VNNI.
    AvxVnni,
    /// Those of `Avx2`, and AVX-512 F, DQ, BW and VL.
    Avx512,
    /// Those, and AVX-512 VNNI.
    Avx512Vnni,
    /// Those, and AVX-512 BF16.
    Avx512Bf16,
}

impl Isa {
    /// What a module for this instruction set is written for.
    pub const fn machine(self) -> Machine {
        match self {
            Self::Baseline | Self::Avx2 => Machine::AVX2,
            Self::AvxVnni => Machine::AVX_VNNI,
            Self::Avx512 => Machine::AVX512,
            Self::Avx512Vnni => Machine::AVX512_VNNI,
            Self::Avx512Bf16 => Machine::AVX512_BF16,
        }
    }

    fn has_avx512(self) -> bool {
        self >= Self::Avx512
    }
}

impl BackEnd for Isa {
    fn machine(self) -> Machine {
        self.machine()
    }

    fn has_vectors(self) -> bool {
        self != Self::Baseline
    }

    fn fold_loads(self, body: &mut Block<Mnemonic>, uses: &mut [u32]) {
        improve::fold_loads(body, uses, self);
    }

    fn enclose(function: Allocated<Mnemonic>, os: Os) -> Vec<Line> {
        frame::enclose(function, os)
    }

    fn entry(self, number: usize, parameters: &[Type], os: Os) -> Vec<Line> {
        let widths: Vec<_> = parameters.iter().map(|&ty| Width::of(ty, self)).collect();
        frame::entry(number, &widths, self, os)
    }
}

pub fn emit(module: &Module, isa: Isa, os: Os) -> Result<Object, Error> {
    native::emit(module, isa, os)
}
