//! `model.json`: what a package is, takes, gives and needs.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::native::Library;
use crate::{Error, GRAPH, Result, STEPS, Target, WEIGHTS};

pub const MANIFEST: &str = "model.json";

/// The first two fields of every version of the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    format: String,
    format_version: u32,
}

impl Default for Format {
    fn default() -> Self {
        Self { format: "tensmith-package".into(), format_version: 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(flatten)]
    pub format: Format,
    pub compiler: String,
    pub target: Target,
    pub source: Source,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// What an instance keeps between runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<TensorInfo>,
    /// The names of the ops that the application must compute.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_ops: Vec<String>,
    /// In one run, unless they depend on an open dimension or the target does not count them.
    pub multiply_adds: Option<u64>,
    pub memory: Memory,
    /// Only a package with a C API has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<Library>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<RecipeFiles>,
    /// How a package is split among devices, for `inspect`. Its form may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "crate::wasm::Layout::is_plain")]
    pub wasm: crate::wasm::Layout,
}

/// What a quantized package holds of its recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecipeFiles {
    Text,
    TextAndData,
}

/// The model file that was compiled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub format: String,
    pub operators: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorInfo {
    pub name: String,
    /// numpy's name for it.
    #[serde(rename = "type")]
    pub element_type: String,
    pub dims: Vec<Length>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Length {
    Fixed(usize),
    /// A name or an expression, for people.
    Open(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub weights_bytes: u64,
    /// Of the weights that are computed at load.
    pub derived_bytes: u64,
    /// For each instance's activations and outputs, if that is known before a run.
    pub instance_bytes: Option<u64>,
}

impl Manifest {
    /// Of a model that takes, gives and needs nothing.
    pub fn new(target: Target) -> Self {
        Self {
            format: Format::default(),
            compiler: concat!("tensmith ", env!("CARGO_PKG_VERSION")).into(),
            target,
            source: Source::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            state: Vec::new(),
            host_ops: Vec::new(),
            multiply_adds: None,
            memory: Memory::default(),
            library: None,
            recipe: None,
            placement: None,
            wasm: Default::default(),
        }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let refuse = |reason: String| Error::NotAPackage { folder: folder.into(), reason };
        if !path.is_file() {
            return Err(refuse(format!("it has no {MANIFEST}")));
        }
        let text = fs::read(&path).map_err(Error::io("read", &path))?;
        let current = Format::default();
        let found = serde_json::from_slice::<Format>(&text).ok().filter(|it| it.format == current.format);
        let found = found.ok_or_else(|| refuse(format!("its {MANIFEST} is damaged or another program's")))?;
        if found != current {
            return Err(Error::Version {
                folder: folder.into(),
                found: found.format_version,
                supported: current.format_version,
            });
        }
        serde_json::from_slice(&text).map_err(|error| refuse(format!("its {MANIFEST} is damaged ({error})")))
    }

    /// What the package holds besides this.
    pub(crate) fn files(&self) -> Vec<String> {
        use crate::wasm::{BASELINE, DOT, PACKAGE_JSON, RELAXED, SCRIPT, TYPES};
        let fixed: &[&str] = match self.target {
            Target::Wasm => &[SCRIPT, TYPES, BASELINE, RELAXED, DOT, PACKAGE_JSON, WEIGHTS, STEPS],
            Target::Native | Target::X86_64 | Target::Aarch64 | Target::C => &[WEIGHTS, STEPS],
            Target::Reference => &[GRAPH, WEIGHTS],
        };
        let named = self.library.iter().flat_map(|library @ Library { name, .. }| match self.target {
            Target::C => vec![crate::c::source_file(name), name.header()],
            _ => library.shared().into_iter().chain([library.object(), name.header()]).collect(),
        });
        let recipe: &[&str] = match self.recipe {
            None => &[],
            Some(RecipeFiles::Text) => &[crate::RECIPE],
            Some(RecipeFiles::TextAndData) => &[crate::RECIPE, crate::RECIPE_DATA],
        };
        named.chain(fixed.iter().chain(recipe).map(|&name| name.into())).chain(self.wasm.files()).collect()
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest's keys are strings") + "\n"
    }
}

impl TensorInfo {
    pub fn is_open(&self) -> bool {
        self.dims.iter().any(|dim| matches!(dim, Length::Open(_)))
    }
}

/// The type without the name: `float32[batch, 3]`.
impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.dims.iter().map(|dim| match dim {
            Length::Fixed(length) => length.to_string(),
            Length::Open(text) => text.clone(),
        });
        write!(f, "{}[{}]", self.element_type, dims.collect::<Vec<_>>().join(", "))
    }
}
