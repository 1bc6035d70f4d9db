//! `--devices` on the command line. What needs a browser is in `webgpu/`.

use std::fs;
use std::path::Path;
use std::process::Command;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/demo/digits.onnx");

/// The exit status, and all that was written. `MODEL` stands for the demo's.
fn tensmith(folder: &Path, line: &str) -> (i32, String) {
    let arguments = line.split(' ').map(|word| if word == "MODEL" { MODEL } else { word });
    let output =
        Command::new(env!("CARGO_BIN_EXE_tensmith")).args(arguments).current_dir(folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn succeeds(folder: &Path, line: &str) -> String {
    let (status, text) = tensmith(folder, line);
    assert_eq!(status, 0, "{line}: {text}");
    text
}

#[test]
fn only_a_split_package_carries_shaders_and_it_stores_its_weights_once() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    for mode in ["", " --quantize int8-weights", " --quantize f16-weights", " --quantize int8-dynamic"] {
        succeeds(folder.path(), &format!("compile MODEL -o plain{mode}"));
        let said = succeeds(
            folder.path(),
            &format!("compile MODEL -o split --devices webgpu,cpu --place *=webgpu{mode}"),
        );
        assert!(said.contains("The GPU has 100% of the multiply-adds, in 1 cluster."), "{said}");
        // Only the GPU keeps some scalars in the file.
        assert!(read("split/model.weights").len() <= read("plain/model.weights").len() + 256, "{mode}");
    }
    for file in ["model.js", "model.d.ts", "model.json", "model.wasm"] {
        let mentions =
            |package: &str| String::from_utf8_lossy(&read(&format!("{package}/{file}"))).contains("webgpu");
        assert!(mentions("split") && !mentions("plain"), "{file}");
    }
}

#[test]
fn inspect_says_what_went_where_and_why() {
    let folder = tempfile::tempdir().unwrap();
    let small = succeeds(folder.path(), "inspect MODEL --devices webgpu,cpu");
    assert!(small.contains("Cluster 1 on cpu") && !small.contains("on webgpu"), "{small}");

    succeeds(
        folder.path(),
        "compile MODEL -o out --devices webgpu,cpu --typical batch=4096 --place softmax=cpu",
    );
    let text = succeeds(folder.path(), "inspect out --html page.html");
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    for part in [
        "for batch=4096",
        "Cluster 1 on webgpu",
        "ms transfer, against",
        "float32[batch, 10], 164 kB, to cluster 2",
        "softmax=cpu",
    ] {
        assert!(text.contains(part) && page.contains(part), "{part}: {text}");
    }
    assert_eq!(page.matches("class=\"arrow\"").count(), 2);

    let manifest = folder.path().join("out/model.json");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("\"to\": 1", "\"to\": 9")).unwrap();
    assert!(
        matches!(tensmith(folder.path(), "inspect out"), (1, text) if text.contains("placement is damaged"))
    );
}

#[test]
fn bad_input_is_explained_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let profile = r#"{"format": "tensmith-profile", "format_version": 1, "cpu": {"memory_gbs": 0}}"#;
    fs::write(folder.path().join("costs.json"), profile).unwrap();
    for (options, status, message) in [
        ("--devices tpu,cpu", 2, "possible values: webgpu, cpu"),
        ("--devices webgpu", 2, "it must be a device too"),
        ("--devices webgpu,cpu --target x86-64", 2, "compile for the target wasm"),
        ("--devices webgpu,cpu --exact", 2, "exclude each other"),
        ("--place a=cpu", 2, "--devices"),
        ("--devices cpu --place a=cpu", 2, "without a second device"),
        ("--devices webgpu,cpu --place a=tpu", 2, "there is no device \"tpu\""),
        ("--devices webgpu,cpu --place nothing=cpu", 1, "matches no op"),
        ("--devices webgpu,cpu --place softmax=host", 1, "is impossible for this softmax: only --host-op"),
        ("--devices webgpu,cpu --typical batch=0", 1, "the length 0"),
        ("--devices webgpu,cpu --typical n=1", 1, "the open dimensions are [\"batch\"]"),
        ("--devices webgpu,cpu --cost-profile costs.json", 1, "costs.json: cpu.memory_gbs is 0"),
        ("--devices webgpu,cpu --cost-profile gone.json", 1, "cannot read gone.json"),
    ] {
        let (found, text) = tensmith(folder.path(), &format!("compile MODEL -o out {options}"));
        assert!(found == status && text.contains(message), "{options}: {found} {text}");
        assert!(!folder.path().join("out").exists());
    }
    for line in
        ["inspect MODEL --html page.html", "bench MODEL --write-profile costs.json", "bench MODEL", "bench"]
    {
        assert_eq!(tensmith(folder.path(), line).0, 2, "{line}");
    }
}

#[test]
fn a_slip_replaces_no_model() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.onnx");
    fs::copy(MODEL, &copy).unwrap();
    assert_eq!(tensmith(folder.path(), "inspect MODEL --devices webgpu,cpu --html copy.onnx").0, 2);
    assert_eq!(tensmith(folder.path(), "bench --write-profile copy.onnx").0, 1);
    assert_eq!(fs::read(copy).unwrap(), fs::read(MODEL).unwrap());
}
