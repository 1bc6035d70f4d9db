//! What stack frames have in common: from the stack pointer up, outgoing arguments, slots, and what a prologue saves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::Architecture;
use super::allocate::{Allocated, Slot};
use super::instruction::{Address, Base, Line, Operand};
use super::register::{Registers, Width};

/// A frame grows by no more than this without being touched, so that it cannot step over a guard page.
pub const PAGE: usize = 4096;

pub struct Frame {
    offsets: FxHashMap<usize, usize>,
    /// Where the slots end.
    pub end: usize,
    /// Those that the function must preserve, and changes.
    pub saved: Registers,
    pub has_call: bool,
}

impl Frame {
    /// A function that calls leaves at least `reserved` bytes to its callees.
    pub fn of<A: Architecture>(function: &Allocated<A::Mnemonic>, reserved: usize) -> Self {
        let has_call = function.clobbered & A::VOLATILE == A::VOLATILE;
        let (offsets, end) =
            pack(&function.slots, function.outgoing.max(if has_call { reserved } else { 0 }));
        let instructions = function
            .lines
            .iter()
            .filter_map(|line| if let Line::Instruction(inner) = line { Some(inner) } else { None });
        let named = instructions.flat_map(|instruction| instruction.registers(0)).collect();
        Self { offsets, end, saved: (function.clobbered | named) & A::PRESERVED, has_call }
    }

    /// Gives slots and arguments their addresses. The caller's stack pointer is `bytes` above the function's.
    pub fn resolve<A: Architecture>(&self, lines: &mut [Line<A::Mnemonic>], bytes: usize) {
        for line in lines {
            let Line::Instruction(instruction) = line else { continue };
            for operand in &mut instruction.operands {
                let Operand::Memory(address, _) = operand else { continue };
                let offset = match address.base {
                    Base::Slot(variable) => self.offsets[&variable],
                    Base::Arguments => bytes,
                    _ => continue,
                };
                *address = Address::at(A::STACK_POINTER, address.displacement).moved(offset);
            }
        }
    }
}

/// Each slot's offset, and where they end. Those of one size share a place if they are never in use together.
fn pack(slots: &[Slot], mut end: usize) -> (FxHashMap<usize, usize>, usize) {
    let mut offsets = FxHashMap::default();
    for bytes in (1..=Width::Zmm.bytes().ilog2()).map(|power| 1 << power) {
        let mut places: BinaryHeap<Reverse<(u32, usize)>> = BinaryHeap::new();
        for slot in slots.iter().filter(|slot| slot.width.bytes() == bytes) {
            let offset = match places.peek() {
                Some(&Reverse((last, offset))) if last < slot.first => {
                    places.pop();
                    offset
                }
                _ => {
                    end = end.next_multiple_of(bytes) + bytes;
                    end - bytes
                }
            };
            places.push(Reverse((slot.last, offset)));
            offsets.insert(slot.variable, offset);
        }
    }
    (offsets, end)
}
