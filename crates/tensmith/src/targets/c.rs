//! The target `c`: one source file, with a variant of the code for each kind of processor.

use tensmith_codegen::c::MACHINES;
use tensmith_ir::{ErrorKind, Graph};
use tensmith_package::c::{self, Needs, Variant};
use tensmith_package::{Package, Source, Target};
use tensmith_target::Machine;

use super::Settings;
use super::compiled::Variants;
use crate::dump::Dump;
use crate::failure::Result;

pub fn machines() -> Vec<Machine> {
    MACHINES.map(|(_, machine)| machine).into()
}

pub fn build(graph: &Graph, source: Source, settings: &Settings, dump: &mut Dump) -> Result<Package> {
    let (mut variants, mut code) = (Variants::new(graph, settings.lowering), Vec::new());
    let mut needs = Needs { loading: 0, instance: Some(0) };
    for (name, machine) in MACHINES {
        let lowered = match variants.lower(&format!("lowering for {name}"), &machine, dump) {
            // It is still of use to the others.
            Err(failure) if failure.kind == ErrorKind::Limit && machine.index_bytes == 4 => None,
            result => Some(result?),
        };
        if let Some(lowered) = &lowered {
            variants.keep(name, lowered);
            needs.loading = needs.loading.max(lowered.footprint.loading);
            needs.instance = needs.instance.zip(lowered.footprint.instance).map(|(a, b)| a.max(b));
        }
        code.push(Variant { name, machine, module: lowered.map(|lowered| lowered.module) });
    }
    variants.package(Target::C, source, |manifest, weights| {
        Ok(c::package(manifest, code, needs, weights, &settings.library)?)
    })
}
