//! The WebAssembly back end, run by `wasmi`, against the kernel IR's interpreter.

mod encoding;
#[path = "../programs/mod.rs"]
mod programs;
mod shared;

use tensmith_codegen::wasm;
use tensmith_kernel::{Import, Module};
use tensmith_target::Machine;
use wasmparser::{Validator, WasmFeatures};

use programs::{Outcome, Target, assert_same, with_all_programs};

/// All that the strict variant may use.
const STRICT: WasmFeatures = WasmFeatures::FLOATS
    .union(WasmFeatures::SIMD)
    .union(WasmFeatures::BULK_MEMORY)
    .union(WasmFeatures::SIGN_EXTENSION)
    .union(WasmFeatures::SATURATING_FLOAT_TO_INT);

fn validate(code: &[u8], features: WasmFeatures) -> Result<(), String> {
    Validator::new_with_features(features).validate_all(code).map(drop).map_err(|error| error.to_string())
}

/// Emits a module, and checks that it needs no more than its machine has.
fn compile(module: &Module) -> Vec<u8> {
    let code = wasm::emit(module).unwrap();
    let features =
        if module.machine.fused_multiply_add { STRICT | WasmFeatures::RELAXED_SIMD } else { STRICT };
    validate(&code, features).unwrap_or_else(|error| panic!("{error}\n{module}"));
    code
}

struct Instance {
    store: wasmi::Store<()>,
    instance: wasmi::Instance,
    memory: wasmi::Memory,
}

impl Instance {
    fn new(module: &Module) -> Self {
        let engine = wasmi::Engine::new(wasmi::Config::default().wasm_simd(true).wasm_relaxed_simd(true));
        let compiled = wasmi::Module::new(&engine, compile(module)).unwrap();
        let mut store = wasmi::Store::new(&engine, ());
        let instance = wasmi::Instance::new(&mut store, &compiled, &[]).unwrap();
        let memory = instance.get_memory(&store, "memory").unwrap();
        Self { store, instance, memory }
    }

    /// Calls an export that takes and gives one word.
    fn call(&mut self, export: &str, argument: usize) -> Result<u32, wasmi::Error> {
        let function = self.instance.get_typed_func::<u32, u32>(&self.store, export)?;
        function.call(&mut self.store, argument as u32)
    }

    /// Puts bytes at the very end of the memory.
    fn place(&mut self, bytes: &[u8]) -> usize {
        self.memory.grow(&mut self.store, bytes.len().div_ceil(Import::PAGE) as u64).unwrap();
        let address = self.memory.data_size(&self.store) - bytes.len();
        self.memory.write(&mut self.store, address, bytes).unwrap();
        address
    }
}

struct Wasmi(Machine);

impl Target for Wasmi {
    fn machine(&self) -> Machine {
        self.0
    }

    fn expect(&self, module: &Module, buffer: &[u8], expected: &Outcome) {
        let mut instance = Instance::new(module);
        let address = instance.place(buffer);
        let result = instance.call("run", address).unwrap_or_else(|trap| panic!("{trap}\n{module}"));
        let actual = (result.into(), instance.memory.data(&instance.store)[address..].to_vec());
        assert_same("WebAssembly", module, expected, &actual);
    }
}

macro_rules! tests {
    ($($group:ident::$name:ident),+) => {$(
        #[test]
        fn $name() {
            for machine in [Machine::WASM, Machine::WASM_RELAXED] {
                programs::$group::$name(&Wasmi(machine));
            }
        }
    )+};
}
with_all_programs!(tests);
