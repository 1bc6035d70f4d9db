//! `tensmith._native`: the part of the Python package that is Rust. `python/tensmith/_native.pyi` has its types.

mod arrays;
mod errors;
mod model;
mod package;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::num::NonZero;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::model::{Instance, Model, open};
    #[pymodule_export]
    use crate::package::{Package, compile, compile_options};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and gives its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tensmith::cli::main_with(arguments))
    }

    #[pyfunction]
    fn can_run() -> bool {
        tensmith::cli::embedded::can_run()
    }

    #[pyfunction]
    fn is_package(path: PathBuf) -> bool {
        tensmith::cli::embedded::is_package(&path)
    }

    /// How many this process may use, also under a container's quota.
    #[pyfunction]
    fn processors() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get)
    }
}
