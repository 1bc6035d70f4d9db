//! Cargo builds and runs programs that hold generated modules.
//!
//! As their build dependency, the compiler would be built anew. So their build script starts the test again, which
//! then plays the script's part in Cargo's environment.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod files;
// It is text for a test's program. Naming it here has it formatted.
#[cfg(false)]
mod program;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use tempfile::TempDir;
use tensmith::{CompileOptions, ErrorKind, Quantization, build_module};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const DIGITS: &str = "crates/tensmith/demo/digits.onnx";
const AS_SCRIPT: &str = "TENSMITH_TEST_IS_BUILD_SCRIPT";

/// A program at the place of the example, with the demo's model where the example looks for it.
struct Project(TempDir);

impl Project {
    /// None if this process is the build script, which has then done its work.
    fn new(main: &str, script: impl FnOnce() -> tensmith::Result<()>) -> Option<Self> {
        if env::var_os(AS_SCRIPT).is_some() {
            // The test harness has begun a line.
            println!();
            script().unwrap();
            return None;
        }
        let (project, this) = (Self(tempfile::tempdir().unwrap()), env::current_exe().unwrap());
        let test = thread::current().name().unwrap().to_owned();
        let command = format!("std::process::Command::new({this:?}).env({AS_SCRIPT:?}, \"1\")");
        let command = format!("{command}.args([{test:?}, \"--exact\", \"--nocapture\"])");
        project.write("build.rs", format!("fn main() {{ assert!({command}.status().unwrap().success()) }}"));
        project.write("Cargo.toml", "[package]\nname = 'program'\nedition = '2024'\n[workspace]");
        project.write("src/main.rs", main);
        project.write(&format!("../../{DIGITS}"), fs::read(Path::new(ROOT).join(DIGITS)).unwrap());
        Some(project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("examples/rust").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path("")).unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Standard output, and whether anything had to be built.
    fn run(&self) -> (String, bool) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--offline", "--color=never", "--target-dir=target"]).current_dir(self.path(""));
        let output = cargo.stdin(File::open(Path::new(ROOT).join("examples/c/seven.txt")).unwrap()).output();
        let output = output.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success() && !stderr.contains("warning"), "{stderr}");
        (stdout, stderr.contains("Compiling"))
    }
}

mod example {
    include!("../../../../examples/rust/build.rs");
    pub const SCRIPT: fn() -> tensmith::Result<()> = main;
    pub const MAIN: &str = include_str!("../../../../examples/rust/src/main.rs");
}

#[test]
fn the_example_reads_a_seven() {
    let Some(project) = Project::new(example::MAIN, example::SCRIPT) else { return };
    let (said, _) = project.run();
    assert!(said.starts_with("7 ("), "{said}");
}

fn several_modules() -> tensmith::Result<()> {
    let with = |change: fn(&mut CompileOptions)| {
        let mut options = CompileOptions::default();
        change(&mut options);
        options
    };
    let digits = format!("../../{DIGITS}");
    let refusal = |name, options| build_module(name, &digits, &options).unwrap_err().kind();
    assert_eq!(refusal("../up", with(|_| {})), ErrorKind::Invalid);
    assert_eq!(refusal("a", with(|it| it.host_ops.push("Relu=in0".into()))), ErrorKind::Unsupported);

    build_module("digits", &digits, &with(|it| it.quantize = Some(Quantization::Int8)))?;
    build_module("echo", "echo.pb", &with(|_| {}))?;
    build_module("same", "same.onnx", &with(|_| {}))?;
    build_module("counter", "counter.onnx", &with(|it| it.states.push(("next".into(), "count".into()))))
}

#[test]
fn modules_have_every_type_and_state_and_follow_their_files() {
    let Some(project) = Project::new(include_str!("program.rs"), several_modules) else { return };
    project.write("echo.pb", files::echo());
    project.write("same.onnx", files::same());
    project.write("counter.onnx", files::counter("step.data"));
    project.write("step.data", 3_i64.to_le_bytes());
    assert_eq!(project.run(), ("[3, 6, 3, 103]\n".into(), true));
    assert_eq!(project.run(), ("[3, 6, 3, 103]\n".into(), false));
    project.write("step.data", 5_i64.to_le_bytes());
    assert_eq!(project.run(), ("[5, 10, 5, 105]\n".into(), true));
}

#[test]
fn the_object_is_for_cargos_target() {
    if env::var_os(AS_SCRIPT).is_some() {
        return build_module("digits", Path::new(ROOT).join(DIGITS), &CompileOptions::default()).unwrap();
    }
    // The bytes that name the format or the processor, and where they are.
    type Mark = (usize, &'static [u8]);
    let cases: [(_, _, Option<Mark>); 5] = [
        ("aarch64", "linux", Some((18, &[0xb7, 0]))),
        ("aarch64", "macos", Some((0, &[0xcf, 0xfa, 0xed, 0xfe, 12]))),
        ("x86_64", "windows", Some((0, &[0x64, 0x86]))),
        ("riscv64", "linux", None),
        ("aarch64", "android", None),
    ];
    for (arch, os, mark) in cases {
        let (folder, mut script) = (tempfile::tempdir().unwrap(), Command::new(env::current_exe().unwrap()));
        for (part, value) in [("ARCH", arch), ("OS", os), ("POINTER_WIDTH", "64"), ("ENDIAN", "little")] {
            script.env(format!("CARGO_CFG_TARGET_{part}"), value);
        }
        script.envs([AS_SCRIPT, "TARGET", "CARGO_PKG_NAME", "CARGO_PKG_VERSION"].map(|name| (name, "it")));
        script.env("OUT_DIR", folder.path()).args([
            thread::current().name().unwrap(),
            "--exact",
            "--nocapture",
        ]);
        let complaint = String::from_utf8(script.output().unwrap().stderr).unwrap();
        let Some((at, mark)) = mark else {
            assert!(complaint.contains("Unsupported"), "{complaint}");
            continue;
        };
        let module = fs::read_to_string(folder.path().join("digits.rs")).expect(&complaint);
        let object = module.split_once("link(name = \"").unwrap().1.split_once('"').unwrap().0;
        assert!(fs::read(folder.path().join(object)).unwrap()[at..].starts_with(mark), "{arch} {os}");
    }
}

#[test]
fn it_is_refused_outside_a_build_script() {
    let error = build_module("digits", Path::new(ROOT).join(DIGITS), &CompileOptions::default()).unwrap_err();
    assert!(error.to_string().contains("for build scripts"), "{error}");
}
