//! What to serve under one name: an entry of a manifest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tensmith::{CompileOptions, Precision, Quantization};

pub const SAVED_MODEL: &str = "saved_model.pb";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub name: String,
    pub path: PathBuf,
    /// Files, with the checksums that they must have.
    pub sha256: BTreeMap<PathBuf, String>,
    quantize: Option<Mode>,
    calibrate: Option<PathBuf>,
    recipe: Option<PathBuf>,
    precision: Option<Arithmetic>,
    dims: BTreeMap<String, usize>,
    shapes: BTreeMap<String, Vec<usize>>,
    states: BTreeMap<String, String>,
    signature: Option<String>,
    exact: bool,
    op_libraries: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Int8,
    Int8Static,
    Int8Dynamic,
    Int8Weights,
    Int4Weights,
    F16Weights,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Arithmetic {
    F32,
    Bf16,
}

impl Spec {
    pub fn new(name: String, path: PathBuf) -> Self {
        Self { name, path, ..Self::default() }
    }

    /// Makes its paths relative to `folder`.
    pub fn resolve(&mut self, folder: &Path) {
        self.paths().for_each(|path| *path = folder.join(&*path));
        self.sha256 = self.sha256.iter().map(|(path, sum)| (folder.join(path), sum.clone())).collect();
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { path, calibrate, recipe, op_libraries, .. } = self;
        [path].into_iter().chain(calibrate).chain(recipe).chain(op_libraries)
    }

    /// All that decides what is compiled, but for the content of [`Self::inputs`].
    pub fn settings(&self) -> String {
        let mut bare = Self { name: String::new(), sha256: BTreeMap::new(), ..self.clone() };
        bare.paths().for_each(PathBuf::clear);
        serde_json::to_string(&bare).expect("it has no path left that could fail")
    }

    /// The files and folders that compiling reads, each after its role. ONNX's external data is not among
    /// them.
    pub fn inputs(&self) -> Vec<(&'static str, PathBuf)> {
        let model = if self.path.ends_with(SAVED_MODEL) { folder_of(&self.path) } else { &self.path };
        let mut inputs = vec![("model", model.to_owned())];
        inputs.extend(self.calibrate.clone().map(|path| ("samples", path)));
        inputs.extend(self.op_libraries.iter().map(|path| ("library", path.clone())));
        if let Some(recipe) = &self.recipe {
            let text = if recipe.is_dir() { recipe.join("model.recipe.json") } else { recipe.clone() };
            let data = Some(text.with_file_name("model.recipe.data")).filter(|data| data.exists());
            inputs.extend([text].into_iter().chain(data).map(|path| ("recipe", path)));
        }
        inputs
    }

    pub fn compile_options(self) -> CompileOptions {
        let mut options = CompileOptions::default();
        options.quantize = self.quantize.map(|mode| match mode {
            Mode::Int8 => Quantization::Int8,
            Mode::Int8Static => Quantization::Int8Static,
            Mode::Int8Dynamic => Quantization::Int8Dynamic,
            Mode::Int8Weights => Quantization::Int8Weights,
            Mode::Int4Weights => Quantization::Int4Weights,
            Mode::F16Weights => Quantization::F16Weights,
        });
        options.precision = match self.precision {
            None | Some(Arithmetic::F32) => Precision::F32,
            Some(Arithmetic::Bf16) => Precision::Bf16,
        };
        options.calibrate = self.calibrate;
        options.recipe = self.recipe;
        options.dims = self.dims.into_iter().collect();
        options.shapes = self.shapes.into_iter().collect();
        options.states = self.states.into_iter().collect();
        options.signature = self.signature;
        options.exact = self.exact;
        options.op_libraries = self.op_libraries;
        options
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
