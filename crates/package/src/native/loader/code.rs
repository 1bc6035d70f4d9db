//! Links a library that tensmith wrote into this process. The system's loader would need a file, and would hand
//! back an earlier library of the same path.

use std::collections::BTreeMap;
use std::io;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, elf};

use crate::platform::{Pages, Permission};

pub struct Code {
    /// They hold what the addresses point to.
    _pages: Pages,
    exports: BTreeMap<String, usize>,
}

fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}

impl Code {
    /// `pages` hold the whole file, in which every address equals its offset.
    pub fn link(mut pages: Pages, import: &dyn Fn(&str) -> Option<usize>) -> io::Result<Self> {
        let base = pages.bytes().as_ptr() as usize;
        let file = ElfFile64::<LittleEndian>::parse(pages.bytes()).map_err(invalid)?;
        let slots = slots(&file, base, import)?;
        let defined = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
        let exports =
            defined.map(|it| Ok((it.name().map_err(invalid)?.into(), base + it.address() as usize)));
        let exports = exports.collect::<io::Result<_>>()?;
        let segment = |flags| {
            let is_it = |it: &&elf::ProgramHeader64<_>| {
                it.p_type(LittleEndian) == elf::PT_LOAD && it.p_flags(LittleEndian) == flags
            };
            let found =
                file.elf_program_headers().iter().find(is_it).ok_or_else(|| invalid("no such segment"))?;
            let (start, size) = found.file_range(LittleEndian);
            io::Result::Ok(start as usize..start.saturating_add(size) as usize)
        };
        let (text, table) = (segment(elf::PF_R | elf::PF_X)?, segment(elf::PF_R | elf::PF_W)?);

        pages.edit(table.clone(), |bytes| {
            slots.into_iter().try_for_each(|(offset, address)| {
                let slot =
                    bytes.get_mut(offset.wrapping_sub(table.start)..).and_then(<[u8]>::first_chunk_mut);
                slot.map(|slot| *slot = address.to_le_bytes()).ok_or_else(|| invalid("a stray relocation"))
            })
        })?;
        pages.protect(text, Permission::Execute)?;
        Ok(Self { _pages: pages, exports })
    }

    pub fn export(&self, name: &str) -> io::Result<usize> {
        self.exports.get(name).copied().ok_or_else(|| invalid(format!("it has no function {name}")))
    }
}

/// The offset of each slot of the global offset table, and the address that belongs there.
fn slots(
    file: &ElfFile64<'_, LittleEndian>,
    base: usize,
    import: &dyn Fn(&str) -> Option<usize>,
) -> io::Result<Vec<(usize, usize)>> {
    let symbols = file.dynamic_symbol_table().ok_or_else(|| invalid("it has no symbols"))?;
    let slot = |(offset, relocation): (u64, object::Relocation)| {
        let address = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                let name = symbols.symbol_by_index(index).and_then(|it| it.name()).map_err(invalid)?;
                import(name).ok_or_else(|| invalid(format!("it needs the unknown function {name}")))?
            }
            _ => base.wrapping_add(relocation.addend() as usize),
        };
        Ok((offset as usize, address))
    };
    file.dynamic_relocations().into_iter().flatten().map(slot).collect()
}
