//! Runs graphs on the reference interpreter and on every back end, and compares. See `docs/testing.md`.

mod case;
mod compare;
mod decoding;
mod engines;
mod external;
#[cfg(target_os = "linux")]
mod guarded;
#[cfg(target_os = "linux")]
mod native;
mod parts;
mod quantized;
mod random;
mod runner;
mod sweeps;
mod views;

use std::fs;
use std::path::Path;

/// How many times as much as usual the generated tests do.
fn effort() -> usize {
    std::env::var("TENSMITH_EFFORT").map_or(1, |effort| effort.parse().expect("TENSMITH_EFFORT is a number"))
}

fn file_cases() -> Vec<case::Source> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/filetests");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: &Path| {
        case::split(&path.file_name().unwrap().to_string_lossy(), &fs::read_to_string(path).unwrap())
    };
    paths.iter().flat_map(|path| read(path)).collect()
}

#[test]
fn file_tests() {
    runner::check_all(file_cases(), runner::check);
}
