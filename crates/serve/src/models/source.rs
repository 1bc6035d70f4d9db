//! Which models a file, a folder or a manifest names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{self, cannot};
use super::spec::{SAVED_MODEL, Spec, folder_of};

/// The models by name, each with what to load or with why that is unclear.
pub type Listing = BTreeMap<String, Result<Spec, String>>;

pub enum Source {
    Model(Box<Spec>),
    Folder(PathBuf),
    Manifest(PathBuf),
}

impl Source {
    pub fn at(path: &Path) -> Result<Self, String> {
        let is_folder = path.metadata().map_err(cannot("read", path))?.is_dir();
        Ok(match is_folder {
            true if !path.join(SAVED_MODEL).exists() => Self::Folder(path.into()),
            false if has_extension(path, &["json"]) => Self::Manifest(path.into()),
            _ => Self::Model(Spec::new(name_of(path), path.into()).into()),
        })
    }

    pub fn list(&self) -> Result<Listing, String> {
        let specs = match self {
            Self::Model(spec) => vec![Spec::clone(spec)],
            Self::Folder(path) => folder(path)?,
            Self::Manifest(path) => manifest(&files::read(path)?, folder_of(path))
                .map_err(|message| format!("{}: {message}", path.display()))?,
        };
        let mut listing = Listing::new();
        for spec in specs {
            let clash = format!("two models are named {:?}", spec.name);
            listing.entry(spec.name.clone()).and_modify(|earlier| *earlier = Err(clash)).or_insert(Ok(spec));
        }
        Ok(listing)
    }
}

fn has_extension(path: &Path, any_of: &[&str]) -> bool {
    path.extension().is_some_and(|found| any_of.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

fn name_of(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
    name.map_or("model".into(), |name| name.to_string_lossy().into())
}

fn folder(path: &Path) -> Result<Vec<Spec>, String> {
    let model_at = |path: PathBuf| {
        let is_model = !path.is_dir() && has_extension(&path, &["onnx", "tflite", "pb"]);
        let file = if is_model { path.clone() } else { model_in(&path)? };
        Some((version_of(&path).is_some(), Spec::new(name_of(&path), file)))
    };
    let found: Vec<_> = files::entries(path)?.into_iter().filter_map(model_at).collect();
    if found.is_empty() && path.join("model.weights").exists() {
        return Err(format!(
            "{} is a compiled package; name the model that it was made from",
            path.display()
        ));
    }
    let are_versions = found.iter().all(|&(is_numbered, _)| is_numbered);
    Ok(match model_in(path).filter(|_| are_versions) {
        Some(file) => vec![Spec::new(name_of(path), file)],
        None => found.into_iter().map(|(_, spec)| spec).collect(),
    })
}

fn version_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.parse().ok()
}

/// The model in a folder of its own, or in the highest of its numbered subfolders, where Triton and TensorFlow
/// Serving keep versions.
fn model_in(folder: &Path) -> Option<PathBuf> {
    const NAMES: [&str; 4] = [SAVED_MODEL, "model.onnx", "model.tflite", "model.savedmodel/saved_model.pb"];
    let file_in = |folder: &Path| NAMES.into_iter().map(|name| folder.join(name)).find(|file| file.exists());
    file_in(folder).or_else(|| {
        let versions = files::entries(folder).ok()?.into_iter();
        versions.filter_map(|path| Some((version_of(&path)?, file_in(&path)?))).max().map(|(_, file)| file)
    })
}

fn manifest(text: &[u8], folder: &Path) -> Result<Vec<Spec>, String> {
    #[derive(Deserialize)]
    struct Header {
        format_version: u64,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Manifest {
        #[serde(rename = "format_version")]
        _version: u64,
        models: Vec<Spec>,
    }

    const EXAMPLE: &str = r#"{"format_version": 1, "models": [{"path": "model.onnx"}]}"#;
    let explain = |error| format!("{error}; a manifest looks like {EXAMPLE}");
    let Header { format_version } = serde_json::from_slice(text).map_err(explain)?;
    if format_version != 1 {
        return Err(format!("it has format_version {format_version}, and this server reads 1"));
    }
    let Manifest { mut models, .. } = serde_json::from_slice(text).map_err(explain)?;
    for (index, spec) in models.iter_mut().enumerate() {
        if spec.path.as_os_str().is_empty() {
            return Err(format!("models[{index}] has no path"));
        }
        spec.resolve(folder);
        if spec.name.is_empty() {
            spec.name = name_of(&spec.path);
        }
        spec.path = model_in(&spec.path).unwrap_or(spec.path.clone());
    }
    Ok(models)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_folder_is_listed_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let files = "a.v2.onnx b.TFLITE b.pb .c.onnx notes.txt d.1/model.onnx e/saved_model.pb f/other.onnx";
        for path in files.split(' ').map(|name| folder.path().join(name)) {
            fs::create_dir_all(folder_of(&path)).unwrap();
            fs::write(path, "").unwrap();
        }
        let list = |path: &str| Source::at(&folder.path().join(path)).unwrap().list().unwrap();
        assert_eq!(Vec::from_iter(list("").keys()), ["a.v2", "b", "d.1", "e"]);
        assert_eq!(list("")["b"], Err("two models are named \"b\"".into()));
        assert_eq!(Vec::from_iter(list("e").keys()), ["e"]);
        assert_eq!(Vec::from_iter(list("notes.txt").keys()), ["notes"]);
    }

    #[test]
    fn the_highest_numbered_subfolder_is_the_version() {
        let folder = tempfile::tempdir().unwrap();
        let files =
            "a/9/model.onnx a/10/model.onnx a/11/notes a/config.pbtxt b/1/saved_model.pb c/model.weights";
        for path in files.split(' ').map(|name| folder.path().join(name)) {
            fs::create_dir_all(folder_of(&path)).unwrap();
            fs::write(path, "").unwrap();
        }
        let list = |path: &str| Source::at(&folder.path().join(path)).unwrap().list();
        let newest = Spec::new("a".into(), folder.path().join("a/10/model.onnx"));
        assert_eq!(Vec::from_iter(list("").unwrap().keys()), ["a", "b"]);
        assert_eq!(list("").unwrap()["a"], Ok(newest.clone()));
        assert_eq!(list("a"), Ok([("a".into(), Ok(newest.clone()))].into()));
        let text = br#"{"format_version": 1, "models": [{"path": "a"}]}"#;
        assert_eq!(manifest(text, folder.path()), Ok(vec![newest]));
        assert!(list("c").unwrap_err().contains("compiled package"));
    }

    #[test]
    fn a_manifest_is_read_strictly() {
        let read = |text: &str| manifest(text.as_bytes(), Path::new("/models"));
        let specs =
            read(r#"{"format_version": 1, "models": [{"path": "a.onnx", "sha256": {"a.onnx": "00"}}]}"#)
                .unwrap();
        assert_eq!(specs[0].path, Path::new("/models/a.onnx"));
        assert!(specs[0].sha256.contains_key(&specs[0].path));
        for (text, cause) in [
            (r#"{"format_version": 2, "more": []}"#, "format_version 2"),
            (r#"{"models": []}"#, "missing field `format_version`"),
            (r#"{"format_version": 1, "models": [{"name": "a"}]}"#, "models[0] has no path"),
            (
                r#"{"format_version": 1, "models": [{"path": "a", "quantise": "int8"}]}"#,
                "unknown field `quantise`",
            ),
            (r#"{"format_version": 1, "models": [{"path": "a", "quantize": "int3"}]}"#, "`f16-weights`"),
        ] {
            let message = read(text).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
