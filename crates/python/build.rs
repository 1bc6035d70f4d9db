fn main() {
    // maturin does this too, and plain `cargo build` needs it on macOS.
    pyo3_build_config::add_extension_module_link_args();
}
