//! The command line, on the demo's model. What needs Node or numpy is tested in the repository's `tests` folder.

#[path = "cli/quantize.rs"]
mod quantize;
#[path = "cli/released.rs"]
mod released;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with `digits.onnx` and `input.npz`, in which commands run.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        let demo = Path::new(env!("CARGO_MANIFEST_DIR")).join("demo");
        fs::copy(demo.join("digits.onnx"), workspace.path("digits.onnx")).unwrap();
        fs::copy(demo.join("held-out.npz"), workspace.path("held-out.npz")).unwrap();
        workspace.extract("image.npy", "input.npz");
        workspace
    }

    /// Makes an archive of one of the held-out arrays.
    fn extract(&self, member: &str, name: &str) {
        let mut source = zip::ZipArchive::new(fs::File::open(self.path("held-out.npz")).unwrap()).unwrap();
        let mut archive = zip::ZipWriter::new(fs::File::create(self.path(name)).unwrap());
        archive.raw_copy_file(source.by_name(member).unwrap()).unwrap();
        archive.finish().unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensmith"));
        command.args(line.split_whitespace()).current_dir(&self.0).env("NODE", self.path("no-node"));
        command
    }

    /// Standard output and standard error.
    #[track_caller]
    fn ends(&self, status: i32, line: &str) -> [String; 2] {
        let output = self.command(line).output().unwrap();
        let streams = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{line}: {}", streams[1]);
        streams
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let [stdout, _] = self.ends(0, line);
        stdout
    }

    #[track_caller]
    fn fails(&self, status: i32, line: &str, words: &str) {
        let [stdout, stderr] = self.ends(status, line);
        assert!(stdout.is_empty() && stderr.contains(words), "{line}: {stderr}");
    }

    fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path(folder)).unwrap().map(Result::unwrap);
        entries.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap())).collect()
    }

    /// What a package makes of the held-out images.
    fn probabilities(&self, package: &str) -> Vec<f32> {
        self.succeeds(&format!("run {package} --input input.npz -o out.npy"));
        let file = fs::read(self.path("out.npy")).unwrap();
        assert_eq!(digits(&file), LABELS, "{package}");
        file[file.len() - 320..].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    fn manifest(&self, folder: &str) -> Value {
        serde_json::from_slice(&self.files(folder)["model.json"]).unwrap()
    }
}

const REFERENCE: &str = "compile digits.onnx -o reference --target reference";
const LABELS: [usize; 8] = [6, 5, 5, 7, 9, 9, 8, 4];

/// The likeliest digits in an `.npy` file of probabilities.
fn digits(file: &[u8]) -> Vec<usize> {
    let values = file[file.len() - 4 * 10 * LABELS.len()..].as_chunks().0.chunks(10);
    values.map(|row| row.iter().position(|&bytes| f32::from_le_bytes(bytes) > 0.5).unwrap()).collect()
}

#[test]
fn the_demo_reads_its_digits_and_writes_what_compile_does() {
    let workspace = Workspace::new();
    let shown = workspace.succeeds("demo -o demo");
    let read = shown.split("reads ").filter_map(|rest| rest[..1].parse().ok());
    assert_eq!(read.collect::<Vec<usize>>(), LABELS);

    workspace.succeeds("compile demo/digits.onnx -o out");
    let files = workspace.files("out");
    assert!(files == workspace.files("demo/package"));
    let names = "model.d.ts model.js model.json model.relaxed.wasm model.steps.json model.wasm model.weights";
    assert!(files.keys().eq(names.split(' ').chain(["package.json"])));

    workspace.succeeds("demo -o demo");
    fs::write(workspace.path("demo/input.npz"), "mine").unwrap();
    workspace.fails(1, "demo -o demo", "input.npz is in the way");
}

#[test]
fn a_reference_package_runs_a_file_or_a_folder() {
    let workspace = Workspace::new();
    workspace.succeeds(REFERENCE);
    workspace.succeeds("run reference --input input.npz -o out.npy");
    assert_eq!(digits(&fs::read(workspace.path("out.npy")).unwrap()), LABELS);

    fs::create_dir(workspace.path("in")).unwrap();
    workspace.fails(1, "run reference --input in -o out", "no .npz file");
    for name in ["in/b.npz", "in/a.npz", "in/notes.txt"] {
        workspace.extract("image.npy", name);
    }
    let [_, notices] = workspace.ends(0, "run reference --input in -o out --threads 1");
    assert!(notices.contains("notes.txt"));
    assert!(workspace.files("out").keys().eq(["a.npz", "b.npz"]));
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn native_code_runs_from_a_package_or_a_model() {
    let workspace = Workspace::new();
    for folder in ["out", "again"] {
        workspace.succeeds(&format!("compile digits.onnx -o {folder} --target x86-64 --name digits"));
    }
    let files = workspace.files("out");
    assert!(
        files
            .keys()
            .eq("digits.h digits.o libdigits.so model.json model.steps.json model.weights".split(' '))
    );
    assert!(files == workspace.files("again"));
    assert_eq!(workspace.manifest("out")["library"]["cpus"], json!(["avx2", "avx512"]));
    workspace.succeeds("compile digits.onnx -o half --target x86-64 --precision bf16");
    assert_eq!(workspace.manifest("half")["library"]["cpus"], json!(["avx2", "avx512", "avx512bf16"]));
    for model in ["half", "out", "out --threads 3 --cpu avx2", "digits.onnx --threads 2"] {
        workspace.succeeds(&format!("run {model} --input input.npz -o out.npy"));
        assert_eq!(digits(&fs::read(workspace.path("out.npy")).unwrap()), LABELS);
    }

    let mut bench = workspace.command("bench out --input input.npz --seconds 0 --json --profile --threads 2");
    let report: Value =
        serde_json::from_slice(&bench.env("TENSMITH_CPU", "avx2").output().unwrap().stdout).unwrap();
    assert_eq!(report["engine"], "avx2 code on 2 threads");
    let work = report["steps"].as_array().unwrap().iter().map(|step| step["multiply_adds"].as_u64().unwrap());
    assert_eq!(work.sum::<u64>(), 8 * (64 * 9 * 16 + 64 * 9 * 16 * 32 + 512 * 10));
    assert_eq!(bench.env("TENSMITH_CPU", "sse").output().unwrap().status.code(), Some(2));
}

#[test]
fn bindings_fix_shapes_and_values() {
    let workspace = Workspace::new();
    for option in ["--dim batch=2", "--shape image=2x1x8x8"] {
        workspace.succeeds(&format!("compile digits.onnx -o out {option}"));
        let manifest = workspace.manifest("out");
        assert_eq!(
            manifest["outputs"],
            json!([{ "name": "probabilities", "type": "float32", "dims": [2, 10] }])
        );
        assert_eq!(manifest["multiply_adds"], 2 * (64 * 9 * 16 + 64 * 9 * 16 * 32 + 512 * 10));
    }
    workspace.succeeds(&format!("{REFERENCE} --const input.npz"));
    assert_eq!(workspace.manifest("reference")["inputs"], json!([]));
    workspace.fails(1, "compile digits.onnx -o out --dim size=2", "\"batch\"");
}

#[test]
fn inspect_says_the_same_of_a_model_and_its_package() {
    let workspace = Workspace::new();
    workspace.succeeds("compile digits.onnx -o out --dim batch=1");
    let shown = workspace.succeeds("inspect out");
    assert_eq!(shown, workspace.succeeds("inspect digits.onnx --target wasm --dim batch=1"));
    for words in ["image  float32[1, 1, 8, 8]", "2  Conv", "309 k"] {
        assert!(shown.contains(words), "{shown}");
    }
    assert!(workspace.succeeds("inspect digits.onnx").contains("--dim or --shape"));
}

#[test]
fn bench_prints_one_object() {
    let workspace = Workspace::new();
    workspace.succeeds(REFERENCE);
    let line = "bench reference --input input.npz --seconds 0 --json";
    let report: Value = serde_json::from_str(&workspace.succeeds(line)).unwrap();
    assert!(report["median_ms"].as_f64().unwrap() > 0.0 && report["runs"] == 5);
    workspace.fails(1, &format!("{line} --profile"), "no steps to profile");
}

#[test]
fn the_ir_is_dumped_after_each_stage() {
    let workspace = Workspace::new();
    workspace.succeeds("compile digits.onnx -o out --dump-ir ir");
    let dumps = workspace.files("ir");
    assert!(dumps.contains_key("00-import.graph") && dumps.keys().any(|name| name.ends_with("-fuse.graph")));
    assert!(dumps.keys().any(|name| name.ends_with("-lowering.kernels")));
    for (name, content) in &dumps {
        let start = if name.ends_with(".wasm") { "\0asm" } else { "# A diagnostic" };
        assert!(content.starts_with(start.as_bytes()), "{name}");
    }
}

#[test]
fn a_wrong_command_line_is_status_2() {
    let workspace = Workspace::new();
    workspace.succeeds(REFERENCE);
    for (line, words) in [
        ("", "Usage"),
        ("compile digits.onnx", "--out <DIR>"),
        ("compile digits.onnx -o out --target gpu", "wasm, native, x86-64, aarch64, c, reference"),
        ("compile digits.onnx -o out --target aarch64 --os ios", "linux, macos, windows"),
        ("compile digits.onnx -o out --target native --os macos", "one of these: x86-64, aarch64"),
        ("compile digits.onnx -o out --target aarch64 --precision bf16", "one of these: native, x86-64"),
        ("compile digits.onnx -o out --shape image=1,1,8,8", "not the length"),
        ("run reference --input input.npz -o out.npz --threads 2", "more than one thread"),
        ("run reference --input input.npz -o out.npz --threads 0", "from 1 to 1024"),
        ("compile digits.onnx -o out --precision bf16", "one of these: native, x86-64"),
        (
            "compile digits.onnx -o out --target c --precision bf16",
            "the target c does not take --precision bf16",
        ),
        (
            "run digits.onnx --target c --input input.npz -o out.npz --cpu avx2",
            "the target c does not take --cpu",
        ),
        ("compile digits.onnx -o out --name digits", "one of these: native, x86-64, aarch64, c"),
        ("compile digits.onnx -o out --target native --name a/b", "a name is a letter"),
        ("run reference --input input.npz -o ./input.npz", "written over input.npz"),
        ("bench reference --input input.npz --seconds nan", "number of seconds"),
        ("bench reference --input input.npz --seconds 1e19", "number of seconds"),
        ("inspect reference --dim batch=1", "cannot change a package"),
    ] {
        workspace.fails(2, line, words);
    }
}

#[test]
fn bad_files_are_status_1_and_lose_nothing() {
    let workspace = Workspace::new();
    workspace.succeeds(REFERENCE);
    let before = workspace.files("reference");
    fs::write(workspace.path("cut.onnx"), &fs::read(workspace.path("digits.onnx")).unwrap()[..9000]).unwrap();
    for (line, words) in [
        ("compile cut.onnx -o reference", "cut.onnx"),
        ("compile gone.onnx -o reference", "cannot read gone.onnx"),
        ("compile . -o reference", "not a regular file"),
        ("compile digits.onnx -o input.npz", "cannot create the folder input.npz"),
        ("inspect .", "not a package"),
        ("run reference --input digits.onnx -o out.npz", "not an .npz or .npy file"),
        ("run reference --input held-out.npz -o out.npz", "no input \"label\""),
        ("run digits.onnx --target wasm --input input.npz -o out.npz", "needs Node"),
    ] {
        workspace.fails(1, line, words);
    }
    assert!(workspace.files("reference") == before && !workspace.path("out.npz").exists());

    fs::write(workspace.path("reference/model.weights"), &before["model.weights"][1..]).unwrap();
    workspace.fails(1, "run reference --input input.npz -o out.npz", "damaged, truncated or another model's");
}

#[test]
#[cfg(unix)]
fn a_killed_node_is_reported_as_such() {
    use std::os::unix::fs::PermissionsExt;
    let workspace = Workspace::new();
    fs::write(workspace.path("no-node"), "#!/bin/sh\nkill -KILL $$\n").unwrap();
    fs::set_permissions(workspace.path("no-node"), fs::Permissions::from_mode(0o755)).unwrap();
    workspace.fails(1, "run digits.onnx --target wasm --input input.npz -o out.npz", "ended by signal: 9");
}

#[test]
fn closed_pipes_are_no_error() {
    let workspace = Workspace::new();
    for line in [REFERENCE, "inspect reference"] {
        let (_, writer) = std::io::pipe().unwrap();
        let status = workspace.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert!(status.unwrap().success());
    }
}
