//! What a module's functions refer to: data and constants, outside symbols, and each other.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tensmith_kernel::Module;

use crate::Error;

/// It leaves room for any pool and text within the 2 GiB that code can address.
const MOST_BYTES: usize = 1 << 30;

pub struct Image {
    /// The module's data, and then the pool of constants.
    pub data: Vec<u8>,
    pub symbols: Vec<String>,
    /// The number of the first of the functions that copy and fill.
    pub bulk: usize,
    pool: FxHashMap<Vec<u8>, i32>,
    reached: BTreeSet<usize>,
    waiting: Vec<usize>,
    entries: BTreeSet<usize>,
}

impl Image {
    pub fn new(module: &Module) -> Result<Self, Error> {
        if module.data.len() > MOST_BYTES {
            return Err(Error::TooMuchData(module.data.len()));
        }
        Ok(Self {
            data: module.data.clone(),
            symbols: Vec::new(),
            bulk: module.functions.len(),
            pool: FxHashMap::default(),
            reached: BTreeSet::new(),
            waiting: Vec::new(),
            entries: BTreeSet::new(),
        })
    }

    /// The position of these bytes, which is a multiple of their length.
    pub fn constant(&mut self, bytes: Vec<u8>) -> i32 {
        *self.pool.entry(bytes).or_insert_with_key(|bytes| {
            let position = self.data.len().next_multiple_of(bytes.len());
            self.data.resize(position, 0);
            self.data.extend(bytes);
            position as i32
        })
    }

    pub fn symbol(&mut self, name: &str) -> usize {
        self.symbols.iter().position(|symbol| symbol == name).unwrap_or_else(|| {
            self.symbols.push(name.into());
            self.symbols.len() - 1
        })
    }

    /// Notes that a function is called.
    pub fn reach(&mut self, function: usize) {
        if self.reached.insert(function) {
            self.waiting.push(function);
        }
    }

    /// Notes that a function is called from outside.
    pub fn enter(&mut self, function: usize) {
        self.entries.insert(function);
        self.reach(function);
    }

    /// Gives each function that has been reached, once.
    pub fn next_function(&mut self) -> Option<usize> {
        self.waiting.pop()
    }

    pub fn entries(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().copied()
    }
}
