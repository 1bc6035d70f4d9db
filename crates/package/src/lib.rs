//! Packages and their bindings. Internal to tensmith: nothing here is a stable API.

pub mod c;
mod folder;
pub mod host;
mod manifest;
pub mod native;
mod platform;
pub mod runner;
pub mod wasm;
pub mod webgpu;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use manifest::{Format, Length, MANIFEST, Manifest, Memory, RecipeFiles, Source, TensorInfo};
pub use platform::Signals;

pub const WEIGHTS: &str = "model.weights";
/// The graph of a reference package.
pub const GRAPH: &str = "model.graph";
/// The names and costs of a compiled model's steps, which only a profile needs.
pub const STEPS: &str = "model.steps.json";
/// How a quantized model was made: the part that people edit, and the tuned weights.
pub const RECIPE: &str = "model.recipe.json";
pub const RECIPE_DATA: &str = "model.recipe.data";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Wasm,
    /// The best code for the processor that compiled it.
    Native,
    #[serde(rename = "x86-64")]
    X86_64,
    Aarch64,
    /// Source code, for any processor with a C compiler.
    C,
    Reference,
}

impl Target {
    pub const ALL: [Self; 6] =
        [Self::Wasm, Self::Native, Self::X86_64, Self::Aarch64, Self::C, Self::Reference];

    pub fn name(self) -> &'static str {
        match self {
            Self::Wasm => "wasm",
            Self::Native => "native",
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "aarch64",
            Self::C => "c",
            Self::Reference => "reference",
        }
    }

    pub fn is_native(self) -> bool {
        matches!(self, Self::Native | Self::X86_64 | Self::Aarch64)
    }

    pub fn has_c_api(self) -> bool {
        self.is_native() || self == Self::C
    }
}

/// A package that has not been written yet.
pub struct Package {
    pub manifest: Manifest,
    pub files: Vec<(String, Content)>,
}

impl Package {
    pub fn file(&self, name: &str) -> Option<&Content> {
        self.files.iter().find(|file| file.0 == name).map(|file| &file.1)
    }
}

type Producer = dyn Fn(&mut dyn Write) -> io::Result<()> + Send + Sync;

/// The bytes of a file, which may be made only as they are written.
#[derive(Clone)]
pub struct Content {
    size: u64,
    producer: Arc<Producer>,
}

impl Content {
    pub fn streamed(
        size: u64,
        producer: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { size, producer: Arc::new(producer) }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn write_to(&self, file: &mut dyn Write) -> io::Result<()> {
        (self.producer)(file)
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.write_to(&mut bytes).map(|()| bytes)
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::streamed(bytes.len() as u64, move |file| file.write_all(&bytes))
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{folder} is not a package: {reason}. `tensmith compile` makes one")]
    NotAPackage { folder: PathBuf, reason: String },
    #[error(
        "{folder} is a package of format version {found}, and this tensmith reads version {supported}. \
         Use the tensmith that made it, or compile the model again"
    )]
    Version { folder: PathBuf, found: u32, supported: u32 },
    #[error(
        "{0} is in the way, and is no part of a package that tensmith can replace. Move it, or choose another folder"
    )]
    InTheWay(PathBuf),
}

impl Error {
    /// Says what was being done, for use with `map_err`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }
}
