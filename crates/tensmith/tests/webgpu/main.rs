//! The compiler's file tests, sweeps and random graphs, on WebGPU in a browser. See `docs/devices.md`.

#[path = "../compiler/case.rs"]
mod case;
#[path = "../compiler/compare.rs"]
mod compare;
#[path = "../compiler/decoding.rs"]
mod decoding;
#[path = "../compiler/quantized.rs"]
mod quantized;
#[path = "../compiler/random/mod.rs"]
mod random;
#[path = "../compiler/sweeps.rs"]
mod sweeps;
#[path = "../compiler/views.rs"]
mod views;

mod browser;
mod runner;

use std::fs;
use std::path::Path;

/// How many times as much as usual the generated tests do.
fn effort() -> usize {
    std::env::var("TENSMITH_EFFORT").map_or(1, |effort| effort.parse().expect("TENSMITH_EFFORT is a number"))
}

#[test]
fn file_tests() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/filetests");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: &Path| {
        case::split(&path.file_name().unwrap().to_string_lossy(), &fs::read_to_string(path).unwrap())
    };
    runner::check_all(paths.iter().flat_map(|path| read(path)), runner::check);
}

#[test]
fn shader_tests() {
    runner::check_all(case::split("shaders.test", include_str!("shaders.test")), runner::check);
}
