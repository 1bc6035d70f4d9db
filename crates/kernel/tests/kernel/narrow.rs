//! Bytes and halves in lanes, against values that are worked out here.

use tensmith_kernel::interpret::{Interpreter, Permission};
use tensmith_kernel::{Access, Sign, Type, Val, legalize, verify};
use tensmith_target::Machine;

use crate::{build, run};

/// What an op gives for these bits in every lane, which legalising must not change.
fn lane(machine: Machine, bits: [u32; 3], op: impl for<'e> FnOnce([Val<'e>; 3]) -> Val<'e>) -> i32 {
    let module = build(machine, |e| Some(op(bits.map(|bits| e.bits(Type::VecI32, bits.into()))).extract(1)));
    verify(&module).unwrap();
    assert_eq!(run(&legalize(&module), &[]), run(&module, &[]));
    run(&module, &[]) as i32
}

#[test]
fn products_of_bytes_neither_saturate_nor_mistake_a_sign() {
    for machine in [Machine::WASM, Machine::AVX_VNNI, Machine::NEON_DOT] {
        let dot = |bits| lane(machine, bits, |[a, b, sum]| a.dot_bytes(b, sum));
        assert_eq!(dot([0xffff_ffff, 0x7f7f_7f7f, 5]), 4 * 255 * 127 + 5);
        assert_eq!(dot([0xffff_ffff, 0x8080_8080, 0]), 4 * 255 * -128);
        assert_eq!(dot([0xc803_0201, 0xff64_0a01, 0]), 1 + 20 + 300 - 200);
        assert_eq!(dot([1, 1, 0x7fff_ffff]), i32::MIN);
        let signed = lane(machine, [0xc803_80ff, 0xff64_8001, 5], |[a, b, sum]| a.dot_signed_bytes(b, sum));
        assert_eq!(signed, -1 + 128 * 128 + 300 + 56 + 5);
    }
}

#[test]
fn products_of_halves_are_signed_and_wrap() {
    let dot = |a, b| lane(Machine::WASM, [a, b, 0], |[a, b, _]| a.dot_halves(b));
    assert_eq!(dot(0xfffe_0003, 0x7fff_0005), 15 - 2 * 32767);
    assert_eq!(dot(0x8000_8000, 0x8000_8000), i32::MIN);
}

#[test]
fn pairs_widen_in_order() {
    let widen =
        |upper, sign| lane(Machine::WASM, [0x7ffe_8001; 3], |[a, ..]| a.widen_pair(upper, sign)) as u32;
    assert_eq!([false, true].map(|upper| widen(upper, Sign::Signed)), [0xff80_0001, 0x007f_fffe]);
    assert_eq!([false, true].map(|upper| widen(upper, Sign::Unsigned)), [0x0080_0001, 0x007f_00fe]);
}

#[test]
fn products_of_bfloat16_add_the_upper_first_and_flush_subnormals() {
    let dot = |a, b, sum: f32| {
        let bits = lane(Machine::AVX512_BF16, [a, b, sum.to_bits()], |operands| {
            let [a, b, sum] = operands.map(Val::bitcast);
            a.dot_bf16(b, sum).bitcast()
        });
        f32::from_bits(bits as u32)
    };
    assert_eq!(dot(0x4000_4040, 0x4080_bf80, 0.5), 2.0 * 4.0 - 3.0 + 0.5);
    // The upper product is 2^24, beside which the 1 is lost. The lower takes it away again.
    assert_eq!(dot(0x4b80_cb80, 0x3f80_3f80, 1.0), 0.0);
    assert_eq!(dot(0x0001_0000, 0x7f00_0000, 0.0), 0.0);
}

#[test]
fn narrow_accesses_touch_only_their_lanes() {
    let signs = [Sign::Signed, Sign::Unsigned];
    for access in signs.into_iter().flat_map(|sign| [Access::Byte(sign), Access::Half(sign)]) {
        for machine in [Machine::WASM, Machine::AVX2, Machine::AVX512] {
            (1..machine.lanes + 2).for_each(|count| check_access(machine, access, count));
        }
    }
}

fn check_access(machine: Machine, access: Access, count: usize) {
    let (width, sign) = access.narrow().unwrap();
    let bytes: Vec<u8> = (0..width * count.min(machine.lanes)).map(|at| (200 + 77 * at) as u8).collect();
    let extended = bytes.chunks(width).flat_map(|part| {
        let fill = if sign == Sign::Signed && part[width - 1] >= 0x80 { 0xff } else { 0 };
        part.iter().copied().chain([fill; 4]).take(4)
    });
    let lanes: Vec<u8> = extended.chain(std::iter::repeat(0)).take(machine.vector_bytes()).collect();
    for known in [false, true] {
        let module = build(machine, |e| {
            let [from, to, whole, given] = e.parameters();
            let count = if known { e.index(count) } else { given };
            let loaded = from.load_narrow(access, 3, count);
            whole.store(0, loaded);
            to.store_narrow(access, 5, count, loaded + 0x1234_0000);
            None
        });
        for module in [legalize(&module), module] {
            verify(&module).unwrap();
            let mut interpreter = Interpreter::new(&module);
            let from = interpreter.place(&bytes, Permission::ReadOnly);
            let [to, whole] = [bytes.len(), lanes.len()]
                .map(|size| interpreter.place(&vec![0xaa; size], Permission::ReadWrite));
            interpreter.call("run", &[from - 3, to - 5, whole, count as i64]).unwrap();
            assert_eq!(interpreter.read(whole, lanes.len()).unwrap(), lanes, "{module}");
            assert_eq!(interpreter.read(to, bytes.len()).unwrap(), bytes, "{module}");
        }
    }
}
