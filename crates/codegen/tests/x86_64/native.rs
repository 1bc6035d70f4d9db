//! Calls into and out of a module, and what else only a process can do.

use std::sync::atomic::{AtomicUsize, Ordering};

use tensmith_codegen::x86_64::{self, Isa};
use tensmith_codegen::{Error, Os};
use tensmith_kernel::{Atomic, Emitter, Import, ModuleBuilder, Native, Op, Type, Val};
use tensmith_target::Machine;

use crate::host::Host;
use crate::programs::{Target, program};

fn native<'e>(e: &'e Emitter, op: Native, operands: &[Val<'e>], result: Type) -> Val<'e> {
    e.inst(Op::Native(op), operands, Some(result)).unwrap()
}

#[test]
fn an_export_takes_arguments_from_the_stack_and_ignores_their_upper_bits() {
    for host in Host::all() {
        let builder = ModuleBuilder::new(host.machine());
        let digits = builder.function("digits", |e| {
            let types = [Type::Bool, Type::I32, Type::Index].repeat(3);
            Some(types.into_iter().fold(e.index(0), |sum, ty| sum * 10 + e.parameter(ty).to(Type::Index)))
        });
        builder.export("digits", digits);
        let (boolean, integer) = (!0xff, !0xffff_ffff);
        let arguments = [boolean | 1, integer | 2, 3, boolean, integer | 5, 6, boolean | 1, integer | 8, 9];
        assert_eq!(host.load(&builder.finish()).call("digits", &arguments), 123_056_189);
    }
}

#[test]
fn the_c_library_calls_back() {
    for host in Host::all() {
        let builder = ModuleBuilder::new(host.machine());
        let order = builder.function("order", |e| {
            let [a, b] = e.parameters().map(|address| address.load(Type::I32, 0));
            Some(a - b)
        });
        let sort = builder.function("sort", |e| {
            let [numbers, count] = e.parameters();
            let (qsort, order) = (Native::Symbol("qsort".into()), Native::Function(order));
            let [qsort, order] = [qsort, order].map(|op| native(e, op, &[], Type::Index));
            let copy = e.import(Import::Allocate, count * 4).unwrap();
            e.copy(copy, numbers, count * 4);
            e.inst(Op::Native(Native::Call), &[qsort, copy, count, e.index(4), order], None);
            e.copy(numbers, copy, count * 4);
            e.import(Import::Release, copy);
            Some(copy & 63)
        });
        builder.export("sort", sort);
        let mut numbers = [4, -1, 9, 0, 2];
        let misalignment =
            host.load(&builder.finish()).call("sort", &[numbers.as_mut_ptr() as usize, numbers.len()]);
        assert_eq!((misalignment, numbers), (0, [-1, 0, 2, 4, 9]));
    }
}

#[test]
fn threads_meet_and_count_through_atomics() {
    const TIMES: usize = 100_000;
    for host in Host::all() {
        let module = program(host.machine(), |e, words| {
            let add = |address| native(e, Native::Atomic(Atomic::Add), &[address, e.index(1)], Type::Index);
            let number = add(words);
            e.repeat(|| {
                e.inst(Op::Native(Native::Spin), &[], None);
                native(e, Native::Atomic(Atomic::Load), &[words], Type::Index).lt(2)
            });
            e.for_each(TIMES, |_| _ = add(words + 8));
            e.inst(Op::Native(Native::Atomic(Atomic::Store)), &[words + 16 + number * 8, number + 5], None);
        });
        let words: [AtomicUsize; 4] = Default::default();
        let count = || host.load(&module).call("run", &[words.as_ptr() as usize]);
        std::thread::scope(|scope| drop([scope.spawn(count), scope.spawn(count)]));
        assert_eq!(words.map(|word| word.load(Ordering::SeqCst)), [2, 2 * TIMES, 5, 6]);
    }
}

#[test]
fn the_processor_describes_itself() {
    let module = program(Isa::Baseline.machine(), |e, base| {
        for number in 0..4 {
            base.store(
                4 * i32::from(number),
                native(e, Native::Cpuid(number), &[e.bits(Type::I32, 0); 2], Type::I32),
            );
        }
        base.store(16, native(e, Native::Xgetbv, &[], Type::I32) & 7);
    });
    let vendor = std::arch::x86_64::__cpuid(0);
    let expected = [vendor.eax, vendor.ebx, vendor.ecx, vendor.edx, 7].map(u32::to_le_bytes).concat();
    Host(Isa::Baseline).expect(&module, &[0; 20], &(0, expected));
}

#[test]
fn what_cannot_be_compiled_is_refused() {
    let empty = program(Machine::AVX512, |_, _| {});
    assert_eq!(x86_64::emit(&empty, Isa::Avx2, Os::Linux), Err(Error::Machine(Machine::AVX512)));
    let float = program(Machine::AVX2, |_, base| base.store(0, base.load(Type::F32, 0) + 1));
    assert!(matches!(x86_64::emit(&float, Isa::Baseline, Os::Linux), Err(Error::Unsupported(_))));
    let state = program(Machine::AVX2, |e, base| base.store(0, e.globals(8)));
    assert!(matches!(x86_64::emit(&state, Isa::Avx2, Os::Linux), Err(Error::Unsupported(_))));
    let invalid = program(Machine::AVX2, |e, base| base.store(0, e.boolean(true)));
    assert!(matches!(x86_64::emit(&invalid, Isa::Avx2, Os::Linux), Err(Error::Invalid(_))));
}
