//! The native package: variants of a model's code behind one C API, as a shared library and as an object file.

mod api;
mod header;
mod link;
pub mod loader;
mod object_file;
mod shared_library;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tensmith_codegen::Object;
use tensmith_codegen::x86_64::{self, Isa};
use tensmith_ir::{Error, Result};
use tensmith_kernel::Module;
use tensmith_target::Machine;
use xxhash_rust::xxh3::xxh3_64;

pub use api::portable_api;
pub(crate) use header::header;
pub use tensmith_codegen::Os;

use crate::{Content, Manifest, Package, WEIGHTS};

/// What a variant of the code needs of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cpu {
    Avx2 = 1,
    Avx512 = 2,
    AvxVnni = 3,
    Avx512Vnni = 4,
    Avx512Bf16 = 5,
}

impl Cpu {
    /// Of those that a processor can run, the last is the fastest.
    pub const ALL: [Self; 5] = [Self::Avx2, Self::AvxVnni, Self::Avx512, Self::Avx512Vnni, Self::Avx512Bf16];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::AvxVnni => "avxvnni",
            Self::Avx512Vnni => "avx512vnni",
            Self::Avx512Bf16 => "avx512bf16",
        }
    }

    pub fn machine(self) -> Machine {
        self.isa().machine()
    }

    fn isa(self) -> Isa {
        match self {
            Self::Avx2 => Isa::Avx2,
            Self::Avx512 => Isa::Avx512,
            Self::AvxVnni => Isa::AvxVnni,
            Self::Avx512Vnni => Isa::Avx512Vnni,
            Self::Avx512Bf16 => Isa::Avx512Bf16,
        }
    }

    /// The same vectors, without the last kind of dot product that this one adds.
    pub fn below(self) -> Option<Self> {
        match self {
            Self::Avx2 | Self::Avx512 => None,
            Self::AvxVnni => Some(Self::Avx2),
            Self::Avx512Vnni => Some(Self::Avx512),
            Self::Avx512Bf16 => Some(Self::Avx512Vnni),
        }
    }

    /// Its number in the C API.
    fn code(self) -> usize {
        self as usize
    }
}

/// The prefix of a library's files and symbols.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    const LONGEST: usize = 64;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn library(&self) -> String {
        format!("lib{self}.so")
    }

    pub fn object(&self) -> String {
        format!("{self}.o")
    }

    pub fn header(&self) -> String {
        format!("{self}.h")
    }

    fn symbol(&self, function: &str) -> String {
        format!("{self}_{function}")
    }
}

impl Default for Name {
    fn default() -> Self {
        Self("model".into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let is_identifier = text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier || text.len() > Self::LONGEST {
            let most = Self::LONGEST;
            return Err(format!("a name is a letter and then letters, digits or _, {most} in all at most"));
        }
        // These would give `pthread_create`, `pthread_mutex_destroy` and `stdint.h`, for example.
        if text.starts_with("pthread") || ["stddef", "stdint"].contains(&text.as_str()) {
            return Err(format!("the name {text} would hide a part of the C library"));
        }
        Ok(Self(text))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        text.to_owned().try_into()
    }
}

/// The part of a manifest that only a native package has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub name: Name,
    pub cpus: Vec<Cpu>,
    pub embedded_weights: bool,
    /// XXH3 of the shared library, up to any embedded weights, in hexadecimal.
    pub checksum: String,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub name: Name,
    pub embed_weights: bool,
}

/// One build of a model's code, with the exports of [`tensmith_kernel::abi`].
pub struct Variant {
    pub cpu: Cpu,
    pub object: Object,
}

impl Variant {
    pub fn emit(module: &Module, cpu: Cpu, os: Os) -> std::result::Result<Self, tensmith_codegen::Error> {
        Ok(Self { cpu, object: x86_64::emit(module, cpu.isa(), os)? })
    }
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

fn internal(error: impl ToString) -> Error {
    Error::internal(error.to_string())
}

/// `variants` are in the order of [`Cpu::ALL`], and all take these weights.
pub fn package(
    mut manifest: Manifest,
    variants: Vec<Variant>,
    weights: Content,
    options: &Options,
) -> Result<Package> {
    let (name, embedded) = (&options.name, options.embed_weights.then(|| weights.clone()));
    let cpus: Vec<Cpu> = variants.iter().map(|variant| variant.cpu).collect();
    let front = api::module(&manifest, name, Os::Linux, &cpus, embedded.as_ref().map(Content::size));
    let image = link::link(x86_64::emit(&front, Isa::Baseline, Os::Linux).map_err(internal)?, variants);

    let object = object_file::write(&image, embedded.as_ref())?;
    let code = shared_library::write(&image, &name.library(), embedded.as_ref().map(Content::size))?;
    let (embedded_weights, checksum) = (options.embed_weights, checksum(&code));
    manifest.library = Some(Library { name: name.clone(), cpus, embedded_weights, checksum });
    let size = code.len() as u64 + embedded.as_ref().map_or(0, Content::size);
    let library = Content::streamed(size, move |file| {
        file.write_all(&code)?;
        embedded.iter().try_for_each(|weights| weights.write_to(file))
    });
    let files = vec![
        (name.library(), library),
        (name.object(), object.into()),
        (name.header(), header(&manifest, name).into()),
        (WEIGHTS.into(), weights),
    ];
    Ok(Package { manifest, files })
}
