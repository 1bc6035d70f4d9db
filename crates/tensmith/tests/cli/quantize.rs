//! `compile --quantize`

use super::*;

const COMPILE: &str = "compile digits.onnx --target reference";
const MODES: [&str; 6] =
    ["int8", "int8-static", "int8-dynamic", "int8-weights", "int4-weights", "f16-weights"];

/// An `.npy` file of `float32`.
fn npy(shape: &str, values: &[f32]) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}\n");
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &data].concat()
}

impl Workspace {
    fn write(&self, name: &str, content: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }
}

#[test]
fn every_mode_reads_the_digits_and_its_recipe_reproduces_it() {
    let workspace = Workspace::new();
    for (mode, largest) in MODES.into_iter().zip([0.32, 0.32, 0.32, 0.32, 0.3, 0.53]) {
        let compile = "compile digits.onnx --target x86-64";
        let [_, shown] =
            workspace.ends(0, &format!("{compile} -o {mode} --quantize {mode} --calibrate input.npz"));
        assert!(
            shown.contains("before") && shown.contains("on 8 of the samples") && shown.contains(" dB"),
            "{shown}"
        );
        let files = workspace.files(mode);
        assert!((files["model.weights"].len() as f64) < largest * 52_100.0, "{mode}: {shown}");

        workspace.succeeds(&format!("{compile} -o again --recipe {mode}/model.recipe.json"));
        assert!(workspace.files("again") == files, "{mode}");

        workspace.succeeds(&format!("{COMPILE} -o reference --recipe {mode}"));
        let exact = workspace.probabilities("reference");
        if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            let native = workspace.probabilities(mode);
            assert!(
                native.iter().zip(&exact).all(|(a, b)| (a - b).abs() < 0.01),
                "{mode}: {native:?} {exact:?}"
            );
        }
    }
    workspace.succeeds("compile digits.onnx -o int8");
    assert!(workspace.files("int8").keys().all(|name| !name.contains("recipe")));
}

#[test]
fn samples_may_be_a_folder_with_stray_files_or_may_be_missing() {
    let workspace = Workspace::new();
    workspace.write("samples/.DS_Store", b"\0");
    workspace.write("samples/README", b"Digits.");
    workspace.write("samples/a.npy", &npy("1, 1, 8, 8", &[0.5; 64]));
    workspace.extract("image.npy", "samples/b.npz");
    let [_, shown] = workspace
        .ends(0, &format!("{COMPILE} -o a --quantize int8-static --calibrate samples --ranges min-max"));
    assert!(shown.matches("Passing over").count() == 2 && shown.contains("on 2 of the samples"), "{shown}");
    workspace.probabilities("a");

    workspace.write("stacked.npy", &npy("3, 2, 1, 8, 8", &[0.5; 384]));
    let [_, shown] = workspace.ends(0, &format!("{COMPILE} -o b --quantize int8 --calibrate stacked.npy"));
    assert!(shown.contains("on 3 of the samples"), "{shown}");

    let [_, shown] =
        workspace.ends(0, &format!("{COMPILE} -o c --quantize int8-static --input-mean-std image=0,255"));
    assert!(shown.contains("1  int8-static") && shown.contains("no range of the input is known"), "{shown}");
    assert!(shown.contains("not measured") && !workspace.path("c/model.recipe.data").exists(), "{shown}");
    workspace.probabilities("c");
}

#[test]
fn bad_samples_are_refused_by_name() {
    let workspace = Workspace::new();
    let spoiled = |value| npy("2, 1, 8, 8", &[&[0.0; 127][..], &[value]].concat());
    let faults = [
        ("none/README", b"Nothing yet.".to_vec(), "none", "none holds no samples"),
        ("zero.npy", npy("0, 1, 8, 8", &[]), "zero.npy", "zero.npy holds no samples"),
        ("nan/7.npy", spoiled(f32::NAN), "nan", "7.npy: input \"image\" holds NaN"),
        (
            "inf.npy",
            spoiled(f32::INFINITY),
            "inf.npy",
            "inf.npy, sample 1: input \"image\" holds an infinity",
        ),
        ("shape/1.npy", npy("1, 1, 8, 7", &[0.0; 56]), "shape", "1.npy: "),
        ("flat.npy", npy("2, 64", &[0.0; 128]), "flat.npy", "flat.npy: array \"image\" is float32[2, 64]"),
        ("cut/1.npz", b"PK".to_vec(), "cut", "1.npz: the archive is damaged"),
    ];
    for (name, content, path, words) in faults {
        workspace.write(name, &content);
        workspace.fails(1, &format!("{COMPILE} -o out --quantize int8 --calibrate {path}"), words);
    }
    workspace.fails(
        1,
        &format!("{COMPILE} -o out --quantize int8 --calibrate held-out.npz"),
        "no input \"label\"",
    );
    workspace.fails(1, &format!("{COMPILE} -o out --quantize int8 --input-range picture=0,1"), "\"picture\"");
    workspace.fails(2, &format!("{COMPILE} -o out --quantize int8-static"), "needs samples");
    workspace.fails(2, &format!("{COMPILE} -o out --calibrate input.npz"), "add --quantize");
    assert!(!workspace.path("out").exists());
}

#[test]
fn a_recipe_can_be_edited_but_not_taken_to_another_model() {
    let workspace = Workspace::new();
    workspace.succeeds(&format!("{COMPILE} -o a --quantize int8-static --calibrate input.npz"));
    let text = fs::read_to_string(workspace.path("a/model.recipe.json")).unwrap();
    workspace.write("a/edited.json", text.replacen("int8-static", "float", 1).as_bytes());
    let [_, shown] =
        workspace.ends(0, &format!("{COMPILE} -o b --recipe a/edited.json --calibrate input.npz"));
    assert!(shown.contains("2  int8-static") && shown.contains("the recipe says so"), "{shown}");
    workspace.probabilities("b");

    workspace.write("alone.json", text.as_bytes());
    workspace.fails(1, &format!("{COMPILE} -o c --recipe alone.json"), "model.recipe.data");
    workspace.write("a/other.json", text.replacen("\"fingerprint\":\"", "\"fingerprint\":\"0", 1).as_bytes());
    workspace.fails(
        1,
        &format!("{COMPILE} -o c --recipe a/other.json"),
        "other.json: this recipe is for another model",
    );
}
