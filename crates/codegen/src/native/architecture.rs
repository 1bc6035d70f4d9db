//! What the allocator must know about a processor.

use std::fmt::Debug;

use smallvec::SmallVec;
use tensmith_kernel::Type;

use super::instruction::{Address, Instruction, Line, Operand};
use super::program::{Home, Var};
use super::register::{Argument, Class, Register, Registers, Width};

/// An instruction set, and the convention by which the functions of one module call each other.
pub trait Architecture: Copy {
    type Mnemonic: Copy + Debug + Eq;

    /// Those that a call leaves as they were.
    const PRESERVED: Registers;
    const VOLATILE: Registers = Registers(!Self::PRESERVED.0);
    const STACK_POINTER: Register;
    /// The instructions that step a counter up and down.
    const STEPS: [Self::Mnemonic; 2];

    /// Those that can be given to variables.
    fn registers(self, class: Class) -> Registers;

    fn width(self, ty: Type) -> Width;

    /// Where scalars of these widths are passed.
    fn arguments(widths: impl IntoIterator<Item = Width>) -> Vec<Argument>;

    /// Where a function leaves its result.
    fn result(width: Width) -> Register;

    fn copy(to: Register, from: Register, width: Width) -> Line<Self::Mnemonic>;

    /// The plain load and the plain store. The first operand of each is its destination.
    fn memory_moves(width: Width) -> [Self::Mnemonic; 2];

    fn store(to: Address<Register>, from: Register, width: Width) -> Line<Self::Mnemonic> {
        Line::new(Self::memory_moves(width)[1], &[to.holding(width), Operand::Register(from, width)])
    }

    /// Fills a register from a home that is not a slot. It must keep the flags if they are live.
    fn fetch(register: Register, width: Width, home: Home, flags_are_live: bool)
    -> Vec<Line<Self::Mnemonic>>;

    /// An instruction, and then those that compute the same from its operands in another order.
    fn variants(
        instruction: &Instruction<Self::Mnemonic, Var>,
    ) -> SmallVec<[Instruction<Self::Mnemonic, Var>; 2]>;

    /// Whether an instruction that has an operand in memory exists.
    fn takes_memory(self, instruction: &Instruction<Self::Mnemonic, Var>) -> bool;

    /// Another way to do an instruction that overwrites its first operand, whose first operand is only written.
    fn without_overwriting(
        _: &Instruction<Self::Mnemonic, Register>,
    ) -> Option<Instruction<Self::Mnemonic, Register>> {
        None
    }
}
