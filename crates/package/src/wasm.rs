//! The WebAssembly package: builds of the code for different engines, and the JavaScript that loads one of them.

mod parts;
pub(crate) mod script;
mod types;

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

pub use parts::{FileSize, SplitError};

use crate::{Content, Manifest, Package};

pub const SCRIPT: &str = "model.js";
pub const WORKER: &str = "model.worker.js";
pub const TYPES: &str = "model.d.ts";
pub const BASELINE: &str = "model.wasm";
pub const RELAXED: &str = "model.relaxed.wasm";
pub const DOT: &str = "model.dot.wasm";
/// The same three, for shared memory.
pub const THREADS: [&str; 3] = ["model.threads.wasm", "model.relaxed.threads.wasm", "model.dot.threads.wasm"];
pub const PACKAGE_JSON: &str = "package.json";

pub(crate) const ESM: &str = r#"{
  "type": "module",
  "main": "./model.js",
  "types": "./model.d.ts",
  "sideEffects": false
}
"#;

const BANNER: &str = "// Written by tensmith. Compile the model again rather than edit this file.\n\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Whether to add variants that share a run among workers.
    pub threads: bool,
    /// Larger weights are split into parts.
    pub largest_weights_file: Option<FileSize>,
}

/// What a package has that not every one does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub threads: bool,
    /// How many files take the place of `model.weights`, or 0.
    pub weights_parts: u16,
}

impl Layout {
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn files(self) -> impl Iterator<Item = String> {
        let threads = THREADS.into_iter().chain([WORKER]).filter(move |_| self.threads);
        threads.map(String::from).chain((0..self.weights_parts.into()).map(parts::name))
    }
}

/// One build of the code.
pub struct Variant {
    pub file: &'static str,
    pub code: Vec<u8>,
    /// The baseline needs none.
    pub probe: Option<Probe>,
}

/// A tiny module that tells whether an engine can run a variant.
pub enum Probe {
    /// It can if this is valid.
    Valid(Vec<u8>),
    /// It can if the export `probe(0)` gives 1. Elsewhere the variant may well be valid, and give wrong results.
    Passes(Vec<u8>),
}

/// The first of the variants that an engine can run is the one it loads. The last is the baseline.
pub fn package(
    mut manifest: Manifest,
    variants: Vec<Variant>,
    weights: Content,
    largest_weights_file: Option<FileSize>,
) -> Result<Package, SplitError> {
    let parts = parts::split(weights, largest_weights_file)?;
    manifest.wasm = Layout {
        threads: variants.iter().any(Variant::has_threads),
        weights_parts: parts.iter().filter(|part| part.stamp.is_some()).count() as u16,
    };
    let mut hasher = Xxh3Default::new();
    hasher.update(manifest.to_json().as_bytes());
    variants.iter().for_each(|variant| hasher.update(&variant.code));
    let fingerprint = format!("{:016x}", hasher.digest());

    let scripts = [
        (SCRIPT, script::main(&manifest, &fingerprint, &variants, &parts)),
        (TYPES, types::declarations(&manifest)),
        (PACKAGE_JSON, ESM.to_owned()),
    ];
    let scripts = scripts.into_iter().chain(manifest.wasm.threads.then(|| (WORKER, script::worker())));
    let files = (scripts.map(|(name, text)| (name.into(), text.into())))
        .chain(parts.into_iter().map(|part| (part.file, part.content)))
        .chain(
            variants.into_iter().map(|variant| (variant.file.into(), variant.stamped(&fingerprint).into())),
        )
        .collect();
    Ok(Package { manifest, files })
}

impl Variant {
    fn has_threads(&self) -> bool {
        THREADS.contains(&self.file)
    }

    /// The code, with the custom section by which `model.js` knows it.
    fn stamped(mut self, fingerprint: &str) -> Vec<u8> {
        const NAME: &str = "tensmith";
        let stamp = format!("{fingerprint} {}", self.file);
        // Both lengths are below 128, so each is one byte of LEB128.
        self.code.extend([0, (1 + NAME.len() + stamp.len()) as u8, NAME.len() as u8]);
        self.code.extend(NAME.bytes().chain(stamp.bytes()));
        self.code
    }
}

/// JSON in plain ASCII and with no `<`, so that it means the same in any encoding and inside an HTML page.
fn literal(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if byte != b'<' => text.push(byte.into()),
            _ => write!(text, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    text
}

#[cfg(test)]
mod tests;
