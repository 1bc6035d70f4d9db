//! What the memory holds when a module starts: nothing at address 0, then the mutable state, the read-only data,
//! and the pool of vector constants. The heap begins with the first page that is grown.

use rustc_hash::FxHashMap;
use tensmith_kernel::abi::ALIGNMENT;
use tensmith_kernel::{Import, Module};
use wasm_encoder::{ConstExpr, DataSection, MemoryType};

use crate::Error;

/// Of the state and the data together. It leaves room for any pool.
const MOST_BYTES: usize = 1 << 30;

pub struct Image {
    data_address: u32,
    /// The data, and then the pool.
    bytes: Vec<u8>,
    pool: FxHashMap<u32, u32>,
}

impl Image {
    pub const GLOBALS: u32 = ALIGNMENT as u32;

    pub fn new(module: &Module) -> Result<Self, Error> {
        let size = module.globals.saturating_add(module.data.len());
        if size > MOST_BYTES {
            return Err(Error::TooMuchData(size));
        }
        let data_address = Self::GLOBALS + module.globals.next_multiple_of(ALIGNMENT) as u32;
        Ok(Self { data_address, bytes: module.data.clone(), pool: FxHashMap::default() })
    }

    pub fn data(&self, position: u32) -> u32 {
        self.data_address + position
    }

    /// The address of a vector with these bits in every lane. It is stored whole, so that an engine can make the
    /// load an operand of the instruction that uses it.
    pub fn vector(&mut self, lane: u32) -> u32 {
        *self.pool.entry(lane).or_insert_with(|| {
            let position = self.bytes.len().next_multiple_of(16);
            self.bytes.resize(position, 0);
            self.bytes.extend([lane.to_le_bytes(); 4].as_flattened());
            self.data_address + position as u32
        })
    }

    /// A shared memory must have a maximum, which is all that an index can reach.
    pub fn memory(&self, shared: bool) -> MemoryType {
        let minimum = (self.data_address as usize + self.bytes.len()).div_ceil(Import::PAGE) as u64;
        let maximum = shared.then_some((1 << 32) / Import::PAGE as u64);
        MemoryType { minimum, maximum, memory64: false, shared, page_size_log2: None }
    }

    /// Each worker writes them to a shared memory again as it starts. That changes nothing, since they are read-only.
    pub fn segments(&self) -> DataSection {
        let mut section = DataSection::new();
        section.active(0, &ConstExpr::i32_const(self.data_address as i32), self.bytes.iter().copied());
        section
    }
}
