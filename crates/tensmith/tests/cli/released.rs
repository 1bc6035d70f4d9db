//! What users have stored with a release opens in every later one. `tests/released` has an archive from each, which
//! never changes: packages of the demo's model, with a recipe, an op library and a cost profile.

use super::*;

fn each_release(check: impl Fn(&Workspace)) {
    let archives = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released")).unwrap();
    let archives: Vec<_> = archives.map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let workspace = Workspace::new();
        zip::ZipArchive::new(fs::File::open(archive).unwrap()).unwrap().extract(&workspace.0).unwrap();
        check(&workspace);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_native_package_runs() {
    each_release(|workspace| {
        workspace.probabilities("native");
        assert!(
            workspace.succeeds("bench native --input input.npz --seconds 0 --json").contains("median_ms")
        );
    });
}

#[test]
fn packages_are_inspected_and_replaced() {
    each_release(|workspace| {
        for package in ["native", "wasm"] {
            assert!(workspace.succeeds(&format!("inspect {package}")).contains("float32[batch, 10]"));
            workspace.succeeds(&format!("compile digits.onnx -o {package} --target reference"));
            assert!(workspace.files(package).keys().eq(["model.graph", "model.json", "model.weights"]));
        }
    });
}

#[test]
fn a_recipe_keeps_its_schemes_and_its_tuning() {
    each_release(|workspace| {
        workspace.succeeds("compile digits.onnx -o again --target reference --recipe native");
        workspace.probabilities("again");
        let [stored, again] = ["native", "again"].map(|package| workspace.files(package));
        assert!(["model.recipe.json", "model.recipe.data"].iter().all(|&file| stored[file] == again[file]));
    });
}

#[test]
fn an_op_library_and_a_profile_are_read() {
    each_release(|workspace| {
        workspace.succeeds("compile digits.onnx -o out --target reference --op-library relu.ops");
        workspace.probabilities("out");
        workspace.succeeds("inspect digits.onnx --devices webgpu,cpu --cost-profile profile.json");
    });
}
