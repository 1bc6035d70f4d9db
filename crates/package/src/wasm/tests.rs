use super::script::{MODULES, THREAD_MODULES};
use super::*;
use crate::{Length, Target, TensorInfo, WEIGHTS};

const AWKWARD: &str = "</script>\"'`${x}\\\n*/\u{2028}é😀";

fn manifest() -> Manifest {
    let tensor = |name: &str| TensorInfo {
        name: name.into(),
        element_type: "float32".into(),
        dims: vec![Length::Open(AWKWARD.into()), Length::Fixed(3)],
    };
    Manifest {
        inputs: vec![tensor(AWKWARD)],
        outputs: vec![tensor("__proto__")],
        ..Manifest::new(Target::Wasm)
    }
}

fn packaged(files: &[&'static str], weights: &[u8], largest: Option<u64>) -> Result<Package, SplitError> {
    let variants = files.iter().map(|&file| Variant { file, code: Vec::new(), probe: None }).collect();
    package(manifest(), variants, weights.to_vec().into(), largest.map(|bytes| bytes.try_into().unwrap()))
}

fn text(variants: &[&'static str], file: &str) -> String {
    String::from_utf8(packaged(variants, &[], None).unwrap().file(file).unwrap().to_vec().unwrap()).unwrap()
}

#[test]
fn names_stay_text() {
    let (script, types) = (text(&[BASELINE], SCRIPT), text(&[BASELINE], TYPES));
    let inputs = script.lines().find_map(|line| line.strip_prefix("const INPUTS = ")).unwrap();
    let parsed: Vec<TensorInfo> = serde_json::from_str(inputs.trim_end_matches(';')).unwrap();
    assert_eq!(parsed, manifest().inputs);
    assert!(
        types.lines().filter(|line| line.contains("Its dims")).all(|line| line.matches("*/").count() == 1)
    );
    for text in [script, types] {
        assert!(text.is_ascii() && !text.contains("</"));
    }
}

#[test]
fn every_imported_constant_is_defined() {
    let script = text(&[THREADS[0], BASELINE], SCRIPT);
    let modules = MODULES.iter().chain(THREAD_MODULES);
    let imports = modules.filter_map(|module| module.split_once("} from \"./generated.js\";"));
    for name in imports.flat_map(|(before, _)| before.rsplit_once('{').unwrap().1.split_whitespace()) {
        assert!(script.contains(&format!("\nconst {} = ", name.trim_end_matches(','))), "{name}");
    }
    assert!(!script.contains("generated.js") && !script.contains("@param"));
    assert_eq!(script.matches("export ").count(), 1);
}

#[test]
fn types_list_the_tensors() {
    let types = text(&[BASELINE], TYPES);
    assert!(types.contains("*/\n  \"__proto__\": Tensor<\"float32\">;\n};"));
    assert!(!types.contains("Record<string, Tensor") && !types.contains("Record<string, HostOp"));
}

#[test]
fn the_manifest_lists_every_file_and_only_a_package_with_threads_has_their_code() {
    let package = packaged(&[&THREADS[..], &[BASELINE]].concat(), &[0; 3000], Some(1000)).unwrap();
    let listed = package.manifest.files();
    assert!(package.file(WORKER).is_some() && package.files.iter().all(|(name, _)| listed.contains(name)));

    assert!(!packaged(&[BASELINE], &[], None).unwrap().manifest.files().contains(&WORKER.into()));
    let script = text(&[BASELINE], SCRIPT);
    assert!(["Worker", "Atomics", "SharedArrayBuffer"].iter().all(|word| !script.contains(word)));
}

#[test]
fn parts_are_few_and_small_enough_and_hold_the_weights() {
    for (size, count) in [(1000, 1), (1001, 2), (1872, 2), (1873, 3), (936_000, 1000)] {
        let weights: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
        let package = packaged(&[BASELINE], &weights, Some(1000)).unwrap();
        let files = package.files.iter().filter(|(name, _)| name.ends_with(".weights"));
        let files: Vec<_> = files.map(|(_, content)| content.to_vec().unwrap()).collect();
        assert_eq!((files.len(), package.file(WEIGHTS).is_some()), (count, count == 1));
        assert!(files.iter().all(|file| file.len() <= 1000));
        let stamp = if count == 1 { 0 } else { 64 };
        assert!(files.iter().flat_map(|file| &file[stamp..]).eq(&weights));
    }
    let refusal = packaged(&[BASELINE], &vec![0; 936_001], Some(1000)).err().unwrap();
    assert!(refusal.to_string().contains("1001 files, and 1000 is the most; allow 1001 bytes"), "{refusal}");
}

#[test]
fn sizes_have_units() {
    for (text, bytes) in [("25MiB", 25 << 20), ("100 MB", 100_000_000), ("1.5k", 1500), ("4096", 4096)] {
        assert_eq!(text.parse(), FileSize::try_from(bytes));
    }
    for wrong in ["", "MB", "25", "-1MB", "25Mbit", "inf", "NaN B", "2é"] {
        assert!(wrong.parse::<FileSize>().is_err(), "{wrong}");
    }
}
