//! Runs packages outside this process: those in C, and those for another processor.
//!
//! A [`Toolchain`] links their code to a small server, `server.c`, and starts that, in an emulator if need be. A
//! [`Process`] is one instance of a model in such a server.

mod process;
mod toolchain;

pub use process::Process;
pub use toolchain::{Program, Toolchain};

use crate::{Manifest, Target, c};

/// The file that a C compiler takes, of a package with a C API.
pub fn code_file(manifest: &Manifest) -> Option<String> {
    let library = manifest.library.as_ref()?;
    Some(if manifest.target == Target::C { c::source_file(&library.name) } else { library.object() })
}
