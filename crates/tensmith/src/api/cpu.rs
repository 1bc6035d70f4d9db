//! The variants of native code, in the public API.

use std::fmt;
use std::str::FromStr;

use tensmith_package::native;

use super::{Error, Result};

macro_rules! cpus {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// A variant of a package's code. As text it has the command line's name, such as `avx2`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Cpu {
            $($(#[$doc])+ $name,)+
        }

        impl Cpu {
            pub(super) fn variant(self) -> native::Cpu {
                match self { $(Self::$name => native::Cpu::$name,)+ }
            }

            pub(super) fn of(variant: native::Cpu) -> Self {
                match variant { $(native::Cpu::$name => Self::$name,)+ }
            }
        }
    };
}

cpus! {
    /// AVX2 and FMA.
    Avx2,
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
    /// AVX2, FMA and AVX-VNNI. Only a model with integer products has this variant, or the next.
    AvxVnni,
    /// AVX-512 F, DQ, BW, VL and VNNI.
    Avx512Vnni,
    /// Those, and AVX-512 BF16. Only a model compiled with [`Precision::Bf16`](crate::Precision::Bf16) has it.
    Avx512Bf16,
    /// Every aarch64 processor.
    Neon,
    /// aarch64 with `sdot`. Only a model with integer products has this variant.
    NeonDot,
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.variant().name())
    }
}

impl FromStr for Cpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = || native::Cpu::ALL.map(native::Cpu::name).join(", ");
        let found = native::Cpu::ALL.into_iter().find(|variant| variant.name() == name);
        found.map(Self::of).ok_or_else(|| Error::invalid(format!("{name:?} is not one of {}", names())))
    }
}
