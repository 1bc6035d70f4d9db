//! Telling cheaply that files have changed, and naming them by their content.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

pub fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}

/// Opens a regular file. A pipe or a device might never end.
fn open(path: &Path) -> Result<File, String> {
    if !path.metadata().map_err(cannot("read", path))?.is_file() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    File::open(path).map_err(cannot("read", path))
}

pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).map_err(cannot("read", path))?;
    Ok(bytes)
}

/// A folder's entries that are not hidden, in order.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(cannot("read", folder))?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}

/// The files under `root`, in order, or `root` itself if it is no folder. A folder that cannot be read is
/// taken for a file, so that reading it gives the error.
pub fn under(root: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending, mut visited) = (Vec::new(), vec![root.to_owned()], Vec::new());
    while let Some(path) = pending.pop() {
        let folder =
            path.metadata().ok().filter(|found| found.is_dir()).map(|found| (found.dev(), found.ino()));
        match folder.and_then(|identity| Some((identity, entries(&path).ok()?))) {
            // Links can form a cycle.
            Some((identity, _)) if visited.contains(&identity) => {}
            Some((identity, entries)) => {
                visited.push(identity);
                pending.extend(entries.into_iter().rev());
            }
            None => files.push(path),
        }
    }
    files
}

/// What changes whenever one of some files is written, replaced, added or removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

/// The device, inode and length, and when the inode last changed, which no program can set.
type Stamp = (u64, u64, u64, i64, i64);

impl Stamps {
    pub fn of<'a>(roots: impl Iterator<Item = &'a PathBuf>) -> Self {
        let stamp = |path: PathBuf| {
            let found = path.metadata().ok();
            (path, found.map(|it| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec())))
        };
        Self(roots.flat_map(|root| under(root)).map(stamp).collect())
    }
}

pub fn sha256(path: &Path) -> Result<String, String> {
    let (mut file, mut hasher, mut buffer) = (open(path)?, Sha256::new(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(hex(&hasher.finalize())),
            Ok(length) => hasher.update(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(cannot("read", path)(error)),
        }
    }
}

pub fn sha256_of_text(text: &str) -> String {
    hex(&Sha256::digest(text))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A line for each file under `root`, with its path from there and what `sum` makes of it.
pub fn describe(root: &Path, mut sum: impl FnMut(&Path) -> Result<String, String>) -> Result<String, String> {
    let line =
        |file: PathBuf| Ok(format!("{:?} {}\n", file.strip_prefix(root).unwrap_or(&file), sum(&file)?));
    under(root).into_iter().map(line).collect()
}
