//! Joins the C API and the variants into one piece of code, in no particular file format.

use std::collections::BTreeMap;

use tensmith_codegen::{Field, Object, Symbol, Target};

use super::Variant;

/// The symbol at which embedded weights start.
pub const EMBEDDED_WEIGHTS: &str = "embedded.weights";

/// The symbol by which the C API knows one of a variant's exports.
pub fn variant_symbol(variant: &str, export: &str) -> String {
    format!("{variant}.{export}")
}

/// What a slot of the global offset table holds the address of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// A position in the text.
    Text(usize),
    Weights,
    /// A function of the C library.
    Import(String),
}

#[derive(Clone, Copy)]
pub enum Place {
    Data,
    /// An index into [`Image::slots`].
    Slot(usize),
}

/// A field of the text, which is to be filled from the address `place + addend`.
pub struct Reference {
    pub position: usize,
    pub field: Field,
    pub place: Place,
    pub addend: i64,
}

#[derive(Default)]
pub struct Image {
    pub text: Vec<u8>,
    pub data: Vec<u8>,
    pub data_alignment: usize,
    /// The C API.
    pub exports: Vec<Symbol>,
    /// For profilers and debuggers.
    pub functions: Vec<Symbol>,
    pub slots: Vec<Slot>,
    pub references: Vec<Reference>,
}

#[derive(Default)]
struct Linker {
    image: Image,
    defined: BTreeMap<String, Slot>,
    numbers: BTreeMap<Slot, usize>,
}

pub fn link(api: Object, variants: Vec<Variant>) -> Image {
    let mut linker = Linker::default();
    linker.defined.insert(EMBEDDED_WEIGHTS.into(), Slot::Weights);
    for Variant { cpu, object } in variants {
        for export in linker.append(object, cpu.name()) {
            linker.defined.insert(variant_symbol(cpu.name(), &export.name), Slot::Text(export.position));
        }
    }
    linker.image.exports = linker.append(api, "api");
    linker.image
}

impl Linker {
    /// Returns the object's exports, at their new positions.
    fn append(&mut self, object: Object, prefix: &str) -> Vec<Symbol> {
        let text = append_aligned(&mut self.image.text, &object.text, Object::TEXT_ALIGNMENT);
        let data = append_aligned(&mut self.image.data, &object.data, object.data_alignment.max(1));
        self.image.data_alignment = self.image.data_alignment.max(object.data_alignment).max(1);
        for relocation in object.relocations {
            let (place, offset) = match relocation.target {
                Target::Data => (Place::Data, data),
                Target::GotSlot(name) => (Place::Slot(self.slot(name)), 0),
            };
            let (position, addend) = (text + relocation.position, relocation.addend + offset as i64);
            self.image.references.push(Reference { position, field: relocation.field, place, addend });
        }
        let moved = |symbol: Symbol| Symbol { position: text + symbol.position, ..symbol };
        let named = |symbol: Symbol| Symbol { name: format!("{prefix}.{}", symbol.name), ..symbol };
        self.image.functions.extend(object.functions.into_iter().map(moved).map(named));
        object.exports.into_iter().map(moved).collect()
    }

    fn slot(&mut self, name: String) -> usize {
        let slot = self.defined.get(&name).cloned().unwrap_or(Slot::Import(name));
        *self.numbers.entry(slot).or_insert_with_key(|slot| {
            self.image.slots.push(slot.clone());
            self.image.slots.len() - 1
        })
    }
}

/// Returns where the bytes start.
fn append_aligned(section: &mut Vec<u8>, bytes: &[u8], alignment: usize) -> usize {
    let start = section.len().next_multiple_of(alignment);
    section.resize(start, 0);
    section.extend_from_slice(bytes);
    start
}
