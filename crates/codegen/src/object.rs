//! Native code that is not yet linked, in no particular file format.

/// The operating system, whose calling convention and C library the code uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Os {
    #[default]
    Linux,
    Macos,
    Windows,
}

impl Os {
    pub const ALL: [Self; 3] = [Self::Linux, Self::Macos, Self::Windows];

    /// As Rust names it too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Macos => "macos",
            Self::Windows => "windows",
        }
    }
}

/// Position-independent code and its constants. It has no writable state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// To be placed at a multiple of [`Object::TEXT_ALIGNMENT`].
    pub text: Vec<u8>,
    /// Read-only bytes, which need no relocation themselves.
    pub data: Vec<u8>,
    pub data_alignment: usize,
    /// The module's exports, in its order. They follow the platform's C calling convention.
    pub exports: Vec<Symbol>,
    /// Every function, for profilers. The names need not be unique.
    pub functions: Vec<Symbol>,
    /// In order of position.
    pub relocations: Vec<Relocation>,
}

impl Object {
    pub const TEXT_ALIGNMENT: usize = 64;
}

/// A range of the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    pub position: usize,
    pub bytes: usize,
}

/// A field of the text that a linker fills from the address `target + addend`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub position: usize,
    pub field: Field,
    pub target: Target,
    pub addend: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The start of this object's data.
    Data,
    /// A word that holds the address of this outside symbol.
    GotSlot(String),
}

/// How instructions hold an address. Until they are filled, those bits are zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// On x86-64: 32 bits, for the distance from the field itself.
    Relative,
    /// In aarch64's `adrp`: the distance in pages of 4 KiB.
    Page,
    /// In the `add` or the load after that: the offset within the page, in units of this many bytes.
    WithinPage(u8),
    /// In aarch64's `bl`. This and the next lie within one object, so no linker sees them.
    Call,
    /// In an `adr` and a `movz` after it: the lower and the upper half of a distance forwards.
    Halves,
}

impl Field {
    /// Fills the field at the start of `text`, whose address is `own`. Gives nothing if it cannot hold `address`.
    pub fn fill(self, text: &mut [u8], own: i64, address: i64) -> Option<()> {
        let fitted = |number: i64, bits: u32| {
            matches!(number >> (bits - 1), 0 | -1).then_some(number as u64 & ((1 << bits) - 1))
        };
        let split = |bits: u64| (bits & 3) << 29 | bits >> 2 << 5;
        let bits = match self {
            Self::Relative => fitted(address - own, 32)?,
            Self::Page => split(fitted((address >> 12) - (own >> 12), 21)?),
            Self::WithinPage(unit) => {
                let (offset, unit) = (address as u64 & 0xfff, u64::from(unit));
                offset.is_multiple_of(unit).then_some((offset / unit) << 10)?
            }
            Self::Call => fitted((address - own) >> 2, 26)?,
            Self::Halves => {
                let distance = u64::from(u32::try_from(address - own).ok()?);
                split(distance & 0xffff) | distance >> 16 << (32 + 5)
            }
        };
        text.iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
        Some(())
    }
}
