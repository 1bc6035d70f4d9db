//! Instructions as an assembler's user writes them. `M` is an architecture's mnemonics. `R` is a variable before
//! allocation, and a register after it.

use smallvec::SmallVec;

use super::register::{Register, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base<R> {
    Register(R),
    Data,
    /// The word that holds the address of the outside symbol with this number.
    Got(usize),
    /// Where outside code enters the function with this number.
    Entry(usize),
    /// The place on the stack of the variable with this number.
    Slot(usize),
    /// The arguments on the caller's stack.
    Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address<R> {
    pub base: Base<R>,
    /// With its scale. Only beside a base in a register.
    pub index: Option<(R, u8)>,
    pub displacement: i32,
}

impl<R: Copy> Address<R> {
    pub fn new(base: Base<R>, displacement: i32) -> Self {
        Self { base, index: None, displacement }
    }

    pub fn at(base: R, displacement: i32) -> Self {
        Self::new(Base::Register(base), displacement)
    }

    pub fn moved(self, bytes: usize) -> Self {
        Self { displacement: self.displacement + bytes as i32, ..self }
    }

    pub fn holding(self, width: Width) -> Operand<R> {
        Operand::Memory(self, Extent::Bytes(width.bytes()))
    }

    /// As the operand of an instruction that only computes it.
    pub fn itself(self) -> Operand<R> {
        Operand::Memory(self, Extent::Bytes(0))
    }

    pub fn map<S>(self, mut rename: impl FnMut(R) -> S) -> Address<S> {
        let base = match self.base {
            Base::Register(register) => Base::Register(rename(register)),
            Base::Data => Base::Data,
            Base::Got(symbol) => Base::Got(symbol),
            Base::Entry(function) => Base::Entry(function),
            Base::Slot(variable) => Base::Slot(variable),
            Base::Arguments => Base::Arguments,
        };
        let index = self.index.map(|(index, scale)| (rename(index), scale));
        Address { base, index, displacement: self.displacement }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Bytes(usize),
    /// Four bytes, which stand for every lane.
    Broadcast,
}

impl Extent {
    /// For an operand of this width that is taken from four bytes repeated.
    pub fn repeated(width: Width) -> Self {
        if width.is_packed() { Self::Broadcast } else { Self::Bytes(width.bytes()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand<R> {
    Register(R, Width),
    Memory(Address<R>, Extent),
    Immediate(i64),
}

impl<R: Copy> Operand<R> {
    pub fn register(self) -> Option<R> {
        if let Self::Register(register, _) = self { Some(register) } else { None }
    }

    /// The registers that it names, in an address too.
    pub fn registers(self) -> impl Iterator<Item = R> {
        let pair = match self {
            Self::Register(register, _) => [Some(register), None],
            Self::Memory(Address { base: Base::Register(base), index, .. }, _) => {
                [Some(base), index.map(|(index, _)| index)]
            }
            _ => [None, None],
        };
        pair.into_iter().flatten()
    }

    fn map<S>(self, mut rename: impl FnMut(R) -> S) -> Operand<S> {
        match self {
            Self::Register(register, width) => Operand::Register(rename(register), width),
            Self::Memory(address, extent) => Operand::Memory(address.map(rename), extent),
            Self::Immediate(number) => Operand::Immediate(number),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix<R> {
    None,
    Lock,
    /// `{k}`
    Mask(R),
    /// `{k}{z}`
    ZeroingMask(R),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction<M, R> {
    pub mnemonic: M,
    /// The destination is first.
    pub operands: SmallVec<[Operand<R>; 4]>,
    pub prefix: Prefix<R>,
}

impl<M: Copy, R: Copy> Instruction<M, R> {
    pub fn new(mnemonic: M, operands: &[Operand<R>]) -> Self {
        Self { mnemonic, operands: operands.into(), prefix: Prefix::None }
    }

    pub fn mask(&self) -> Option<R> {
        if let Prefix::Mask(mask) | Prefix::ZeroingMask(mask) = self.prefix { Some(mask) } else { None }
    }

    /// Those of the mask, and of the operands from the one at `first` on.
    pub fn registers(&self, first: usize) -> impl Iterator<Item = R> {
        self.operands[first..].iter().flat_map(|operand| operand.registers()).chain(self.mask())
    }

    pub fn has_memory(&self) -> bool {
        self.operands.iter().any(|operand| matches!(operand, Operand::Memory(..)))
    }

    pub fn map<S>(&self, mut rename: impl FnMut(R) -> S) -> Instruction<M, S> {
        let operands = self.operands.iter().map(|operand| operand.map(&mut rename)).collect();
        let prefix = match self.prefix {
            Prefix::None => Prefix::None,
            Prefix::Lock => Prefix::Lock,
            Prefix::Mask(mask) => Prefix::Mask(rename(mask)),
            Prefix::ZeroingMask(mask) => Prefix::ZeroingMask(rename(mask)),
        };
        Instruction { mnemonic: self.mnemonic, operands, prefix }
    }

    /// Another instruction, whose operands are those at these positions.
    pub fn reordered(&self, mnemonic: M, order: &[usize]) -> Self {
        let operands = order.iter().map(|&position| self.operands[position]).collect();
        Self { mnemonic, operands, prefix: self.prefix }
    }
}

/// A test of the flags, named for a comparison of integers. Below and above are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Below,
    AboveOrEqual,
    Equal,
    NotEqual,
    BelowOrEqual,
    Above,
    Unordered,
    Ordered,
    Less,
    GreaterOrEqual,
    LessOrEqual,
    Greater,
}

impl Condition {
    /// In the order of their declaration, in which opposites are pairs.
    pub const ALL: [Self; 12] = {
        use Condition::*;
        [
            Below,
            AboveOrEqual,
            Equal,
            NotEqual,
            BelowOrEqual,
            Above,
            Unordered,
            Ordered,
            Less,
            GreaterOrEqual,
            LessOrEqual,
            Greater,
        ]
    };
}

impl std::ops::Not for Condition {
    type Output = Self;
    fn not(self) -> Self {
        Self::ALL[self as usize ^ 1]
    }
}

/// A line of a function's finished code.
#[derive(Clone, Debug)]
pub enum Line<M> {
    Instruction(Instruction<M, Register>),
    /// To the function with this number.
    Call(usize),
    Label(usize),
    Jump(Option<Condition>, usize),
    /// Padding before a loop.
    Align,
}

impl<M: Copy> Line<M> {
    pub fn new(mnemonic: M, operands: &[Operand<Register>]) -> Self {
        Self::Instruction(Instruction::new(mnemonic, operands))
    }
}
