//! The aarch64 back end against the kernel IR's interpreter. It needs `aarch64-linux-gnu-gcc` and `qemu-aarch64`.

mod emulator;
#[path = "../machine_code/mod.rs"]
mod machine_code;
mod own;
#[path = "../programs/mod.rs"]
mod programs;

use tensmith_codegen::aarch64::{self, Isa};
use tensmith_codegen::{Error, Os};
use tensmith_target::Machine;

use emulator::Emulator;
use programs::{program, with_all_programs};

macro_rules! emulated {
    ($isas:expr, $module:ident: $($($group:ident)?::$name:ident),+) => {
        $(#[test]
        #[ignore = "needs qemu"]
        fn $name() {
            $isas.into_iter().for_each(|isa| $module::$($group::)?$name(&Emulator::new(isa)));
        })+
    };
}

macro_rules! on_both {
    ($($group:ident::$name:ident),+) => {
        emulated!([Isa::Neon, Isa::NeonDot], programs: $($group::$name),+);
    };
}
with_all_programs!(on_both);

emulated!([Isa::Neon, Isa::NeonDot], machine_code: pressure::products);
emulated!([Isa::Neon, Isa::NeonDot], own: ::products_by_every_lane);
emulated!([Isa::Neon], machine_code: pressure::large_frames, sizes::every_constant_size, sizes::every_size_at_run_time);
emulated!([Isa::Neon], own: ::accesses_at_every_distance, ::jumps_over_a_megabyte, ::the_c_library_calls_back, ::atomics);

#[test]
#[ignore = "needs qemu"]
fn an_export_takes_arguments_from_the_stack_as_its_system_lays_them_out() {
    for (os, offsets) in [(Os::Linux, [0, 8, 16]), (Os::Windows, [0, 8, 16]), (Os::Macos, [0, 4, 8])] {
        let mut emulator = Emulator::new(Isa::Neon);
        emulator.os = os;
        own::stacked_arguments(&emulator, offsets);
    }
}

#[test]
fn what_cannot_be_compiled_is_refused() {
    let emit = |module| aarch64::emit(&module, Isa::Neon, Os::Linux);
    assert_eq!(emit(program(Machine::NEON_DOT, |_, _| {})), Err(Error::Machine(Machine::NEON_DOT)));
    assert!(matches!(
        emit(program(Machine::NEON, |e, base| base.store(0, e.xgetbv()))),
        Err(Error::Unsupported(_))
    ));
}
