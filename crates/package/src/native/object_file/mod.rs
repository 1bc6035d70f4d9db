//! A relocatable object for the user's linker: ELF, Mach-O or COFF.
//!
//! In ELF the linker makes the slots that hold outside addresses. COFF has nothing of the kind, so it and Mach-O
//! bring a table of their own.

mod relocations;

use std::collections::BTreeMap;

use object::write::{
    MachOBuildVersion, Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection,
};
use object::{BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope, macho};
use tensmith_ir::{Error, Result};
use tensmith_kernel::abi;

use super::link::{EMBEDDED_WEIGHTS, Image, Place, Slot};
use super::{Architecture, Os, internal};
use crate::Content;

const WORD: usize = 8;
/// Outside ELF, embedded weights may come between the code and its table, which it must reach. An image for Windows
/// cannot be much larger either.
const MOST_EMBEDDED_BYTES: u64 = 1 << 30;

pub fn write(
    image: &Image,
    architecture: Architecture,
    os: Os,
    embedded: Option<&Content>,
) -> Result<Vec<u8>> {
    let mut file = start(architecture, os);
    let (text, data) =
        (file.section_id(StandardSection::Text), file.section_id(StandardSection::ReadOnlyData));
    file.set_section_data(text, image.text.clone(), tensmith_codegen::Object::TEXT_ALIGNMENT as u64);
    file.set_section_data(data, image.data.clone(), image.data_alignment as u64);
    let slots = symbols(&mut file, image, text, os, embedded)?;
    let table = if os == Os::Linux { None } else { Some(table(&mut file, &slots)?) };

    let mut labels = BTreeMap::new();
    for reference in &image.references {
        let mut label = |file: &mut Object<'_>, name: &str, section, offset: i64| {
            // Mach-O and COFF have room for only small addends on aarch64, so each place gets a symbol.
            let start = if architecture == Architecture::Aarch64 { offset } else { 0 };
            let symbol = labels.entry((section, start)).or_insert_with(|| {
                let place = Some((section, start as u64, 0));
                file.add_symbol(symbol(
                    &format!("{name}.{start}"),
                    SymbolKind::Data,
                    SymbolScope::Compilation,
                    place,
                ))
            });
            (*symbol, offset - start)
        };
        let (symbol, addend) = match (reference.place, table) {
            (Place::Data, None) => (file.section_symbol(data), reference.addend),
            (Place::Slot(number), None) => (slots[number], reference.addend),
            (Place::Data, Some(_)) => label(&mut file, "data", data, reference.addend),
            (Place::Slot(number), Some(table)) => {
                label(&mut file, "slot", table, (WORD * number) as i64 + reference.addend)
            }
        };
        let flags =
            relocations::flags(os, reference).ok_or_else(|| internal("a field that no linker can fill"))?;
        file.add_relocation(text, Relocation { offset: reference.position as u64, symbol, addend, flags })
            .map_err(internal)?;
    }
    file.write().map_err(internal)
}

fn start(architecture: Architecture, os: Os) -> Object<'static> {
    let format = match os {
        Os::Linux => BinaryFormat::Elf,
        Os::Macos => BinaryFormat::MachO,
        Os::Windows => BinaryFormat::Coff,
    };
    // With the first macOS that has `aligned_alloc` for it.
    let (processor, (major, minor)) = match architecture {
        Architecture::X86_64 => (object::Architecture::X86_64, (10, 15)),
        Architecture::Aarch64 => (object::Architecture::Aarch64, (11, 0)),
    };
    let mut file = Object::new(format, processor, Endianness::Little);
    if os == Os::Macos {
        let mut version = MachOBuildVersion::default();
        (version.platform, version.minos) = (macho::PLATFORM_MACOS, macho::Version::new(major, minor, 0));
        file.set_macho_build_version(version);
    }
    file
}

/// Defines the functions, and gives the symbol whose address belongs in each slot.
fn symbols(
    file: &mut Object<'_>,
    image: &Image,
    text: SectionId,
    os: Os,
    embedded: Option<&Content>,
) -> Result<Vec<SymbolId>> {
    if os == Os::Linux {
        // Without this section, a linker makes the stack executable.
        file.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    }
    let mut define = |function: &tensmith_codegen::Symbol, scope| {
        let place = (text, function.position as u64, function.bytes as u64);
        (function.position, file.add_symbol(symbol(&function.name, SymbolKind::Text, scope, Some(place))))
    };
    let functions: BTreeMap<usize, SymbolId> =
        image.functions.iter().map(|function| define(function, SymbolScope::Compilation)).collect();
    for export in &image.exports {
        define(export, SymbolScope::Dynamic);
    }
    let of_slot = |slot: &Slot| match slot {
        Slot::Text(position) => {
            functions.get(position).copied().ok_or_else(|| internal("an unnamed function"))
        }
        Slot::Weights => embed(file, os, embedded.ok_or_else(|| internal("no weights to embed"))?),
        Slot::Import(name) => Ok(file.add_symbol(symbol(name, SymbolKind::Text, SymbolScope::Dynamic, None))),
    };
    image.slots.iter().map(of_slot).collect()
}

/// A section of the symbols' addresses, which is read-only once it is loaded.
fn table(file: &mut Object<'_>, symbols: &[SymbolId]) -> Result<SectionId> {
    let (segment, name) =
        if file.format() == BinaryFormat::MachO { ("__DATA", "__const") } else { ("", ".rdata$s") };
    let section = file.add_section(segment.into(), name.into(), SectionKind::ReadOnlyDataWithRel);
    file.set_section_data(section, vec![0; WORD * symbols.len()], WORD as u64);
    for (offset, &symbol) in (0..).step_by(WORD).zip(symbols) {
        file.add_relocation(section, Relocation { offset, symbol, addend: 0, flags: relocations::ADDRESS })
            .map_err(internal)?;
    }
    Ok(section)
}

/// `place` is a section, a position and a size.
fn symbol(name: &str, kind: SymbolKind, scope: SymbolScope, place: Option<(SectionId, u64, u64)>) -> Symbol {
    let (section, value, size) = place
        .map_or((SymbolSection::Undefined, 0, 0), |(id, at, size)| (SymbolSection::Section(id), at, size));
    Symbol { name: name.into(), value, size, kind, scope, weak: false, section, flags: SymbolFlags::None }
}

fn embed(file: &mut Object<'_>, os: Os, weights: &Content) -> Result<SymbolId> {
    if os != Os::Linux && weights.size() > MOST_EMBEDDED_BYTES {
        let system = os.name();
        return Err(Error::limit(format!(
            "an object for {system} can embed at most 1 GiB of weights; leave them in their file"
        )));
    }
    let (segment, name) = match os {
        // Linkers put this section for large data after the others, which must stay within 2 GiB of the code.
        Os::Linux => ("", ".lrodata"),
        Os::Macos => ("__TEXT", "__weights"),
        Os::Windows => ("", ".rdata$w"),
    };
    let section = file.add_section(segment.into(), name.into(), SectionKind::ReadOnlyData);
    file.set_section_data(section, weights.to_vec().map_err(internal)?, abi::ALIGNMENT as u64);
    let place = Some((section, 0, weights.size()));
    Ok(file.add_symbol(symbol(EMBEDDED_WEIGHTS, SymbolKind::Data, SymbolScope::Compilation, place)))
}
