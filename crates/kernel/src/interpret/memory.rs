//! An address space in which every access must lie inside one allocation.

use tensmith_target::{Heap, Machine};

use super::{Fault, Permission};
use crate::Import;
use crate::abi::ALIGNMENT;

/// Fresh memory is NaN as a float of any width.
const POISON: u8 = 0xff;
/// Unused addresses between allocations.
const GAP: u64 = 4096;
/// A linear memory starts just below 2^31, so that code which compares addresses with their signs fails.
const LINEAR_START: u64 = (1 << 31) - Import::PAGE as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Placed(Permission),
    Allocated,
    Released,
}

struct Region {
    start: u64,
    bytes: Vec<u8>,
    state: State,
}

pub struct Memory {
    /// In order of address. No address is used twice.
    regions: Vec<Region>,
    /// The addresses that are left for regions.
    free: std::ops::Range<u64>,
    /// The most bytes in one allocation, or in a linear memory.
    pub limit: usize,
}

impl Memory {
    pub fn new(machine: &Machine) -> Self {
        let (free, regions) = match (machine.heap, machine.index_bytes) {
            (Heap::Linear | Heap::Shared, _) => {
                let state = State::Placed(Permission::ReadWrite);
                (GAP..LINEAR_START, vec![Region { start: LINEAR_START, bytes: Vec::new(), state }])
            }
            (Heap::Libc, 4) => (1 << 31..u32::MAX.into(), Vec::new()),
            (Heap::Libc, _) => (1 << 40..1 << 47, Vec::new()),
        };
        Self { regions, free, limit: 1 << 30 }
    }

    fn add(&mut self, bytes: Vec<u8>, state: State) -> Option<u64> {
        let start = self.free.start;
        let next = (start + bytes.len() as u64 + GAP).next_multiple_of(ALIGNMENT as u64);
        if next > self.free.end {
            return None;
        }
        self.free.start = next;
        let position = self.regions.partition_point(|region| region.start < start);
        self.regions.insert(position, Region { start, bytes, state });
        Some(start)
    }

    pub fn place(&mut self, bytes: &[u8], permission: Permission) -> u64 {
        self.add(bytes.to_vec(), State::Placed(permission)).expect("the address space has room")
    }

    /// The address of new memory, or 0.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Fault> {
        if bytes == 0 {
            return Err(Fault::new("an allocation is empty".into()));
        }
        if bytes > self.limit as u64 {
            return Ok(0);
        }
        Ok(self.add(vec![POISON; bytes as usize], State::Allocated).unwrap_or(0))
    }

    pub fn release(&mut self, address: u64) -> Result<(), Fault> {
        if address == 0 {
            return Ok(());
        }
        match self.regions.binary_search_by_key(&address, |region| region.start) {
            Ok(number) if self.regions[number].state == State::Allocated => {
                self.regions[number] = Region { start: address, bytes: Vec::new(), state: State::Released };
                Ok(())
            }
            _ => Err(Fault::new(format!("release of {address:#x}, which is not a live allocation"))),
        }
    }

    /// The address of new pages at the end of the linear memory, or 0.
    pub fn grow(&mut self, bytes: u64) -> Result<u64, Fault> {
        if !bytes.is_multiple_of(Import::PAGE as u64) {
            return Err(Fault::new(format!("growth by {bytes} bytes, which is not a whole number of pages")));
        }
        let linear = &mut self.regions.last_mut().expect("a linear memory is the last region").bytes;
        let before = linear.len() as u64;
        if before.saturating_add(bytes) > (self.limit as u64).min(1 << 31) {
            return Ok(0);
        }
        linear.resize((before + bytes) as usize, POISON);
        Ok(LINEAR_START + before)
    }

    pub fn live_allocations(&self) -> usize {
        self.regions.iter().filter(|region| region.state == State::Allocated).count()
    }

    pub fn linear_bytes(&self) -> usize {
        self.regions
            .last()
            .filter(|region| region.start == LINEAR_START)
            .map_or(0, |region| region.bytes.len())
    }

    /// The region that holds these bytes, and where they start in it.
    #[inline]
    fn locate(&self, verb: &str, address: u64, length: usize) -> Result<(usize, usize), Fault> {
        let number = self.regions.partition_point(|region| region.start <= address).wrapping_sub(1);
        if let Some(region) = self.regions.get(number) {
            let offset = address - region.start;
            if offset.saturating_add(length as u64) <= region.bytes.len() as u64 {
                return Ok((number, offset as usize));
            }
        }
        Err(self.stray(verb, address, length, number))
    }

    #[cold]
    fn stray(&self, verb: &str, address: u64, length: usize, before: usize) -> Fault {
        let reason = match self.regions.get(before) {
            None => "before all memory".into(),
            Some(region) if region.state == State::Released => "in memory that was released".into(),
            Some(region) => {
                format!(
                    "at offset {} of an allocation of {} bytes",
                    address - region.start,
                    region.bytes.len()
                )
            }
        };
        Fault::new(format!("{verb} of {length} bytes at {address:#x}, which is {reason}"))
    }

    /// No bytes can be read at any address.
    #[inline]
    pub fn bytes(&self, address: u64, length: usize) -> Result<&[u8], Fault> {
        if length == 0 {
            return Ok(&[]);
        }
        let (number, offset) = self.locate("read", address, length)?;
        Ok(&self.regions[number].bytes[offset..offset + length])
    }

    #[inline]
    pub fn bytes_mut(&mut self, address: u64, length: usize) -> Result<&mut [u8], Fault> {
        if length == 0 {
            return Ok(&mut []);
        }
        let (number, offset) = self.locate("write", address, length)?;
        let region = &mut self.regions[number];
        if region.state == State::Placed(Permission::ReadOnly) {
            return Err(Fault::new(format!("write of {length} bytes at {address:#x}, which is read-only")));
        }
        Ok(&mut region.bytes[offset..offset + length])
    }
}
