//! The native package: variants of a model's code behind one C API, as an object file and, for Linux, as a shared
//! library.

mod api;
mod cpu;
mod header;
mod link;
pub mod loader;
mod object_file;
mod shared_library;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tensmith_codegen::Object;
use tensmith_ir::{Error, Result};
use tensmith_kernel::Module;
use xxhash_rust::xxh3::xxh3_64;

pub use api::portable_api;
pub use cpu::{Architecture, Cpu};
pub(crate) use header::header;
pub use tensmith_codegen::Os;

use crate::{Content, Manifest, Package, Target, WEIGHTS};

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
    #[serde(default, with = "OsName")]
    pub os: Os,
    pub cpus: Vec<Cpu>,
    pub embedded_weights: bool,
    /// XXH3 of the shared library, up to any embedded weights, or else of the object, in hexadecimal.
    pub checksum: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Os", rename_all = "lowercase")]
enum OsName {
    Linux,
    Macos,
    Windows,
}

impl Library {
    /// The name of the object file.
    pub fn object(&self) -> String {
        if self.os == Os::Windows { format!("{}.obj", self.name) } else { self.name.object() }
    }

    /// The name of the shared library, for the system that gets one.
    pub fn shared(&self) -> Option<String> {
        (self.os == Os::Linux).then(|| self.name.library())
    }
}

/// The system that runs this code, if it is one that code can be written for.
pub fn host_os() -> Option<Os> {
    Os::ALL.into_iter().find(|os| os.name() == std::env::consts::OS)
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub name: Name,
    pub embed_weights: bool,
    pub os: Option<Os>,
}

impl Options {
    /// Only the target `native` depends on the host.
    pub fn os(&self, target: Target) -> Os {
        self.os.or(host_os().filter(|_| target == Target::Native)).unwrap_or(Os::Linux)
    }
}

/// One build of a model's code, with the exports of [`tensmith_kernel::abi`].
pub struct Variant {
    pub cpu: Cpu,
    pub object: Object,
}

impl Variant {
    pub fn emit(module: &Module, cpu: Cpu, os: Os) -> std::result::Result<Self, tensmith_codegen::Error> {
        Ok(Self { cpu, object: cpu.isa().emit(module, os)? })
    }
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

fn internal(error: impl ToString) -> Error {
    Error::internal(error.to_string())
}

/// `variants` are of one architecture and in the order of [`Cpu::ALL`], and all take these weights.
pub fn package(
    mut manifest: Manifest,
    variants: Vec<Variant>,
    weights: Content,
    options: &Options,
) -> Result<Package> {
    let (name, os) = (&options.name, options.os(manifest.target));
    let embedded = options.embed_weights.then(|| weights.clone());
    let embedded_bytes = embedded.as_ref().map(Content::size);
    let cpus: Vec<Cpu> = variants.iter().map(|variant| variant.cpu).collect();
    let architecture = cpus.first().ok_or_else(|| internal("a package with no code"))?.architecture();
    let front = api::module(&manifest, name, os, &cpus, embedded_bytes);
    let image = link::link(architecture.baseline().emit(&front, os).map_err(internal)?, variants);

    let object = object_file::write(&image, architecture, os, embedded.as_ref())?;
    let mut library = Library {
        name: name.clone(),
        os,
        cpus,
        embedded_weights: options.embed_weights,
        checksum: String::new(),
    };
    let mut files = Vec::new();
    if let Some(file) = library.shared() {
        let code = shared_library::write(&image, architecture, &file, embedded_bytes)?;
        library.checksum = checksum(&code);
        let content = Content::streamed(code.len() as u64 + embedded_bytes.unwrap_or(0), move |file| {
            file.write_all(&code)?;
            embedded.iter().try_for_each(|weights| weights.write_to(file))
        });
        files.push((file, content));
    } else {
        library.checksum = checksum(&object);
    }
    files.extend([
        (library.object(), object.into()),
        (name.header(), header(&manifest, name).into()),
        (WEIGHTS.into(), weights),
    ]);
    manifest.library = Some(library);
    Ok(Package { manifest, files })
}
