//! Runs a native package in this process, through its C API.
//!
//! Machine code can do anything, so all of this is safe only for what tensmith's own back ends wrote. A package
//! from a folder is checked for damage, which is no defence against malice: its caller must trust it.

#![allow(unsafe_code)]

mod c_api;
mod code;
mod host_ops;
mod instance;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use tensmith_ir::{Error, Result};
use tensmith_kernel::abi;

pub use host_ops::HostCall;
pub use instance::{Instance, Progress, Run, TensorView};

pub use crate::platform::import;

use super::api::{NO_THREAD, UNSUPPORTED_CPU};
use super::{Cpu, Library, Os, checksum, host_os};
use crate::platform::Pages;
use crate::{Content, Manifest, Package, WEIGHTS};
use c_api::{Functions, Handle, LoadOptions};
use code::Code;

/// The variants that can run in this process. Only for Linux is there a shared library to load.
pub fn cpus() -> Vec<Cpu> {
    if host_os() == Some(Os::Linux) { Cpu::of_host() } else { Vec::new() }
}

/// The bytes of a weights file, wherever they are.
pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

enum Source {
    Embedded,
    File(CString),
    Memory(Bytes),
}

/// A model's code and weights.
pub struct Model {
    functions: Functions,
    weights: Handle,
    /// The weights may be used in place.
    _source: Source,
}

// SAFETY: the C API lets any threads use loaded weights at once, and free them.
unsafe impl Send for Model {}
// SAFETY: as above.
unsafe impl Sync for Model {}

impl Model {
    /// Loads a package that is in memory. `cpu` forces a variant.
    pub fn load(package: &Package, cpu: Option<Cpu>) -> Result<Arc<Self>> {
        if library(&package.manifest)?.embedded_weights {
            return Self::from_memory(package, cpu, &import, Source::Embedded);
        }
        Self::load_with(package, cpu, &import, Box::new(pages_of(package, WEIGHTS)?))
    }

    /// The same, with the caller's stand-ins for the C library, and weights that the caller has placed.
    pub fn load_with(
        package: &Package,
        cpu: Option<Cpu>,
        import: &dyn Fn(&str) -> Option<usize>,
        weights: Bytes,
    ) -> Result<Arc<Self>> {
        Self::from_memory(package, cpu, import, Source::Memory(weights))
    }

    fn from_memory(
        package: &Package,
        cpu: Option<Cpu>,
        import: &dyn Fn(&str) -> Option<usize>,
        source: Source,
    ) -> Result<Arc<Self>> {
        let library = library(&package.manifest)?;
        let code = Code::link(pages_of(package, &library.name.library())?, import);
        let functions = code.and_then(|code| Functions::new(code, &library.name));
        let functions = functions.map_err(|error| Error::limit(format!("cannot load the code: {error}")))?;
        Self::new(functions, library, source, cpu)
    }

    /// Runs the code in a package's folder.
    pub fn open(folder: &Path, manifest: &Manifest, cpu: Option<Cpu>) -> Result<Arc<Self>> {
        let library = library(manifest)?;
        let path = folder.join(library.name.library());
        let functions = map_library(&path, manifest, library)
            .and_then(|pages| Functions::new(Code::link(pages, &import)?, &library.name))
            .map_err(|error| Error::invalid(format!("cannot load {}: {error}", path.display())))?;
        if library.embedded_weights {
            return Self::new(functions, library, Source::Embedded, cpu);
        }
        let path = CString::new(folder.join(WEIGHTS).into_os_string().into_encoded_bytes());
        Self::new(functions, library, Source::File(path.map_err(super::internal)?), cpu)
    }

    fn new(functions: Functions, library: &Library, source: Source, cpu: Option<Cpu>) -> Result<Arc<Self>> {
        let options = LoadOptions { size: size_of::<LoadOptions>(), cpu: cpu.map_or(0, Cpu::code) };
        let mut weights = null_mut();
        // SAFETY: every address is valid for the call, and the bytes stay in `source` until they are unloaded.
        let status = unsafe {
            match &source {
                Source::Embedded => (functions.load)(null(), &options, &mut weights),
                Source::File(path) => (functions.load)(path.as_ptr(), &options, &mut weights),
                Source::Memory(bytes) => {
                    let bytes = (**bytes).as_ref();
                    (functions.load_bytes)(bytes.as_ptr(), bytes.len(), &options, &mut weights)
                }
            }
        };
        match (status, &source) {
            (abi::DONE, _) => Ok(Arc::new(Self { functions, weights, _source: source })),
            (UNSUPPORTED_CPU, _) => Err(wrong_cpu(library, cpu)),
            (_, Source::File(path)) => {
                Err(error(status, format!("{}: {}", path.to_string_lossy(), functions.meaning(status))))
            }
            _ => Err(error(status, functions.meaning(status))),
        }
    }

    /// The variant that was chosen.
    pub fn cpu(&self) -> Cpu {
        // SAFETY: the weights are loaded.
        let code = unsafe { (self.functions.cpu)(self.weights) };
        Cpu::ALL.into_iter().find(|cpu| cpu.code() == code).expect("the library names a variant")
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: the weights are loaded, and each instance has kept this model alive.
        unsafe { (self.functions.unload)(self.weights) };
    }
}

fn library(manifest: &Manifest) -> Result<&Library> {
    let target = manifest.target.name();
    let library = manifest.library.as_ref().filter(|_| manifest.target.is_native()).ok_or_else(|| {
        Error::invalid(format!("a package for {target} has no native code; compile for native or x86-64"))
    })?;
    // The C API, which chooses the variant, is itself code for one architecture and one system.
    let Some(architecture) = cpus().first().map(|cpu| cpu.architecture()) else {
        let hosts = "Linux, on aarch64 or on x86-64 with AVX2 and FMA";
        return Err(Error::unsupported(format!("native code can be loaded only under {hosts}")));
    };
    let foreign = library.cpus.iter().map(|cpu| cpu.architecture()).find(|&it| it != architecture);
    if foreign.is_some() || library.os != Os::Linux {
        let (os, wanted, here) =
            (library.os.name(), foreign.unwrap_or(architecture).name(), architecture.name());
        return Err(Error::unsupported(format!(
            "the package is for {os} on {wanted}, and this is linux on {here}"
        )));
    }
    Ok(library)
}

fn pages_of(package: &Package, name: &str) -> Result<Pages> {
    let content: &Content = package.file(name).ok_or_else(|| Error::internal(format!("no {name}")))?;
    Pages::filled(content.size() as usize, |mut bytes| content.write_to(&mut bytes))
        .map_err(|error| Error::limit(format!("no memory for {name}: {error}")))
}

fn map_library(path: &Path, manifest: &Manifest, library: &Library) -> io::Result<Pages> {
    let damaged = || io::Error::other("it is damaged, changed or another model's; compile the model again");
    let found = path.metadata()?;
    let embedded = if library.embedded_weights { manifest.memory.weights_bytes } else { 0 };
    if !found.is_file() || found.len() <= embedded {
        return Err(damaged());
    }
    let pages = Pages::of_file(&File::open(path)?)?;
    let code = pages.bytes().get(..(found.len() - embedded) as usize);
    if code.is_some_and(|code| checksum(code) == library.checksum) { Ok(pages) } else { Err(damaged()) }
}

fn wrong_cpu(library: &Library, wanted: Option<Cpu>) -> Error {
    let list = |cpus: &[Cpu]| cpus.iter().map(|cpu| cpu.name()).collect::<Vec<_>>().join(", ");
    let fault = wanted.map_or("no variant can run".into(), |cpu| format!("{} cannot be used", cpu.name()));
    let (code, processor) = (list(&library.cpus), list(&cpus()));
    Error::unsupported(format!("{fault}: the package has code for {code}; this processor has {processor}"))
}

fn error(status: i32, message: String) -> Error {
    match status {
        abi::OUT_OF_MEMORY | NO_THREAD => Error::limit(message),
        _ => Error::invalid(message),
    }
}
