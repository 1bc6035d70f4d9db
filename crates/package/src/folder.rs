//! Puts a package into a folder, in place of an earlier one.
//!
//! No file system replaces several files at once, so all that is slow or likely to fail happens first, in a staging
//! folder. What is left is a few renames, which are undone if one fails, and during which signals wait. Only a
//! kill or a power cut at that moment can leave a mixture, and each file of a package is checked to be its own
//! when it is loaded, so a mixture gives an error and never a wrong result.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::platform::Signals;
use crate::{Content, Error, MANIFEST, Manifest, Package, Result, wasm};

const STAGING: &str = ".tensmith-staging";

impl Package {
    /// Replaces only the files of an earlier package, and refuses if another file is in the way.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let is_new = !folder.exists();
        fs::create_dir_all(folder).map_err(Error::io("create the folder", folder))?;
        // Compilers take turns, where the system can lock a folder.
        let _lock = File::open(folder).and_then(|file| file.lock().map(|()| file));
        let staging = folder.join(STAGING);
        let moves = self.stage(folder, &staging);
        let _signals = Signals::hold();
        let result = moves.and_then(|moves| rename_all(&moves));
        // Failing to tidy up loses nothing, and the next compile tries again.
        let _ = fs::remove_dir_all(&staging);
        if is_new && result.is_err() {
            let _ = fs::remove_dir(folder);
        }
        result
    }

    /// Writes the new files, and returns the renames that put them in place.
    fn stage(&self, folder: &Path, staging: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
        let retire = |name: &str| (folder.join(name), staging.join(format!("old.{name}")));
        let (place, aside) = retire(MANIFEST);
        if !place.exists() {
            // A compile may have been killed between moving one manifest out and the next in.
            let _ = fs::rename(aside, place);
        }
        let earlier = earlier_files(folder);
        let earlier: Vec<&str> = earlier.iter().map(String::as_str).collect();
        let manifest = Content::from(self.manifest.to_json());
        // The manifest goes first: it is what says that the files after it may be replaced.
        let mut files = vec![(MANIFEST, &manifest)];
        for (name, content) in &self.files {
            files.push((name, content));
        }
        let is_foreign =
            |name: &str| !earlier.contains(&name) && folder.join(name).symlink_metadata().is_ok();
        files.retain(|&(name, _)| name != wasm::PACKAGE_JSON || !is_foreign(name));
        if let Some((name, _)) = files.iter().find(|(name, _)| is_foreign(name)) {
            return Err(Error::InTheWay(folder.join(name)));
        }

        let _ = fs::remove_dir_all(staging);
        fs::create_dir(staging).map_err(Error::io("write to", folder))?;
        let stale = earlier.iter().filter(|&old| files.iter().all(|(name, _)| name != old));
        let mut moves: Vec<_> = stale.map(|name| retire(name)).collect();
        for (name, content) in files {
            write_file(&staging.join(name), content).map_err(Error::io("write", &folder.join(name)))?;
            moves.extend(earlier.contains(&name).then(|| retire(name)));
            moves.push((staging.join(name), folder.join(name)));
        }
        Ok(moves)
    }
}

/// The files that a compile has written to the folder. A `package.json` that has been edited is the user's.
fn earlier_files(folder: &Path) -> Vec<String> {
    let Ok(manifest) = Manifest::read(folder) else { return Vec::new() };
    let is_ours = |name: &String| match folder.join(name) {
        path if *name == wasm::PACKAGE_JSON => fs::read(path).is_ok_and(|text| text == wasm::ESM.as_bytes()),
        path => path.symlink_metadata().is_ok_and(|found| !found.is_dir()),
    };
    manifest.files().into_iter().chain([MANIFEST.into()]).filter(is_ours).collect()
}

fn write_file(path: &Path, content: &Content) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(1 << 18, File::create_new(path)?);
    content.write_to(&mut file)?;
    file.flush()
}

/// Makes all the moves, or none.
fn rename_all(moves: &[(PathBuf, PathBuf)]) -> Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            for (from, to) in moves[..done].iter().rev() {
                let _ = fs::rename(to, from);
            }
            return Err(Error::io("move", from)(error));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
