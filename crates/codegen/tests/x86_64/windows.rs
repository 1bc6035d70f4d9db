//! Windows' calling convention, which Rust can follow on any system.
#![expect(unsafe_code, reason = "it calls generated code")]

use std::arch::asm;
use std::mem::transmute;

use tensmith_codegen::Os;
use tensmith_codegen::x86_64::{self, Isa};
use tensmith_kernel::{Emitter, Import, ModuleBuilder, Type, Val};

use crate::host::{Code, Host};

fn load(isa: Isa, body: impl FnOnce(&Emitter) -> Option<Val<'_>>) -> Code {
    let builder = ModuleBuilder::new(isa.machine());
    builder.export("run", builder.function("run", body));
    Code::new(x86_64::emit(&builder.finish(), isa, Os::Windows).unwrap(), |name| match name {
        "digits" => digits as *const () as u64,
        "_aligned_malloc" => describe as *const () as u64,
        _ => panic!("it needs {name}"),
    })
}

/// It writes to its arguments' shadows, as a callee may.
#[unsafe(naked)]
extern "win64" fn digits(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> u64 {
    std::arch::naked_asm!(
        "mov [rsp + 8], rcx; mov [rsp + 16], rdx; mov [rsp + 24], r8; mov [rsp + 32], r9",
        "xor eax, eax; mov ecx, 1",
        "2: imul rax, rax, 10; add rax, [rsp + 8 * rcx]; inc ecx; cmp ecx, 7; jne 2b",
        "ret",
    )
}

extern "win64" fn describe(bytes: u64, alignment: u64) -> u64 {
    1000 * bytes + alignment
}

#[test]
fn an_export_takes_integers_and_floats_by_position() {
    type Export = extern "win64" fn(bool, f32, i64, f64, i32, f32, i64, i64, i64, i64, i64) -> i64;
    let code = load(Isa::Avx2, |e| {
        let types =
            [&[Type::Bool, Type::F32, Type::I64, Type::F64, Type::I32, Type::F32][..], &[Type::I64; 5]];
        let parameters = types.concat().into_iter().map(|ty| e.parameter(ty).to(Type::I64));
        parameters.reduce(|sum, digit| sum * 10 + digit)
    });
    // SAFETY: this is its signature.
    let run: Export = unsafe { transmute(code.export("run")) };
    assert_eq!(run(true, 2.0, 3, 4.0, 5, 6.0, 7, 8, 9, 1, 2), 12_345_678_912);
}

#[test]
fn a_callee_gets_its_arguments_and_its_shadow() {
    for Host(isa) in Host::all() {
        let code = load(isa, |e| {
            // These are spilled, and must not lie where the callees may write.
            let [base] = e.parameters();
            let kept: Vec<_> = (0..20).map(|word| base.load(Type::Index, 8 * word)).collect();
            let outcome = e.symbol("digits").call(&kept[1..7], Type::Index);
            let allocated = e.import(Import::Allocate, e.index(65)).unwrap();
            Some(kept.into_iter().fold(outcome * 1_000_000 + allocated, |sum, word| sum + word) - 190)
        });
        // SAFETY: this is its signature.
        let run: extern "win64" fn(&[u64; 20]) -> u64 = unsafe { transmute(code.export("run")) };
        assert_eq!(run(&std::array::from_fn(|word| word as u64)), 123_456_128_064);
    }
}

#[test]
fn an_export_preserves_what_windows_does() {
    let code = load(Isa::Avx2, |e| {
        let [base] = e.parameters();
        let all: Vec<_> = (0..32).map(|at| base.load([Type::VecF32, Type::I64][at % 2], at)).collect();
        all.into_iter().for_each(|value| base.store(0, value));
        None
    });
    let (mut memory, mut integers, mut floats) = ([0_u8; 64], [1_u64, 2], [3_f64, 4.0, 5.0]);
    // SAFETY: the call follows the convention, with a shadow, and the code touches only `memory`.
    unsafe {
        asm!(
            "sub rsp, 32; call {}; add rsp, 32",
            in(reg) code.export("run"),
            in("rcx") memory.as_mut_ptr(),
            inout("rsi") integers[0], inout("rdi") integers[1],
            inout("xmm6") floats[0], inout("xmm11") floats[1], inout("xmm15") floats[2],
            clobber_abi("sysv64"),
        );
    }
    assert_eq!((integers, floats), ([1, 2], [3.0, 4.0, 5.0]));
}
