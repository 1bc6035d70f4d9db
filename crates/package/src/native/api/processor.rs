//! Which variants a processor can run. On x86-64 it is asked itself, and on aarch64 its system is.

use tensmith_kernel::{Emitter, Type, Val};

use crate::native::{Architecture, Cpu, Os};

const EAX: u8 = 0;
const EBX: u8 = 1;
const ECX: u8 = 2;

/// In ECX of leaf 1: FMA, OSXSAVE and AVX.
const AVX_FEATURES: i64 = 1 << 12 | 1 << 27 | 1 << 28;
const EXTENDED_LEAF: i32 = 7;

/// In EBX of the extended leaf.
const AVX2: i64 = 1 << 5;
/// There too: F, DQ, BW and VL.
const AVX512: i64 = 1 << 16 | 1 << 17 | 1 << 30 | 1 << 31;
/// In its ECX.
const AVX512_VNNI: i64 = 1 << 11;
/// In EAX of its second subleaf.
const AVX_VNNI: i64 = 1 << 4;
const AVX512_BF16: i64 = 1 << 5;

/// In XCR0, which tells what registers the system saves.
const YMM: i64 = 0b110;
/// The masks, and the wider and the further vectors.
const ZMM: i64 = 0b1110_0000;

/// On Linux: an entry of the auxiliary vector, and its bit for `sdot`.
const AT_HWCAP: i64 = 16;
const HWCAP_ASIMDDP: i64 = 1 << 20;
/// The same feature on Windows.
const PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE: i32 = 43;

/// For each variant, whether it can run.
pub fn supports<'e>(f: &'e Emitter, os: Os, cpus: &[Cpu]) -> Vec<Val<'e>> {
    match cpus[0].architecture() {
        Architecture::X86_64 => on_x86_64(f, cpus),
        Architecture::Aarch64 => cpus.iter().map(|&cpu| on_aarch64(f, os, cpu)).collect(),
    }
}

fn on_aarch64(f: &Emitter, os: Os, cpu: Cpu) -> Val<'_> {
    match (cpu, os) {
        (Cpu::NeonDot, Os::Linux) => {
            (f.symbol("getauxval").call(&[f.index(AT_HWCAP)], Type::Index) & HWCAP_ASIMDDP).ne(0)
        }
        (Cpu::NeonDot, Os::Windows) => {
            let feature = f.constant(Type::I32, PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE);
            f.symbol("IsProcessorFeaturePresent").call(&[feature], Type::I32).ne(0)
        }
        // Every such processor has NEON, and every Mac `sdot`.
        _ => f.boolean(true),
    }
}

fn on_x86_64<'e>(f: &'e Emitter, cpus: &[Cpu]) -> Vec<Val<'e>> {
    let has = |bits: Val<'e>, wanted: i64| (bits & wanted).eq(wanted);
    let [ebx, ecx, second, saved] = [(); 4].map(|()| f.var(f.constant(Type::I32, 0)));
    f.when(has(f.cpuid(1, 0, ECX), AVX_FEATURES) & f.cpuid(0, 0, EAX).ge(EXTENDED_LEAF), || {
        ebx.set(f.cpuid(EXTENDED_LEAF, 0, EBX));
        saved.set(f.xgetbv());
        // A hypervisor may take long over each question.
        if cpus.iter().any(|cpu| cpu.below().is_some()) {
            ecx.set(f.cpuid(EXTENDED_LEAF, 0, ECX));
            f.when(f.cpuid(EXTENDED_LEAF, 0, EAX).ge(1), || second.set(f.cpuid(EXTENDED_LEAF, 1, EAX)));
        }
    });
    let avx2 = has(ebx.get(), AVX2) & has(saved.get(), YMM);
    let avx512 = avx2 & has(ebx.get(), AVX512) & has(saved.get(), ZMM);
    let can_run = |cpu: &Cpu| match cpu {
        Cpu::Avx2 => avx2,
        Cpu::AvxVnni => avx2 & has(second.get(), AVX_VNNI),
        Cpu::Avx512 => avx512,
        Cpu::Avx512Vnni => avx512 & has(ecx.get(), AVX512_VNNI),
        Cpu::Avx512Bf16 => avx512 & has(ecx.get(), AVX512_VNNI) & has(second.get(), AVX512_BF16),
        Cpu::Neon | Cpu::NeonDot => f.boolean(false),
    };
    cpus.iter().map(can_run).collect()
}
