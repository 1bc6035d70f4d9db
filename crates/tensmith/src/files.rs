//! Reading and writing single files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tensmith_import::{Folder, Model, Options, import};

use crate::failure::{Failure, Result};

/// Bytes in a model file or a file of tensors.
pub const LARGEST_FILE: u64 = 4 << 30;

/// Reads a regular file. A device or a pipe is refused, since it may have no end.
pub fn read(path: &Path) -> Result<Bytes> {
    let metadata = fs::metadata(path).map_err(Failure::io("read", path))?;
    if !metadata.is_file() {
        return Err(Failure::refused(format!("{} is not a regular file", path.display())));
    }
    if metadata.len() > LARGEST_FILE {
        let message = format!("it has {} bytes, and the limit is {LARGEST_FILE}", metadata.len());
        return Err(Failure::refused(message).in_file(path));
    }
    Ok(fs::read(path).map_err(Failure::io("read", path))?.into())
}

/// The file that makes a folder a SavedModel.
const SAVED_MODEL: &str = "saved_model.pb";

/// Whether the path is a folder, and not a model's.
pub fn is_package(path: &Path) -> bool {
    path.is_dir() && !path.join(SAVED_MODEL).exists()
}

pub fn read_model(path: &Path, options: &Options) -> Result<Model> {
    if is_package(path) {
        let failure = Failure::refused(format!("{} is a folder, not a regular file", path.display()));
        return Err(failure.with_hint(
            "name the model's file, or a folder with saved_model.pb; a package's folder is for run, bench and inspect",
        ));
    }
    let path = &if path.is_dir() { path.join(SAVED_MODEL) } else { path.into() };
    import(read(path)?, Some(&Folder::of(path)), options).map_err(|error| Failure::from(error).in_file(path))
}

pub fn read_libraries(paths: &[PathBuf]) -> Result<Vec<(String, Bytes)>> {
    paths.iter().map(|path| Ok((path.display().to_string(), read(path)?))).collect()
}

/// Replaces a file whole or not at all. A link, a device or a pipe is written through.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        fs::write(path, bytes)
    } else {
        let folder = folder_of(path);
        // Made in this way, the file gets the usual permissions rather than private ones.
        let create = || tempfile::Builder::new().make_in(folder, |name| File::create_new(name));
        fs::create_dir_all(folder).and_then(|()| create()).and_then(|mut file| {
            file.write_all(bytes)?;
            file.persist(path)?;
            Ok(())
        })
    };
    written.map_err(Failure::io("write", path))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn are_the_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
