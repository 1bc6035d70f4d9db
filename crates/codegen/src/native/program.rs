//! A function as a tree of instructions over variables, each of which is defined once.

use super::Architecture;
use super::instruction::{Address, Condition, Instruction, Line};
use super::register::{Argument, Register, Registers, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

impl Var {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a variable comes from when it is in no register. Only those whose home is a slot have a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Home {
    /// Its own place on the stack, which it has only if it needs one.
    Slot,
    Integer(i64),
    /// A cleared vector register.
    Zero,
    /// It is this address.
    Address(Address<Register>),
    /// It is at this address, and stays there.
    Memory(Address<Register>),
    /// It is a vector whose lanes are all the four bytes at this address.
    Broadcast(Address<Register>),
}

#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// All that must be moved to keep it.
    pub width: Width,
    pub home: Home,
    /// It may be in no other register. Only the result of a [`Role::Define`] can be restricted.
    pub allowed: Registers,
}

/// What an instruction does with its first operand. It only reads the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It defines that variable.
    Define,
    /// It reads it, and leaves this variable in the same register.
    Overwrite(Var),
    /// It reads it, and sets the flags for the very next node, or for the end of a loop.
    Compare,
    /// It is a store or a hint.
    Effect,
}

#[derive(Clone, Debug)]
pub struct Plain<M> {
    pub instruction: Instruction<M, Var>,
    pub role: Role,
}

impl<M: Copy> Plain<M> {
    pub fn first_source(&self) -> usize {
        usize::from(self.role == Role::Define)
    }

    pub fn sources(&self) -> impl Iterator<Item = Var> {
        self.instruction.registers(self.first_source())
    }

    pub fn result(&self) -> Option<Var> {
        match self.role {
            Role::Define => self.instruction.operands[0].register(),
            Role::Overwrite(result) => Some(result),
            Role::Compare | Role::Effect => None,
        }
    }

    pub fn is_encodable(&self, isa: impl Architecture<Mnemonic = M>) -> bool {
        let has_destination = self.result().is_none() || self.instruction.operands[0].register().is_some();
        has_destination && isa.takes_memory(&self.instruction)
    }

    pub fn variants<A: Architecture<Mnemonic = M>>(&self) -> impl Iterator<Item = Self> {
        A::variants(&self.instruction).into_iter().map(|instruction| Self { instruction, role: self.role })
    }
}

/// A call, or other code whose registers are given. It may touch any memory.
#[derive(Clone, Debug)]
pub struct Fixed<M> {
    pub inputs: Vec<(Argument, Var)>,
    pub lines: Vec<Line<M>>,
    /// Every register that it uses, those of the inputs and of the result too.
    pub clobbers: Registers,
    pub result: Option<(Register, Var)>,
}

#[derive(Clone, Debug)]
pub struct If<M> {
    pub condition: Condition,
    pub arms: [Block<M>; 2],
    pub results: Vec<Var>,
}

#[derive(Clone, Debug)]
pub struct Loop<M> {
    pub inputs: Vec<Var>,
    pub parameters: Vec<Var>,
    pub body: Block<M>,
    /// Of the flags at the body's end: whether it runs again.
    pub condition: Condition,
    pub results: Vec<Var>,
}

#[derive(Clone, Debug)]
pub enum Node<M> {
    Plain(Plain<M>),
    Fixed(Fixed<M>),
    If(If<M>),
    Loop(Loop<M>),
    /// At once if there is no condition.
    Return(Option<Condition>, Option<Var>),
}

impl<M: Copy> Node<M> {
    pub fn blocks_mut(&mut self) -> &mut [Block<M>] {
        match self {
            Self::If(branch) => &mut branch.arms,
            Self::Loop(repeat) => std::slice::from_mut(&mut repeat.body),
            _ => &mut [],
        }
    }

    pub fn is_compare(&self) -> bool {
        matches!(self, Self::Plain(Plain { role: Role::Compare, .. }))
    }

    /// Visits what it reads, inside its blocks too.
    pub fn for_each_use(&self, visit: &mut impl FnMut(Var)) {
        match self {
            Self::Plain(plain) => plain.sources().for_each(visit),
            Self::Fixed(fixed) => fixed.inputs.iter().for_each(|input| visit(input.1)),
            Self::If(branch) => branch.arms.iter().for_each(|arm| arm.for_each_use(visit)),
            Self::Loop(repeat) => {
                repeat.inputs.iter().copied().for_each(&mut *visit);
                repeat.body.for_each_use(visit);
            }
            Self::Return(_, result) => result.iter().copied().for_each(visit),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Block<M> {
    pub nodes: Vec<Node<M>>,
    pub yields: Vec<Var>,
}

impl<M: Copy> Block<M> {
    pub fn for_each_use(&self, visit: &mut impl FnMut(Var)) {
        self.nodes.iter().for_each(|node| node.for_each_use(visit));
        self.yields.iter().copied().for_each(visit);
    }
}

pub struct Program<M> {
    pub variables: Vec<Variable>,
    /// Those that arrive in registers.
    pub parameters: Vec<(Register, Var)>,
    /// It ends with a return.
    pub body: Block<M>,
}
