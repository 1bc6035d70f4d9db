//! The WebAssembly target: the graph is lowered with relaxed SIMD and without.
//!
//! Integer products with the relaxed dot product are only for engines on which that is exact, so a model that has
//! them is lowered a third time, for the other engines with relaxed SIMD. With threads, all that is done
//! again for a shared memory.

use tensmith_codegen::uses_dot;
use tensmith_codegen::wasm::{dot_probe, emit, emit_named, relaxed_probe};
use tensmith_ir::Graph;
use tensmith_kernel::Dot;
use tensmith_package::wasm::{self, Probe, Variant};
use tensmith_package::{Package, Source, Target};
use tensmith_target::{Heap, Machine};

use super::Settings;
use super::compiled::Variants;
use crate::dump::Dump;
use crate::failure::{Failure, Result};

pub fn build(graph: &Graph, source: Source, settings: &Settings, dump: &mut Dump) -> Result<Package> {
    let wasm::Options { threads, largest_weights_file } = settings.wasm;
    let mut variants = Variants::new(graph, settings.lowering);
    variants.first_weights = settings.shared_weights.clone();
    let mut files = Vec::new();
    if threads {
        files = build_family(&mut variants, Heap::Shared, wasm::THREADS, dump)?;
    }
    files.extend(build_family(
        &mut variants,
        Heap::Linear,
        [wasm::BASELINE, wasm::RELAXED, wasm::DOT],
        dump,
    )?);
    variants.package(Target::Wasm, source, |manifest, weights| {
        wasm::package(manifest, files, weights, largest_weights_file).map_err(Failure::refused)
    })
}

/// The variants for one kind of memory that differ from its baseline, the fastest first, and then the baseline.
fn build_family(
    variants: &mut Variants<'_>,
    heap: Heap,
    [baseline_file, relaxed_file, dot_file]: [&'static str; 3],
    dump: &mut Dump,
) -> Result<Vec<Variant>> {
    let mut compile = |stage: &str, machine: Machine| -> Result<_> {
        let stage = &format!("{stage}{}", if heap == Heap::Shared { " with threads" } else { "" });
        let lowered = variants.lower(stage, &Machine { heap, ..machine }, dump)?;
        dump.file(stage, "wasm", || Ok(emit_named(&lowered.module)?))?;
        Ok((emit(&lowered.module)?, lowered))
    };
    let mut faster = Vec::new();
    let mut relaxed = compile("lowering for relaxed SIMD", Machine::WASM_DOT)?;
    if uses_dot(&relaxed.1.module, Dot::Bytes) {
        faster.push((dot_file, Probe::Passes(dot_probe()), relaxed));
        relaxed = compile("lowering without the relaxed dot product", Machine::WASM_RELAXED)?;
    }
    faster.push((relaxed_file, Probe::Valid(relaxed_probe()), relaxed));
    let (code, baseline) = compile("lowering", Machine::WASM)?;

    let mut files = Vec::new();
    for (file, probe, (own, lowered)) in faster.into_iter().filter(|(.., (own, _))| *own != code) {
        variants.keep(file, &lowered);
        files.push(Variant { file, code: own, probe: Some(probe) });
    }
    variants.keep(baseline_file, &baseline);
    files.push(Variant { file: baseline_file, code, probe: None });
    Ok(files)
}
