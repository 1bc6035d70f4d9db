//! Tensor data in files beside the model. The model chooses the paths, so they are confined to its folder.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::path::PathBuf;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tensmith_ir::{Error, Result, ensure};

use super::proto::Entry;
use crate::{Folder, folder};

pub struct ExternalData<'a> {
    folder: Option<&'a Folder>,
    /// The files read so far, by their canonical paths.
    files: FxHashMap<PathBuf, Bytes>,
}

impl<'a> ExternalData<'a> {
    pub fn new(folder: Option<&'a Folder>) -> Self {
        Self { folder, files: FxHashMap::default() }
    }

    /// The `size` bytes that a tensor's `external_data` points to.
    pub fn read(&mut self, entries: &[Entry], size: usize) -> Result<Bytes> {
        let find =
            |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str, default: usize| {
            find(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| Error::invalid(format!("the {key} of external data is {text:?}")))
            })
        };
        let location = find("location").ok_or_else(|| Error::invalid("external data has no location"))?;
        let (offset, length) = (number("offset", 0)?, number("length", size)?);
        ensure!(length == size, "the external data has {length} bytes, but the tensor needs {size}");
        let file = self.file(location)?;
        ensure!(
            offset <= file.len() && length <= file.len() - offset,
            "{location:?} has {} bytes, too few to hold {length} at offset {offset}",
            file.len()
        );
        Ok(file.slice(offset..offset + length))
    }

    fn file(&mut self, location: &str) -> Result<&Bytes> {
        const WHAT: &str = "external data file";
        Ok(match self.files.entry(folder::find(self.folder, location, WHAT)?) {
            Occupied(entry) => entry.into_mut(),
            Vacant(entry) => {
                let data = folder::read_found(entry.key(), location, WHAT)?;
                entry.insert(data)
            }
        })
    }
}
