//! Files beside a model. The model chooses the paths, so they are confined to its folder.

use std::cell::RefCell;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use tensmith_ir::{Error, Result, ensure};

use crate::format::LFS_POINTER;

thread_local! {
    static FILES_READ: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

/// Also gives the files beside a model that `work` has read, for a build system to watch.
pub fn with_files_read<T>(work: impl FnOnce() -> T) -> (T, Vec<PathBuf>) {
    let outer = FILES_READ.replace(Some(Vec::new()));
    (work(), FILES_READ.replace(outer).unwrap_or_default())
}

/// Where a model's file lies.
pub struct Folder {
    named: PathBuf,
    /// The folder of the file itself, if its name is a link. A download cache links each file of a model into one
    /// such folder. The model could read all that is there if it were named directly, so this allows nothing more.
    resolved: Option<PathBuf>,
}

impl Folder {
    pub fn of(model: &Path) -> Self {
        // The folder of a bare file name is the empty path, which is not valid alone.
        let named = Path::new(".").join(model.parent().unwrap_or(model));
        Self { named, resolved: model.canonicalize().ok().and_then(|file| Some(file.parent()?.into())) }
    }
}

/// Reads the file at a relative path. `what` says in errors what it is.
pub fn read(folder: Option<&Folder>, path: &str, what: &str) -> Result<Bytes> {
    read_found(&find(folder, path, what)?, path, what)
}

/// Reads what [`find`] has given for `path`.
pub fn read_found(file: &Path, path: &str, what: &str) -> Result<Bytes> {
    // Reading a pipe or a device might never end.
    ensure!(file.is_file(), "the {what} {path:?} is not a regular file");
    let data = fs::read(file).map_err(|error| unreadable(&error, path, what))?;
    ensure!(
        !data.starts_with(LFS_POINTER),
        "the {what} {path:?} is a Git LFS pointer; fetch it with `git lfs pull`"
    );
    FILES_READ.with_borrow_mut(|files| files.as_mut().map(|files| files.push(file.into())));
    Ok(data.into())
}

fn unreadable(error: &io::Error, path: &str, what: &str) -> Error {
    Error::invalid(match error.kind() {
        io::ErrorKind::NotFound => format!(
            "the {what} {path:?} is missing; it must be beside the model, so copy the model's whole folder"
        ),
        _ => format!("cannot read the {what} {path:?}: {error}"),
    })
}

/// The canonical form of a relative path.
pub fn find(folder: Option<&Folder>, path: &str, what: &str) -> Result<PathBuf> {
    let folder = folder.ok_or_else(|| {
        Error::invalid(format!("the {what} {path:?} is needed, but the model is not in a folder"))
    })?;
    let unreadable = |error| unreadable(&error, path, what);
    let outside = format!("the {what} {path:?} is outside the model's folder");
    let mut parts = Path::new(path).components();
    ensure!(parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)), "{outside}");
    let named = folder.named.canonicalize().map_err(unreadable)?;
    let file = named.join(path).canonicalize().map_err(unreadable)?;
    let is_inside = folder.resolved.iter().chain([&named]).any(|allowed| file.starts_with(allowed));
    ensure!(is_inside, "{outside}; replace the link with a copy of the file");
    Ok(file)
}
