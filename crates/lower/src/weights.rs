//! The weights file: a header, and then each constant once, aligned, in the layout that its kernels read.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use tensmith_ir::Tensor;
use tensmith_kernel::abi::ALIGNMENT;
use xxhash_rust::xxh3::Xxh3;

use crate::packing::Packing;

const MAGIC: &[u8; 8] = b"tensmith";
const VERSION: u64 = 2;
/// The magic, the version, and a 128-bit hash of the contents.
pub const HEADER_BYTES: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Entry {
    tensor: Tensor,
    packing: Option<Packing>,
}

/// The weights file, which is packed as it is written.
#[derive(Clone)]
pub struct Weights {
    entries: Vec<(Entry, u64)>,
    positions: FxHashMap<Entry, u64>,
    size: u64,
    hash: Xxh3,
}

impl Default for Weights {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            positions: FxHashMap::default(),
            size: ALIGNMENT as u64,
            hash: Xxh3::new(),
        }
    }
}

impl Entry {
    fn bytes(&self) -> u64 {
        self.packing.as_ref().map_or(self.tensor.bytes().len() as u64, |packing| packing.bytes(&self.tensor))
    }
}

impl Weights {
    /// The position in the file of a tensor, as it is or packed.
    pub(crate) fn add(&mut self, tensor: &Tensor, packing: Option<Packing>) -> u64 {
        // Data that is stored as it is stays the same under any shape.
        let flat = tensor.reshape(vec![tensor.len()]).ok().filter(|_| packing.is_none());
        let entry = Entry { tensor: flat.unwrap_or_else(|| tensor.clone()), packing };
        if let Some(&position) = self.positions.get(&entry) {
            return position;
        }
        let position = self.size;
        self.size = position
            .saturating_add(entry.bytes().div_ceil(ALIGNMENT as u64).saturating_mul(ALIGNMENT as u64));
        self.hash.update(&position.to_le_bytes());
        self.hash.update(entry.tensor.bytes());
        self.hash.update(&entry.packing.as_ref().map_or(Vec::new(), Packing::identity));
        self.positions.insert(entry.clone(), position);
        self.entries.push((entry, position));
        position
    }

    /// Equal headers mean equal files.
    pub fn header(&self) -> Vec<u8> {
        [&MAGIC[..], &VERSION.to_le_bytes(), &self.hash.digest128().to_le_bytes()].concat()
    }

    /// The file's length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn write_to(&self, file: &mut dyn Write) -> io::Result<()> {
        let pad = |file: &mut dyn Write, from: u64, to: u64| {
            file.write_all(&[0; ALIGNMENT][..(to - from) as usize])
        };
        file.write_all(&self.header())?;
        let mut written = HEADER_BYTES as u64;
        for (entry, position) in &self.entries {
            pad(file, written, *position)?;
            match &entry.packing {
                Some(packing) => packing.write(&entry.tensor, file)?,
                None => file.write_all(entry.tensor.bytes())?,
            }
            written = position + entry.bytes();
        }
        pad(file, written, self.size)
    }
}
