//! The C API of `model.h`, generated in the kernel IR as scalar code that any processor of the target can run.
//!
//! It stands in front of the variants, which have the exports of [`abi`]. Only [`system`] knows the operating
//! system, and only [`processor`] the architecture.

mod describe;
mod instance;
mod pool;
mod processor;
mod record;
mod system;
mod weights;

use tensmith_kernel::{Emitter, FunctionId, Module, ModuleBuilder, Type, Val, abi};
use tensmith_target::Machine;

use super::link::variant_symbol;
use super::{Cpu, Name, Os};
use crate::Manifest;
use system::System;

pub const INVALID_ARGUMENT: i32 = 8;
pub const UNSUPPORTED_CPU: i32 = 9;
pub const UNREADABLE_WEIGHTS: i32 = 10;
pub const NO_THREAD: i32 = 11;
pub const HOST_FAILED: i32 = 12;

/// Each status in order, with its name in the header and what it means.
pub const STATUSES: [(i32, &str, &str); 13] = [
    (abi::DONE, "OK", "done"),
    (abi::PAUSED, "PAUSED", "the run is not finished"),
    (abi::INVALID_INPUT, "INVALID_INPUT", "the inputs are not what the model takes"),
    (abi::FAILED, "FAILED", "the model cannot run on these inputs"),
    (abi::OUT_OF_MEMORY, "OUT_OF_MEMORY", "out of memory"),
    (abi::FOREIGN_WEIGHTS, "FOREIGN_WEIGHTS", "these are not this model's weights"),
    (abi::TRUNCATED_WEIGHTS, "TRUNCATED_WEIGHTS", "the weights are truncated, or too long"),
    (abi::NOT_RUNNING, "NOT_RUNNING", "no run is in progress"),
    (INVALID_ARGUMENT, "INVALID_ARGUMENT", "an argument is null, or an option is out of range"),
    (
        UNSUPPORTED_CPU,
        "UNSUPPORTED_CPU",
        "the library has no code for this processor, or for the one asked for",
    ),
    (UNREADABLE_WEIGHTS, "UNREADABLE_WEIGHTS", "the weights' file cannot be opened or mapped"),
    (NO_THREAD, "NO_THREAD", "the system cannot start another thread"),
    (HOST_FAILED, "HOST_FAILED", "the application did not compute a host op"),
];

/// `(instance, position: *size_t) -> status` finishes the plan's present step, and says which that was. It is
/// for tensmith's own profiles, and is not in the header.
pub const PROFILE_STEP: &str = "private_step";

/// The name and the code of the one variant of a package in C.
pub const PORTABLE: (&str, usize) = ("portable", 100);

struct Api<'a> {
    module: ModuleBuilder,
    name: &'a Name,
    system: &'a dyn System,
    /// Their names and codes, from the slowest up.
    variants: &'a [(&'a str, usize)],
    /// For each variant, whether it can run.
    supports: &'a dyn Fn(&Emitter) -> Vec<Val<'_>>,
}

/// `cpus` are in ascending order.
pub fn module(manifest: &Manifest, name: &Name, os: Os, cpus: &[Cpu], embedded_bytes: Option<u64>) -> Module {
    let variants: Vec<_> = cpus.iter().map(|cpu| (cpu.name(), cpu.code())).collect();
    let (module, system) = (ModuleBuilder::new(cpus[0].architecture().baseline().machine()), system::of(os));
    Api { module, name, system, variants: &variants, supports: &|f| processor::supports(f, os, cpus) }
        .finish(manifest, embedded_bytes)
}

/// The same for a package in C, which has one variant and brings its own system.
pub fn portable_api(
    manifest: &Manifest,
    name: &Name,
    machine: Machine,
    embedded_bytes: Option<u64>,
) -> Module {
    let (module, system) = (ModuleBuilder::new(machine), &system::Portable);
    Api { module, name, system, variants: &[PORTABLE], supports: &|f| vec![f.boolean(true)] }
        .finish(manifest, embedded_bytes)
}

impl Api<'_> {
    fn finish(self, manifest: &Manifest, embedded_bytes: Option<u64>) -> Module {
        self.export_descriptions(manifest);
        let unload = self.export_weights(embedded_bytes);
        self.export_instances(manifest, unload);
        self.module.finish()
    }

    fn export(&self, name: &str, body: impl FnOnce(&Emitter) -> Option<Val<'_>>) -> FunctionId {
        let function = self.module.function(name, body);
        self.module.export(&self.name.symbol(name), function);
        function
    }

    /// The address of an export of the variant whose code is `cpu`.
    fn variant<'e>(&self, cpu: Val<'e>, export: &str) -> Val<'e> {
        let address = |name| cpu.emitter().symbol(&variant_symbol(name, export));
        let others = self.variants[1..].iter();
        others
            .fold(address(self.variants[0].0), |rest, &(name, code)| cpu.eq(code).select(address(name), rest))
    }
}

fn status(f: &Emitter, code: i32) -> Val<'_> {
    f.constant(Type::I32, code)
}

/// Leaves the function with a status if the condition holds.
fn leave_if(condition: Val<'_>, code: i32) {
    condition.emitter().return_if(condition, Some(status(condition.emitter(), code)));
}

/// The address of a C string.
fn text<'e>(f: &'e Emitter, text: &str) -> Val<'e> {
    f.data(&[text.as_bytes(), &[0]].concat(), 1)
}
