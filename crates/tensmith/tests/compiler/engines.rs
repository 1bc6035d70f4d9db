//! The back ends that every case runs on. A new one needs an [`Engine`] and a row of the table.

use tensmith_ir::{Error, Result};
use tensmith_kernel::Module;
use tensmith_kernel::interpret::Interpreter;
use tensmith_lower::Placement;
use tensmith_package::host::Engine;
use tensmith_target::Machine;
use wasmi::{Instance, Memory, Store, Val};

pub struct BackEnd {
    pub name: &'static str,
    pub machine: Machine,
    pub placement: Placement,
    pub load: fn(&Module) -> Result<Box<dyn Audited>>,
}

/// The interpreter sees any access outside a buffer that is placed on its own. The arena is tested on wasm.
const BACK_ENDS: &[BackEnd] = &[
    BackEnd {
        name: "4 lanes",
        machine: Machine::generic(4),
        placement: Placement::Separate,
        load: interpreter,
    },
    BackEnd {
        name: "8 lanes",
        machine: Machine::generic(8),
        placement: Placement::Separate,
        load: interpreter,
    },
    BackEnd {
        name: "16 lanes",
        machine: Machine::generic(16),
        placement: Placement::Separate,
        load: interpreter,
    },
    BackEnd { name: "wasm", machine: Machine::WASM, placement: Placement::Shared, load: wasm },
    BackEnd {
        name: "relaxed wasm",
        machine: Machine::WASM_RELAXED,
        placement: Placement::Shared,
        load: wasm,
    },
    BackEnd { name: "neon lanes", machine: Machine::NEON, placement: Placement::Separate, load: interpreter },
    BackEnd {
        name: "neon dot",
        machine: Machine::NEON_DOT,
        placement: Placement::Separate,
        load: interpreter,
    },
    // wasmi's relaxed dot product is not the exact one.
    BackEnd {
        name: "byte dot 4",
        machine: Machine::WASM_DOT,
        placement: Placement::Shared,
        load: interpreter,
    },
    BackEnd {
        name: "byte dot 8",
        machine: Machine::AVX_VNNI,
        placement: Placement::Separate,
        load: interpreter,
    },
    BackEnd {
        name: "byte dot 16",
        machine: Machine::AVX512_VNNI,
        placement: Placement::Separate,
        load: interpreter,
    },
];

/// Whether a module would only repeat the test of its machine without `byte_dot`.
pub fn is_redundant(module: &Module) -> bool {
    module.machine.byte_dot && !tensmith_codegen::uses_dot(module, tensmith_kernel::Dot::Bytes)
}

/// Whether a back end's name holds `TENSMITH_BACK_END`.
pub fn is_chosen(name: &str) -> bool {
    name.contains(&std::env::var("TENSMITH_BACK_END").unwrap_or_default())
}

pub fn back_ends() -> impl Iterator<Item = &'static BackEnd> {
    BACK_ENDS.iter().filter(|back_end| is_chosen(back_end.name))
}

pub trait Audited: Engine {
    /// The allocations that have not been released, as far as the engine can see them.
    fn leaks(&self) -> usize {
        0
    }
}

impl Audited for Interpreter {
    fn leaks(&self) -> usize {
        self.live_allocations()
    }
}

fn interpreter(module: &Module) -> Result<Box<dyn Audited>> {
    Ok(Box::new(Interpreter::new(module)))
}

struct Wasm {
    store: Store<()>,
    instance: Instance,
    memory: Memory,
}

fn internal(error: impl ToString) -> Error {
    Error::internal(error.to_string())
}

fn wasm(module: &Module) -> Result<Box<dyn Audited>> {
    let mut config = wasmi::Config::default();
    config.wasm_relaxed_simd(module.machine.fused_multiply_add);
    let engine = wasmi::Engine::new(&config);
    let bytes = tensmith_codegen::wasm::emit(module).map_err(internal)?;
    let module = wasmi::Module::new(&engine, bytes).map_err(internal)?;
    let mut store = Store::new(&engine, ());
    let instance = Instance::new(&mut store, &module, &[]).map_err(internal)?;
    let memory = instance.get_memory(&store, "memory").ok_or_else(|| internal("no memory is exported"))?;
    Ok(Box::new(Wasm { store, instance, memory }))
}

impl Audited for Wasm {}

impl Engine for Wasm {
    fn call(&mut self, export: &str, arguments: &[i64]) -> Result<i64> {
        let function =
            self.instance.get_func(&self.store, export).ok_or_else(|| internal("no such export"))?;
        let arguments: Vec<Val> = arguments.iter().map(|&argument| Val::I32(argument as i32)).collect();
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        function.call(&mut self.store, &arguments, &mut results).map_err(internal)?;
        Ok(results.first().and_then(Val::i32).map_or(0, i64::from))
    }

    fn read(&self, address: i64, length: usize) -> Result<&[u8]> {
        let start = address as u32 as usize;
        self.memory
            .data(&self.store)
            .get(start..start + length)
            .ok_or_else(|| internal("a read outside memory"))
    }

    fn write(&mut self, address: i64, bytes: &[u8]) -> Result<()> {
        self.memory.write(&mut self.store, address as u32 as usize, bytes).map_err(internal)
    }
}
