//! The x86-64 back end against the kernel IR's interpreter: on this processor, and for AVX-512 in an emulator.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod bochs;
mod bulk;
mod code;
mod host;
#[path = "../machine_code/mod.rs"]
mod machine_code;
mod native;
#[path = "../programs/mod.rs"]
mod programs;
mod windows;

use iced_x86::{CpuidFeature, Decoder, DecoderOptions, Instruction};
use tensmith_codegen::x86_64::{self, Isa};
use tensmith_codegen::{Object, Os};
use tensmith_kernel::{Module, Type};

use bochs::Bochs;
use host::Host;
use machine_code::{pressure, sizes};
use programs::with_all_programs;

fn has(isa: Isa, ty: Type) -> bool {
    isa != Isa::Baseline || !(ty.is_float() || ty.is_vector())
}

/// The instructions of the functions with this name, or of all.
fn decode(object: &Object, name: Option<&str>) -> Vec<Instruction> {
    let functions = object.functions.iter().filter(|function| name.is_none_or(|name| name == function.name));
    let instructions = functions.flat_map(|function| {
        let bytes = &object.text[function.position..][..function.bytes];
        Decoder::with_ip(64, bytes, function.position as u64, DecoderOptions::NONE)
    });
    instructions.collect()
}

/// Emits a module, and checks that it needs no more than its instruction set has.
fn compile(module: &Module, isa: Isa) -> Object {
    let object = x86_64::emit(module, isa, Os::Linux).unwrap_or_else(|error| panic!("{error}\n{module}"));
    for instruction in decode(&object, None) {
        use CpuidFeature::*;
        let is_allowed = |feature: &CpuidFeature| match feature {
            INTEL8086 | INTEL186 | INTEL386 | INTEL486 | X64 | CMOV | SSE | MULTIBYTENOP | PAUSE | CPUID => {
                true
            }
            // It is the caller's business to ask CPUID first.
            XSAVE => instruction.mnemonic() == iced_x86::Mnemonic::Xgetbv,
            AVX | AVX2 | FMA => isa >= Isa::Avx2,
            AVX512F | AVX512DQ | AVX512BW | AVX512VL => isa >= Isa::Avx512,
            AVX_VNNI => isa == Isa::AvxVnni,
            AVX512_VNNI => isa >= Isa::Avx512Vnni,
            AVX512_BF16 => isa == Isa::Avx512Bf16,
            _ => false,
        };
        assert!(
            !instruction.is_invalid() && instruction.cpuid_features().iter().all(is_allowed),
            "{instruction} in {isa:?}"
        );
    }
    object
}

macro_rules! tests {
    ($($group:ident::$name:ident),+) => {
        $(#[test]
        fn $name() {
            Host::all().for_each(|host| programs::$group::$name(&host));
        })+

        fn emulate(isa: Isa) {
            let bochs = Bochs::new(isa);
            $(programs::$group::$name(&bochs);)+
            sizes::every_constant_size(&bochs);
            sizes::every_size_at_run_time(&bochs);
            pressure::products(&bochs);
            pressure::large_frames(&bochs);
            bochs.finish();
        }
    };
}
with_all_programs!(tests);

#[test]
#[ignore = "needs Bochs"]
fn avx512_in_bochs() {
    emulate(Isa::Avx512);
}

#[test]
#[ignore = "needs Bochs"]
fn avx_vnni_in_bochs() {
    emulate(Isa::AvxVnni);
}

#[test]
#[ignore = "needs Bochs"]
fn avx512_vnni_in_bochs() {
    emulate(Isa::Avx512Vnni);
}

#[test]
#[ignore = "needs Bochs"]
fn avx512_bf16_in_bochs() {
    emulate(Isa::Avx512Bf16);
}
