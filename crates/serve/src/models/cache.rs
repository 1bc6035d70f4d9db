//! Compiled packages on disk, named by all that went into them. Servers may share the folder.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

use tensmith::{LoadOptions, Model};

use super::compiler::PROGRAM;
use super::files::{self, cannot};

/// The number is the version of what lies inside.
const FOLDER: &str = "packages-1";
/// The checksums of a package's files. Its time is when the package was last loaded.
const SEAL: &str = ".seal";
const STAGING: &str = "staging-";
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Cache {
    folder: PathBuf,
    capacity: u64,
    /// The compiler and the processor.
    host: String,
}

impl Cache {
    pub fn open(parent: Option<&Path>, capacity: usize) -> Result<Self, String> {
        let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let parent = parent.map(Path::to_owned).or_else(|| Some(usual()?.join("tensmith")));
        let folder = parent.ok_or("HOME is not set, so name a folder with --cache")?.join(FOLDER);

        let processor = fs::read_to_string("/proc/cpuinfo").map_err(|_| "serving needs Linux, with /proc")?;
        let features =
            processor.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
        let host = format!("{} {}", files::sha256(Path::new(PROGRAM))?, features.unwrap_or_default());

        let cache = Self { folder, capacity: capacity as u64, host };
        cache.prepare().map_err(|message| format!("{message}; name another folder with --cache"))?;
        Ok(cache)
    }

    /// Makes the folder if it is missing. What it holds is run as code, so no other user may write there.
    fn prepare(&self) -> Result<(), String> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        let found = made.and_then(|()| self.folder.metadata()).map_err(cannot("make", &self.folder))?;
        if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
            return Err(format!("other users can write to {}", self.folder.display()));
        }
        Ok(())
    }

    fn place(&self, content: &str) -> PathBuf {
        self.folder.join(files::sha256_of_text(&format!("{content} {}", self.host)))
    }

    /// The model with this content, if it is here and undamaged.
    pub fn get(&self, content: &str) -> Option<Model> {
        self.prepare().ok()?;
        let (place, seal) = (self.place(content), self.place(content).join(SEAL));
        let is_whole = fs::read_to_string(&seal).ok() == Some(files::describe(&place, files::sha256).ok()?);
        let model = is_whole.then(|| load(&place).ok()).flatten()?;
        let _ = File::open(seal).and_then(|seal| seal.set_modified(SystemTime::now()));
        Some(model)
    }

    /// Loads and keeps the package that `build` writes into a folder.
    pub fn put(
        &self,
        content: &str,
        build: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<Model, String> {
        self.prepare()?;
        let write = cannot("write to", &self.folder);
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(&self.folder).map_err(&write)?;
        build(staging.path())?;
        fs::write(staging.path().join(SEAL), files::describe(staging.path(), files::sha256)?)
            .map_err(&write)?;
        let model = load(staging.path())?;

        // Whatever is there was damaged, or has just been made by another server. A loaded model needs no
        // file to stay, so it is no matter if these fail.
        let place = self.place(content);
        let _ = fs::remove_dir_all(&place);
        let _ = fs::rename(staging.path(), &place);
        self.trim();
        Ok(model)
    }

    /// Removes the packages that do not fit, but never the newest, and what killed servers have left.
    fn trim(&self) {
        let modified = |path: &Path| -> io::Result<_> { path.metadata()?.modified() };
        let mut packages = Vec::new();
        for path in files::entries(&self.folder).unwrap_or_default() {
            if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(STAGING.as_bytes())) {
                packages.push((modified(&path.join(SEAL)).ok(), path));
            } else if modified(&path).is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
            {
                let _ = fs::remove_dir_all(path);
            }
        }
        packages.sort();
        let mut total = 0;
        for (index, (_, path)) in packages.iter().rev().enumerate() {
            total += files::under(path).iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>();
            if index > 0 && total > self.capacity {
                let _ = fs::remove_dir_all(path);
            }
        }
    }
}

#[expect(unsafe_code, reason = "loading a package runs its code")]
fn load(package: &Path) -> Result<Model, String> {
    // SAFETY: This program wrote the package, in a folder that only this user can write to, and its checksums
    // have just been taken or compared. A package's files are removed, but never written again.
    unsafe { Model::open(package, &LoadOptions::default()) }.map_err(|error| error.to_string())
}
