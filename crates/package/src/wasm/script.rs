//! Links the modules in `js/` into a package's scripts.

use std::collections::BTreeMap;

use serde_json::json;
use tensmith_kernel::abi;

use super::parts::Part;
use super::{BANNER, Probe, Variant, literal};
use crate::Manifest;

/// The modules that make `model.js`, each after those that it needs while it loads. They only move tensors in and
/// out, and decide when to pause: the model's checks, memory and driver are in the WebAssembly.
pub(super) const MODULES: &[&str] = &[
    include_str!("../../js/utf8.js"),
    include_str!("../../js/tensors.js"),
    include_str!("../../js/slices.js"),
    include_str!("../../js/instance.js"),
    include_str!("../../js/host.js"),
    include_str!("../../js/model.js"),
    include_str!("../../js/sources.js"),
    include_str!("../../js/weights.js"),
    include_str!("../../js/load.js"),
];
const MAILBOX: &str = include_str!("../../js/mailbox.js");
/// Only a package with threads has these.
pub(super) const THREAD_MODULES: &[&str] = &[MAILBOX, include_str!("../../js/threads.js")];
const WORKER_MODULES: &[&str] = &[MAILBOX, include_str!("../../js/worker.js")];

/// `model.js`: the modules as one, after the constants that they import.
pub fn main(manifest: &Manifest, fingerprint: &str, variants: &[Variant], parts: &[Part]) -> String {
    let type_codes: BTreeMap<_, _> = abi::ELEMENT_TYPES.iter().map(|&(code, name, _)| (name, code)).collect();
    let mut values = vec![
        ("INPUTS", json!(manifest.inputs)),
        ("OUTPUTS", json!(manifest.outputs)),
        ("STATE", json!(manifest.state)),
        ("HOST_OPS", json!(manifest.host_ops)),
        ("WEIGHTS_BYTES", json!(manifest.memory.weights_bytes)),
        ("FINGERPRINT", json!(fingerprint)),
        ("TYPE_CODES", json!(type_codes)),
    ];
    macro_rules! from_abi {
        ($($name:ident),+) => { values.extend([$((stringify!($name), json!(abi::$name))),+]) };
    }
    from_abi!(ALIGNMENT, UNLIMITED, MOST_WORKERS, DONE, PAUSED, INVALID_INPUT, FOREIGN_WEIGHTS, SENT);
    from_abi!(TENSOR_TYPE, TENSOR_RANK, TENSOR_DIMS, TENSOR_DATA, TENSOR_BYTES, TENSOR_WORDS);
    from_abi!(CALL_OP, CALL_NODE, CALL_ATTRIBUTES, CALL_OPERANDS);
    from_abi!(CALL_OPERAND_COUNT, CALL_RESULT_COUNT, CALL_WORDS);

    let files = [
        ("VARIANTS", file_list(variants.iter().map(|variant| (variant.file, variant_fields(variant))))),
        ("WEIGHTS", file_list(parts.iter().map(|part| (part.file.as_str(), part_fields(part))))),
    ];
    let constants = values.iter().map(|(name, value)| (*name, literal(value))).chain(files);
    let constants: String = constants.map(|(name, value)| format!("const {name} = {value};\n")).collect();
    let threads = if manifest.wasm.threads { THREAD_MODULES } else { &[] };
    format!("{BANNER}{constants}{}{}", link(MODULES), link(threads))
}

/// `model.worker.js`
pub fn worker() -> String {
    format!("{BANNER}{}", link(WORKER_MODULES))
}

/// An array of objects, from each file's name and other fields. Bundlers find a file only by a URL that is spelt
/// out in this way.
fn file_list<'a>(files: impl Iterator<Item = (&'a str, String)>) -> String {
    let objects = files.map(|(file, fields)| {
        format!("  {{ file: \"{file}\", url: () => new URL(\"./{file}\", import.meta.url){fields} }},\n")
    });
    format!("[\n{}]", objects.collect::<String>())
}

fn variant_fields(variant: &Variant) -> String {
    let threads =
        if variant.has_threads() { ", suits: wouldShare, instantiate: instantiateShared" } else { "" };
    match &variant.probe {
        None => threads.into(),
        Some(Probe::Valid(module)) => format!("{threads}, valid: {}", json!(module)),
        Some(Probe::Passes(module)) => format!("{threads}, passes: {}", json!(module)),
    }
}

fn part_fields(Part { start, bytes, stamp, .. }: &Part) -> String {
    let stamp = stamp.as_ref().map(|stamp| format!(", stamp: {}", json!(stamp)));
    format!(", start: {start}, bytes: {bytes}{}", stamp.unwrap_or_default())
}

pub fn link(modules: &[&str]) -> String {
    modules.iter().flat_map(|module| linked(module)).flat_map(|line| [line, "\n"]).collect()
}

/// A module's lines without its imports, without JSDoc, which names types that a package does not have, and with
/// no export but `load`.
fn linked(source: &str) -> impl Iterator<Item = &str> {
    let mut until = None;
    let kept = source.lines().filter(move |line| {
        let is_cast = line.contains("*/ (");
        let starts = [("/*", "*/"), ("import ", ";"), ("// eslint", "")]
            .into_iter()
            .find(|(start, _)| line.trim_start().starts_with(start) && !is_cast);
        let end = until.or(starts.map(|(_, end)| end));
        until = end.filter(|end| !line.ends_with(end));
        end.is_none()
    });
    kept.map(|line| line.strip_prefix("export ").filter(|rest| !rest.contains(" load(")).unwrap_or(line))
}
