//! Where the parts of a shared library lie, and what follows from that.

use object::write::elf::{ProgramHeader, Rel, SectionIndex, Sym, Writer};
use object::{Endianness, elf};
use tensmith_ir::{Error, Result};

use super::{DYNAMIC_ENTRIES, NEEDED, Named};
use crate::native::link::{Image, Place, Slot};
use crate::native::{Architecture, internal};

/// The smallest.
pub const PAGE: u64 = 4096;
pub const WORD: u64 = 8;
const SYMBOL_BYTES: u64 = size_of::<elf::Sym64<Endianness>>() as u64;
pub const RELOCATION_BYTES: u64 = size_of::<elf::Rela64<Endianness>>() as u64;

/// What depends on the architecture.
pub struct Abi {
    pub machine: elf::Machine,
    largest_page: u64,
    /// Of a slot for an address in this library, and for one outside.
    relocations: [elf::RelocationType; 2],
}

impl Abi {
    fn of(architecture: Architecture) -> Self {
        let (machine, largest_page, relocations) = match architecture {
            Architecture::X86_64 => (elf::EM_X86_64, PAGE, [elf::R_X86_64_RELATIVE, elf::R_X86_64_GLOB_DAT]),
            Architecture::Aarch64 => {
                (elf::EM_AARCH64, 1 << 16, [elf::R_AARCH64_RELATIVE, elf::R_AARCH64_GLOB_DAT])
            }
        };
        Self { machine, largest_page, relocations }
    }

    fn separates_code(&self) -> bool {
        self.largest_page == PAGE
    }
}

/// A range of the file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: u64,
    pub size: u64,
}

impl Extent {
    fn between(start: u64, end: u64) -> Self {
        Self { start, size: end - start }
    }

    pub fn end(self) -> u64 {
        self.start + self.size
    }
}

pub struct Layout {
    pub abi: Abi,
    pub hash: u64,
    pub symbols: u64,
    pub strings: Extent,
    pub relocations: Extent,
    pub data: Extent,
    pub text: Extent,
    pub dynamic: Extent,
    pub got: Extent,
    /// It is empty unless they are embedded.
    pub weights: Extent,
}

impl Layout {
    pub fn reserve(
        writer: &mut Writer<'_>,
        image: &Image,
        architecture: Architecture,
        symbols: u32,
        embedded: Option<u64>,
    ) -> Result<Self> {
        let reserve = |writer: &mut Writer<'_>, size: u64, alignment: u64| Extent {
            start: writer.reserve(size, alignment),
            size,
        };
        let abi = Abi::of(architecture);
        writer.reserve_file_header();
        writer.reserve_program_headers(5 + u32::from(abi.separates_code()) + u32::from(embedded.is_some()));
        let (hash, symbols) = (writer.reserve_hash(symbols, symbols), writer.reserve_dynsym());
        let strings = Extent::between(writer.reserve_dynstr().map_err(internal)?, writer.reserved_len());
        let relocations =
            Extent::between(writer.reserve_relocations(image.slots.len(), true), writer.reserved_len());
        let data = reserve(writer, image.data.len() as u64, image.data_alignment as u64);
        let text = reserve(writer, image.text.len() as u64, PAGE);
        writer.reserve_until(text.end().next_multiple_of(abi.largest_page));
        let dynamic = Extent::between(writer.reserve_dynamic(DYNAMIC_ENTRIES), writer.reserved_len());
        let end = (dynamic.end() + WORD * image.slots.len() as u64).next_multiple_of(PAGE);
        let got = reserve(writer, end - dynamic.end(), WORD);
        writer.reserve_symtab();
        writer.reserve_strtab().map_err(internal)?;
        writer.reserve_shstrtab().map_err(internal)?;
        writer.reserve_section_headers();
        let start =
            writer.reserved_len().next_multiple_of(if embedded.is_some() { abi.largest_page } else { 1 });
        writer.reserve_until(start);
        let weights = Extent { start, size: embedded.unwrap_or(0) };
        Ok(Self { abi, hash, symbols, strings, relocations, data, text, dynamic, got, weights })
    }

    pub fn segments(&self) -> Vec<ProgramHeader> {
        let segment = |p_type, p_flags, Extent { start, size }, p_align| ProgramHeader {
            p_type,
            p_flags,
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: size,
            p_memsz: size,
            p_align,
        };
        let (page, writable) = (self.abi.largest_page, elf::PF_R | elf::PF_W);
        let load = |flags, extent| segment(elf::PT_LOAD, flags, extent, page);
        // Only whole pages can be made read-only after they have been relocated.
        let relocated = Extent::between(self.dynamic.start, self.got.end());
        let whole = |header| ProgramHeader { p_memsz: relocated.size.next_multiple_of(page), ..header };
        let mut segments = if self.abi.separates_code() {
            vec![load(elf::PF_R, Extent::between(0, self.data.end())), load(elf::PF_R | elf::PF_X, self.text)]
        } else {
            vec![load(elf::PF_R | elf::PF_X, Extent::between(0, self.text.end()))]
        };
        segments.push(whole(load(writable, relocated)));
        segments.extend((self.weights.size > 0).then(|| load(elf::PF_R, self.weights)));
        segments.extend([
            segment(elf::PT_DYNAMIC, writable, self.dynamic, WORD),
            whole(segment(elf::PT_GNU_RELRO, elf::PF_R, relocated, 1)),
            segment(elf::PT_GNU_STACK, writable, Extent::between(0, 0), 16),
        ]);
        segments
    }

    pub fn tags(&self) -> [(elf::DynamicTag, u64); DYNAMIC_ENTRIES - NEEDED.len() - 1] {
        [
            (elf::DT_HASH, self.hash),
            (elf::DT_SYMTAB, self.symbols),
            (elf::DT_SYMENT, SYMBOL_BYTES),
            (elf::DT_STRTAB, self.strings.start),
            (elf::DT_STRSZ, self.strings.size),
            (elf::DT_RELA, self.relocations.start),
            (elf::DT_RELASZ, self.relocations.size),
            (elf::DT_RELAENT, RELOCATION_BYTES),
            (elf::DT_BIND_NOW, 0),
            (elf::DT_NULL, 0),
        ]
    }

    pub fn symbol(
        &self,
        symbol: &Named<'_>,
        st_name: u32,
        binding: elf::SymbolBind,
        text: SectionIndex,
    ) -> Sym {
        Sym {
            section: symbol.function.map(|_| text.0),
            st_name,
            st_info: elf::SymbolInfo::new(binding, elf::STT_FUNC),
            st_value: symbol.function.map_or(0, |function| self.text.start + function.position as u64),
            st_size: symbol.function.map_or(0, |function| function.bytes as u64),
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SHN_UNDEF,
        }
    }

    fn slot(&self, number: usize) -> u64 {
        self.got.start + WORD * number as u64
    }

    pub fn relocations(&self, image: &Image) -> impl Iterator<Item = Rel> {
        let ([inside, outside], mut imports) = (self.abi.relocations, 0);
        image.slots.iter().enumerate().map(move |(number, slot)| {
            let (r_type, r_sym, address) = match slot {
                Slot::Text(position) => (inside, 0, self.text.start + *position as u64),
                Slot::Weights => (inside, 0, self.weights.start),
                Slot::Import(_) => {
                    imports += 1;
                    (outside, imports, 0)
                }
            };
            Rel { r_offset: self.slot(number), r_sym, r_type, r_addend: address as i64 }
        })
    }

    pub fn resolved_text(&self, image: &Image) -> Result<Vec<u8>> {
        let mut text = image.text.clone();
        for reference in &image.references {
            let place = match reference.place {
                Place::Data => self.data.start,
                Place::Slot(number) => self.slot(number),
            };
            let own = self.text.start as i64 + reference.position as i64;
            let filled =
                reference.field.fill(&mut text[reference.position..], own, place as i64 + reference.addend);
            filled.ok_or_else(|| Error::limit("the model's code and tables take more than 2 GiB"))?;
        }
        Ok(text)
    }
}
