//! The innermost loops of matrix products on aarch64. With no such processor to time, their instructions are counted.

use tensmith_ir::text::parse;
use tensmith_lower::{Placement, lower};
use tensmith_package::native::{Cpu, Os, Variant};

/// The sums of a whole tile: 5 rows of 4 vectors.
const SUMS: usize = 20;
const STEPS: usize = 4;

/// `fmla`, `sdot`, `smlal` or `smlal2`, by a lane or by a vector.
fn is_multiply_add(word: u32) -> bool {
    let (by_lane, by_vector) = (word & 0xffc0_f400, word & 0xffe0_fc00);
    [0x4f80_1000, 0x4f80_e000, 0x0f40_2000, 0x4f40_2000].contains(&by_lane)
        || [0x4e20_cc00, 0x4e80_9400].contains(&by_vector)
}

/// A load or a store whose base is the stack pointer, or the `adrp` before the load of a constant.
fn is_spill(word: u32) -> bool {
    word & 0x0a00_0000 == 0x0800_0000 && word >> 5 & 31 == 31 || word & 0x9f00_0000 == 0x9000_0000
}

fn is_vector_move(word: u32) -> bool {
    word & 0xffe0_fc00 == 0x4ea0_1c00 && word >> 5 & 31 == word >> 16 & 31
}

/// How many instructions a conditional jump goes back.
fn jumps_back(word: u32) -> Option<usize> {
    (word & 0xff80_0010 == 0x5480_0000).then(|| ((word << 8).cast_signed() >> 13).unsigned_abs() as usize)
}

/// Those of the strips, for a graph whose result is `%y`.
fn inner_loops(text: &str, cpu: Cpu) -> Vec<Vec<u32>> {
    let graph = parse(&format!("{}\noutput %y", text.replace("; ", "\n"))).unwrap();
    let graph = tensmith::passes::optimize(graph, &mut |_, _, _| {}).unwrap();
    let module = lower(&graph, &cpu.machine(), Placement::Shared).unwrap().module;
    let object = Variant::emit(&module, cpu, Os::Linux).unwrap().object;
    let mut loops = Vec::new();
    for function in object.functions.iter().filter(|function| function.name == "gemm_strip") {
        let bytes = object.text[function.position..][..function.bytes].as_chunks().0;
        let words: Vec<_> = bytes.iter().copied().map(u32::from_le_bytes).collect();
        let all = (0..words.len()).filter_map(|end| Some(&words[end - jumps_back(words[end])?..=end]));
        loops.extend(
            all.filter(|body| body.iter().filter_map(|&word| jumps_back(word)).count() == 1).map(Vec::from),
        );
    }
    loops
}

fn check(text: &str, cpu: Cpu, instructions_per_sum: usize) {
    let mut shares = Vec::new();
    for body in inner_loops(text, cpu) {
        assert!(
            !body.iter().any(|&word| is_spill(word) || is_vector_move(word)),
            "{text}, {cpu:?}: {body:08x?}"
        );
        let count = body.iter().filter(|&&word| is_multiply_add(word)).count();
        shares.extend((count == SUMS * STEPS * instructions_per_sum).then_some((count, body.len())));
    }
    println!("{cpu:?}: {shares:?} in {text}");
    assert!(
        !shares.is_empty() && shares.iter().all(|&(count, all)| 100 * count >= 70 * all),
        "{text}: {shares:?}"
    );
}

const SAME: &str =
    "groups=1 windows=[{size=3, before=1, after=1}, {size=3, before=1, after=1}] layout=channels_last";

#[test]
fn products_of_floats_do_little_but_multiply_and_add() {
    let convolution = |channels| {
        format!("input %a: f32[1, 28, 28, {channels}]; %y = conv %a, f32[64, {channels}, 3, 3]{{3}} {SAME}")
    };
    for text in [
        "input %a: f32[128, 384]; %y = matmul %a, f32[384, 64]{3}, f32[64]{3}",
        "input %a: f32[10, 50]; %p = matmul %a, f32[50, 40]{3}; %y = tanh %p",
        "input %a: f32[m, k]; input %b: f32[k, n]; %y = matmul %a, %b",
        "input %q: f32[2, n, 32]; %y = attention %q, %q, %q scores=operand(0) weights=operand(0)",
        &convolution(3),
        &convolution(32),
    ] {
        check(text, Cpu::Neon, 1);
    }
}

#[test]
fn and_so_do_products_of_bytes() {
    for text in [
        "input %a: u8[128, 384]; %y = matmul %a, i8[384, 64]{3}, i32[64]{3}",
        "input %a: u8[m, 100]; %y = matmul %a, i8[100, 40]{3}",
        &format!("input %a: u8[1, 28, 28, 32]; %y = conv %a, i8[64, 32, 3, 3]{{3}} {SAME}"),
    ] {
        check(text, Cpu::NeonDot, 1);
        check(text, Cpu::Neon, 2);
    }
}
