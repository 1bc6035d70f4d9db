//! What each format calls the fields of instructions.

use object::{RelocationEncoding, RelocationFlags, RelocationKind, elf, macho, pe};
use tensmith_codegen::{Field, Os};

use crate::native::link::{Place, Reference};

/// A whole word.
pub const ADDRESS: RelocationFlags = RelocationFlags::Generic {
    kind: RelocationKind::Absolute,
    encoding: RelocationEncoding::Generic,
    size: 64,
};

pub fn flags(os: Os, reference: &Reference) -> Option<RelocationFlags> {
    let field = reference.field;
    Some(match os {
        Os::Linux => RelocationFlags::Elf {
            r_type: match (field, reference.place) {
                (Field::Relative, Place::Data) => elf::R_X86_64_PC32,
                (Field::Relative, Place::Slot(_)) => elf::R_X86_64_GOTPCREL,
                (Field::Page, Place::Data) => elf::R_AARCH64_ADR_PREL_PG_HI21,
                (Field::Page, Place::Slot(_)) => elf::R_AARCH64_ADR_GOT_PAGE,
                (Field::WithinPage(1), Place::Data) => elf::R_AARCH64_ADD_ABS_LO12_NC,
                (Field::WithinPage(4), Place::Data) => elf::R_AARCH64_LDST32_ABS_LO12_NC,
                (Field::WithinPage(8), Place::Data) => elf::R_AARCH64_LDST64_ABS_LO12_NC,
                (Field::WithinPage(16), Place::Data) => elf::R_AARCH64_LDST128_ABS_LO12_NC,
                (Field::WithinPage(8), Place::Slot(_)) => elf::R_AARCH64_LD64_GOT_LO12_NC,
                _ => return None,
            },
        },
        Os::Macos => {
            let (r_type, r_pcrel) = match field {
                Field::Relative => (macho::X86_64_RELOC_SIGNED, true),
                Field::Page => (macho::ARM64_RELOC_PAGE21, true),
                Field::WithinPage(_) => (macho::ARM64_RELOC_PAGEOFF12, false),
                Field::Call | Field::Halves => return None,
            };
            RelocationFlags::MachO { r_type, r_pcrel, r_length: 2 }
        }
        Os::Windows => RelocationFlags::Coff {
            typ: match field {
                Field::Relative => pe::IMAGE_REL_AMD64_REL32,
                Field::Page => pe::IMAGE_REL_ARM64_PAGEBASE_REL21,
                Field::WithinPage(1) => pe::IMAGE_REL_ARM64_PAGEOFFSET_12A,
                Field::WithinPage(_) => pe::IMAGE_REL_ARM64_PAGEOFFSET_12L,
                Field::Call | Field::Halves => return None,
            },
        },
    })
}
