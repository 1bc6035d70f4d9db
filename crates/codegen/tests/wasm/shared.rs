//! Modules for a shared memory. `wasmi` has no threads, so the tests in Node are the ones that run them.

use tensmith_codegen::{Error, wasm};
use tensmith_kernel::Type;
use tensmith_target::{Heap, Machine};
use wasmparser::{Parser, Payload, WasmFeatures};

use crate::programs::program;
use crate::{STRICT, validate};

const SHARED: Machine = Machine { heap: Heap::Shared, ..Machine::WASM };

#[test]
fn the_memory_and_each_symbol_are_imported_once() {
    let module = program(SHARED, |e, base| {
        base.atomic_store(base.atomic_add(1) + base.atomic_load());
        e.when(base.eq(0), || e.symbol("first").run(&[base]));
        base.store(0, e.symbol("second").call(&[], Type::I64));
        e.symbol("first").run(&[base]);
    });
    let code = wasm::emit(&module).unwrap();
    assert!(validate(&code, STRICT).is_err());
    validate(&code, STRICT | WasmFeatures::THREADS).unwrap();
    let mut names = Vec::new();
    for payload in Parser::new(0).parse_all(&code) {
        match payload.unwrap() {
            Payload::ImportSection(imports) => names.extend(imports.into_iter().map(|it| it.unwrap().name)),
            Payload::CustomSection(it) => assert_eq!((it.name(), it.data()), ("pages", &[1, 0, 0, 0][..])),
            _ => {}
        }
    }
    assert_eq!(names, ["first", "second", "memory"]);
}

#[test]
fn a_symbol_can_only_be_called_and_only_a_symbol_can() {
    for module in [
        program(SHARED, |e, base| base.store(0, e.symbol("stored"))),
        program(SHARED, |_, base| base.run(&[])),
        program(SHARED, |e, base| [&[base][..], &[]].iter().for_each(|given| e.symbol("twice").run(given))),
    ] {
        assert!(matches!(wasm::emit(&module), Err(Error::Unsupported(_))), "{module}");
    }
}
