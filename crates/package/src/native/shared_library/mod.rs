//! `libmodel.so`: an ELF shared library, made without a linker.
//!
//! Every address equals its offset in the file, so the whole file can be mapped in one piece. In order, and each
//! on pages of its own, it has: the dynamic linker's tables and the constants; the code; the global offset
//! table, which is the only thing written at load; and any embedded weights.
//!
//! On aarch64 pages may have 64 KiB. To keep the file small, the first two share theirs, as linkers there let them.

mod layout;

use object::write::StringId;
use object::write::elf::{FileHeader, SectionHeader, SectionIndex, Writer};
use object::{Endianness, elf};
use tensmith_codegen::Symbol;
use tensmith_ir::Result;

use super::link::{Image, Slot};
use super::{Architecture, internal};
use layout::{Extent, Layout, PAGE, RELOCATION_BYTES, WORD};

/// Before glibc 2.34, threads were in a library of their own.
const NEEDED: [&str; 2] = ["libpthread.so.0", "libc.so.6"];
/// Those, the library's own name, and what [`Layout::tags`] gives.
const DYNAMIC_ENTRIES: usize = NEEDED.len() + 1 + 10;

/// The sections that the `object` crate does not name by itself, in the order of the section headers.
struct Sections {
    symbols: SectionIndex,
    text: SectionIndex,
    names: [StringId; 5],
}

/// A symbol with its name in a string table. One without a function is an import.
struct Named<'a> {
    name: &'a str,
    id: StringId,
    function: Option<&'a Symbol>,
}

/// Returns the file up to the embedded weights, which are to follow directly.
pub fn write(
    image: &Image,
    architecture: Architecture,
    soname: &str,
    embedded_bytes: Option<u64>,
) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut file);
    let sections = Sections::reserve(&mut writer, embedded_bytes.is_some());
    let libraries = NEEDED.map(|name| (elf::DT_NEEDED, name)).into_iter().chain([(elf::DT_SONAME, soname)]);
    let libraries: Vec<_> =
        libraries.map(|(tag, name)| (tag, writer.add_dynamic_string(name.as_bytes()))).collect();
    let (dynamic, locals) = reserve_symbols(&mut writer, image, sections.text);
    let layout = Layout::reserve(&mut writer, image, architecture, dynamic.len() as u32 + 1, embedded_bytes)?;

    let header = FileHeader { e_type: elf::ET_DYN, e_machine: layout.abi.machine, ..FileHeader::default() };
    writer.write_file_header(&header).map_err(internal)?;
    writer.write_align_program_headers();
    layout.segments().iter().for_each(|segment| writer.write_program_header(segment));
    let count = dynamic.len() as u32 + 1;
    writer.write_hash(count, count, |index| {
        Some(elf::hash(dynamic[index.checked_sub(1)? as usize].name.as_bytes()))
    });
    writer.write_null_dynamic_symbol();
    for symbol in &dynamic {
        let name = writer.dynamic_string_offset(Some(symbol.id));
        writer.write_dynamic_symbol(&layout.symbol(symbol, name, elf::STB_GLOBAL, sections.text));
    }
    writer.write_dynstr();
    writer.write_align_relocation();
    layout.relocations(image).for_each(|relocation| writer.write_relocation(true, &relocation));
    for (extent, bytes) in [(layout.data, &image.data), (layout.text, &layout.resolved_text(image)?)] {
        writer.pad_until(extent.start);
        writer.write(bytes);
    }
    writer.pad_until(layout.dynamic.start);
    writer.write_align_dynamic();
    libraries
        .into_iter()
        .try_for_each(|(tag, name)| writer.write_dynamic_string(tag, name))
        .map_err(internal)?;
    layout
        .tags()
        .into_iter()
        .try_for_each(|(tag, value)| writer.write_dynamic(tag, value))
        .map_err(internal)?;
    writer.pad_until(layout.got.end());

    writer.write_null_symbol();
    for symbol in &locals {
        let name = writer.string_offset(Some(symbol.id));
        writer.write_symbol(&layout.symbol(symbol, name, elf::STB_LOCAL, sections.text));
    }
    writer.write_strtab();
    writer.write_shstrtab();
    sections.write(&mut writer, &layout, image);
    writer.pad_until(layout.weights.start);
    Ok(file)
}

/// Returns the dynamic symbols, of which the imports come first and in the order of their slots, and the local ones.
fn reserve_symbols<'a>(
    writer: &mut Writer<'a>,
    image: &'a Image,
    text: SectionIndex,
) -> (Vec<Named<'a>>, Vec<Named<'a>>) {
    let imports = image.slots.iter().filter_map(|slot| match slot {
        Slot::Import(name) => Some((name, None)),
        _ => None,
    });
    writer.reserve_null_dynamic_symbol_index();
    let dynamic = imports.chain(image.exports.iter().map(|export| (&export.name, Some(export))));
    let dynamic = dynamic.map(|(name, function)| {
        writer.reserve_dynamic_symbol_index();
        Named { name, id: writer.add_dynamic_string(name.as_bytes()), function }
    });
    let dynamic = dynamic.collect();
    writer.reserve_null_symbol_index();
    let locals = image.functions.iter().map(|function| {
        writer.reserve_symbol_index(Some(text));
        Named {
            name: &function.name,
            id: writer.add_string(function.name.as_bytes()),
            function: Some(function),
        }
    });
    (dynamic, locals.collect())
}

impl Sections {
    fn reserve(writer: &mut Writer<'_>, has_weights: bool) -> Self {
        let names = [".rela.dyn", ".rodata", ".text", ".got", ".lrodata"];
        let names = names.map(|name| writer.add_section_name(name.as_bytes()));
        writer.reserve_null_section_index();
        writer.reserve_hash_section_index();
        let symbols = writer.reserve_dynsym_section_index();
        writer.reserve_dynstr_section_index();
        let [_relocations, _data, text] = [(); 3].map(|()| writer.reserve_section_index());
        writer.reserve_dynamic_section_index();
        let _got = writer.reserve_section_index();
        let _weights = has_weights.then(|| writer.reserve_section_index());
        writer.reserve_symtab_section_index();
        writer.reserve_strtab_section_index();
        writer.reserve_shstrtab_section_index();
        Self { symbols, text, names }
    }

    fn write(&self, writer: &mut Writer<'_>, layout: &Layout, image: &Image) {
        let [relocations, data, text, got, weights] =
            self.names.map(|id| writer.section_name_offset(Some(id)));
        let section = |sh_name, flags, Extent { start, size }, sh_addralign| SectionHeader {
            sh_name,
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC | flags,
            sh_addr: start,
            sh_offset: start,
            sh_size: size,
            sh_addralign,
            ..SectionHeader::default()
        };
        writer.write_null_section_header();
        writer.write_hash_section_header(layout.hash);
        writer.write_dynsym_section_header(layout.symbols, 1);
        writer.write_dynstr_section_header(layout.strings.start);
        writer.write_section_header(&SectionHeader {
            sh_type: elf::SHT_RELA,
            sh_link: self.symbols.0,
            sh_entsize: RELOCATION_BYTES,
            ..section(relocations, elf::SHF_ALLOC, layout.relocations, WORD)
        });
        writer.write_section_header(&section(data, elf::SHF_ALLOC, layout.data, image.data_alignment as u64));
        writer.write_section_header(&section(text, elf::SHF_EXECINSTR, layout.text, PAGE));
        writer.write_dynamic_section_header(layout.dynamic.start);
        writer.write_section_header(&section(got, elf::SHF_WRITE, layout.got, WORD));
        if layout.weights.size > 0 {
            writer.write_section_header(&section(weights, elf::SHF_ALLOC, layout.weights, PAGE));
        }
        writer.write_symtab_section_header(image.functions.len() as u32 + 1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
    }
}
