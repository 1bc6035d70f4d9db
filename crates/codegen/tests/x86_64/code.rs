//! The quality of the code, seen through a disassembler.

use iced_x86::{Instruction, Mnemonic, Register};
use tensmith_codegen::x86_64::Isa;
use tensmith_kernel::{Module, Type};
use tensmith_target::Machine;

use crate::host::Host;
use crate::machine_code::pressure::{BYTES, FLOAT, HALVES, large_frames, product, products, reversal};
use crate::programs::{Target, pattern, program};
use crate::{compile, decode};

/// The instructions of the first loop to end, which is an innermost one.
fn inner_loop(module: &Module, isa: Isa) -> Vec<Instruction> {
    let instructions = decode(&compile(module, isa), Some("run"));
    let goes_back =
        |jump: &&Instruction| jump.is_jcc_short_or_near() && jump.near_branch_target() <= jump.ip();
    let jump = *instructions.iter().find(goes_back).unwrap();
    assert_eq!(jump.near_branch_target() % 32, 0);
    instructions
        .into_iter()
        .filter(|inner| (jump.near_branch_target()..=jump.ip()).contains(&inner.ip()))
        .collect()
}

/// Without the registers' numbers.
fn listing(instructions: &[Instruction]) -> Vec<String> {
    let line = |instruction: &Instruction| {
        let memory = match (instruction.memory_base(), instruction.memory_index()) {
            (Register::None, _) => "",
            (Register::RSP, _) => " stack",
            (Register::RIP, _) => " pool",
            (_, Register::None) => " [base]",
            _ => " [base + index]",
        };
        format!(
            "{:?}{memory}{}",
            instruction.mnemonic(),
            if instruction.is_broadcast() { " to all" } else { "" }
        )
    };
    instructions.iter().map(|instruction| line(instruction).to_lowercase()).collect()
}

#[test]
fn products_are_right_whether_or_not_they_fit() {
    Host::all().for_each(|host| products(&host));
}

#[test]
fn a_products_inner_loop_has_no_spills_and_no_moves() {
    for (isa, rows, vectors) in
        [(Isa::Avx2, 6, 2), (Isa::Avx512, 8, 2), (Isa::Avx512, 12, 2), (Isa::Avx512, 6, 4)]
    {
        let row = [vec!["vbroadcastss [base + index]"], vec!["vfmadd231ps"; vectors]].concat();
        let expected =
            [vec!["vmovups [base]"; vectors], row.repeat(rows), vec!["add", "add", "cmp", "jne"]].concat();
        let actual = listing(&inner_loop(&product(isa.machine(), rows, vectors, FLOAT), isa));
        assert_eq!(actual, expected, "{isa:?} {rows}x{vectors}");
    }
}

#[test]
fn nor_has_an_integer_products() {
    let tiles =
        [(Isa::Avx2, 6), (Isa::AvxVnni, 6), (Isa::Avx512, 8), (Isa::Avx512Vnni, 8), (Isa::Avx512Bf16, 8)];
    for (isa, rows) in tiles {
        let (multiply_add, code) = if isa.machine().byte_dot {
            (BYTES, &["vpdpbusd"][..])
        } else {
            (HALVES, &["vpmaddwd", "vpaddd"][..])
        };
        let row = [&["vbroadcastss [base + index]"], code, code].concat();
        let expected =
            [vec!["vmovups [base]"; 2], row.repeat(rows), vec!["add", "add", "cmp", "jne"]].concat();
        assert_eq!(
            listing(&inner_loop(&product(isa.machine(), rows, 2, multiply_add), isa)),
            expected,
            "{isa:?}"
        );
    }
}

#[test]
fn an_element_that_is_used_once_is_broadcast_by_its_user() {
    let expected = [
        vec!["vmovups [base]"],
        vec!["vfmadd231ps [base + index] to all"; 8],
        vec!["add", "add", "cmp", "jne"],
    ];
    assert_eq!(listing(&inner_loop(&product(Machine::AVX512, 8, 1, FLOAT), Isa::Avx512)), expected.concat());
}

#[test]
fn a_loop_folds_its_loads_and_keeps_its_constants_in_registers() {
    let module = program(Machine::AVX2, |e, base| {
        let (other, scale) = (base.load(Type::Index, 0), base.load(Type::F32, 8));
        e.for_range(0, 1000, 8, |index| {
            let sum = (base + index * 4).load(Type::VecF32, 64).mul_add(scale.splat(), 2);
            (other + index * 4).store(0, (sum + (other + index * 4).load(Type::VecF32, 0)).max(0));
        });
    });
    let body = [
        "vmovaps",
        "vfmadd231ps [base + index]",
        "vaddps [base + index]",
        "vmaxps",
        "vmovups [base + index]",
    ];
    assert_eq!(listing(&inner_loop(&module, Isa::Avx2)), [&body[..], &["add", "cmp", "jl"]].concat());
}

#[test]
fn division_by_a_constant_needs_no_division() {
    let module = program(Machine::AVX2, |_, base| {
        for ty in [Type::I32, Type::I64] {
            base.store(0, base.load(ty, 0).div_rem(7).1 / 10 % 16);
        }
    });
    let instructions = decode(&compile(&module, Isa::Avx2), None);
    assert!(
        !instructions
            .iter()
            .any(|instruction| matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv))
    );
}

#[test]
fn a_large_frame_is_touched_a_page_at_a_time() {
    Host::all().for_each(|host| large_frames(&host));
    let instructions = decode(&compile(&reversal(Machine::AVX2), Isa::Avx2), Some("run"));
    assert_eq!(listing(&instructions[..11]), [&["sub", "test stack"].repeat(5)[..], &["sub"]].concat());
}

#[test]
fn long_functions_need_a_small_frame_and_no_deep_recursion() {
    let module = program(Machine::AVX2, |e, base| {
        let flag = (0..20_001).fold(base.load(Type::I32, 0).eq(0), |flag, _| !flag);
        e.when(flag, || {
            let mut window: Vec<_> = (0..20).map(|position| base.load(Type::I64, position)).collect();
            for step in 0..20_000 {
                window[step % 20] = window[step % 20] * 3 + window[(step + 19) % 20];
            }
            window.into_iter().enumerate().for_each(|(position, value)| base.store(8 * position, value));
        });
    });
    Host(Isa::Avx2).check(&module, &pattern(160));
    let instructions = decode(&compile(&module, Isa::Avx2), Some("run"));
    let frame = instructions.iter().find(|instruction| instruction.mnemonic() == Mnemonic::Sub).unwrap();
    assert!(frame.op0_register() == Register::RSP && frame.immediate(1) <= 256, "{frame}");
}
