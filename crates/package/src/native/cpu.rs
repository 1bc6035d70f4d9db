//! The processors that native code is written for.

use serde::{Deserialize, Serialize};
use tensmith_codegen::{Error, Object, Os, aarch64, x86_64};
use tensmith_kernel::Module;
use tensmith_target::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    /// That of the processor that runs this code, if it has a back end.
    pub const HOST: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
        Some(Self::Aarch64)
    } else {
        None
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// What all its processors can run.
    pub(super) fn baseline(self) -> Isa {
        match self {
            Self::X86_64 => Isa::X86_64(x86_64::Isa::Baseline),
            Self::Aarch64 => Isa::Aarch64(aarch64::Isa::Neon),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Isa {
    X86_64(x86_64::Isa),
    Aarch64(aarch64::Isa),
}

impl Isa {
    pub fn machine(self) -> Machine {
        match self {
            Self::X86_64(isa) => isa.machine(),
            Self::Aarch64(isa) => isa.machine(),
        }
    }

    pub fn emit(self, module: &Module, os: Os) -> Result<Object, Error> {
        match self {
            Self::X86_64(isa) => x86_64::emit(module, isa, os),
            Self::Aarch64(isa) => aarch64::emit(module, isa, os),
        }
    }
}

/// What a variant of the code needs of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cpu {
    Avx2 = 1,
    Avx512 = 2,
    AvxVnni = 3,
    Avx512Vnni = 4,
    Avx512Bf16 = 5,
    Neon = 6,
    NeonDot = 7,
}

impl Cpu {
    /// Of those that a processor can run, the last is the fastest.
    pub const ALL: [Self; 7] = [
        Self::Avx2,
        Self::AvxVnni,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Avx512Bf16,
        Self::Neon,
        Self::NeonDot,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::AvxVnni => "avxvnni",
            Self::Avx512Vnni => "avx512vnni",
            Self::Avx512Bf16 => "avx512bf16",
            Self::Neon => "neon",
            Self::NeonDot => "neondot",
        }
    }

    pub(super) fn isa(self) -> Isa {
        match self {
            Self::Avx2 => Isa::X86_64(x86_64::Isa::Avx2),
            Self::Avx512 => Isa::X86_64(x86_64::Isa::Avx512),
            Self::AvxVnni => Isa::X86_64(x86_64::Isa::AvxVnni),
            Self::Avx512Vnni => Isa::X86_64(x86_64::Isa::Avx512Vnni),
            Self::Avx512Bf16 => Isa::X86_64(x86_64::Isa::Avx512Bf16),
            Self::Neon => Isa::Aarch64(aarch64::Isa::Neon),
            Self::NeonDot => Isa::Aarch64(aarch64::Isa::NeonDot),
        }
    }

    pub fn architecture(self) -> Architecture {
        match self.isa() {
            Isa::X86_64(_) => Architecture::X86_64,
            Isa::Aarch64(_) => Architecture::Aarch64,
        }
    }

    pub fn machine(self) -> Machine {
        self.isa().machine()
    }

    /// The same vectors, without the last kind of dot product that this one adds.
    pub fn below(self) -> Option<Self> {
        match self {
            Self::Avx2 | Self::Avx512 | Self::Neon => None,
            Self::AvxVnni => Some(Self::Avx2),
            Self::Avx512Vnni => Some(Self::Avx512),
            Self::Avx512Bf16 => Some(Self::Avx512Vnni),
            Self::NeonDot => Some(Self::Neon),
        }
    }

    /// Its number in the C API.
    pub(super) fn code(self) -> usize {
        self as usize
    }

    /// Those that the processor that runs this code has.
    pub fn of_host() -> Vec<Self> {
        Self::ALL
            .into_iter()
            .filter(|cpu| Some(cpu.architecture()) == Architecture::HOST && cpu.is_here())
            .collect()
    }

    /// Only for the host's architecture.
    fn is_here(self) -> bool {
        cfg_select! {
            target_arch = "x86_64" => {
                use std::is_x86_feature_detected as has;
                let avx2 = has!("avx2") && has!("fma");
                let avx512 = avx2 && has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl");
                match self {
                    Self::AvxVnni => avx2 && has!("avxvnni"),
                    Self::Avx512 => avx512,
                    Self::Avx512Vnni => avx512 && has!("avx512vnni"),
                    Self::Avx512Bf16 => avx512 && has!("avx512vnni") && has!("avx512bf16"),
                    _ => avx2,
                }
            }
            target_arch = "aarch64" => self == Self::Neon || std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        }
    }
}
