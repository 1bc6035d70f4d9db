//! Gives variables registers, in one walk over the tree.
//!
//! A variable can always be had from its home. If that is a slot, it is stored there where it is defined, provided
//! that something turns out to read the slot. So a register can be taken away at any point, and which variables are
//! in registers is only a matter of speed: within a block the one that is needed latest gives way, and a loop chooses
//! on entry what it keeps in registers, so that spills happen outside the innermost loops.

mod control;
mod liveness;
mod moves;
mod plain;

use rustc_hash::FxHashMap;

use super::Architecture;
use super::instruction::{Address, Base, Line};
use super::program::{Block, Home, Node, Program, Var, Variable};
use super::register::{Register, Registers, Width};
use liveness::{Hint, Liveness, Position};

/// The label of a function's epilogue.
pub const EXIT: usize = 0;

/// How many hints are followed, one to the next.
const LONGEST_HINT: usize = 16;

pub struct Slot {
    pub variable: usize,
    pub width: Width,
    /// It must be left alone from the first of these positions to the last.
    pub first: u32,
    pub last: u32,
}

/// A function that lacks only its frame.
pub struct Allocated<M> {
    pub lines: Vec<Line<M>>,
    /// In order of first position.
    pub slots: Vec<Slot>,
    /// Bytes of arguments that it passes on the stack.
    pub outgoing: usize,
    /// Those that fixed code changes, perhaps without naming them.
    pub clobbered: Registers,
}

pub fn allocate<A: Architecture>(program: Program<A::Mnemonic>, isa: A) -> Allocated<A::Mnemonic> {
    let mut allocator = Allocator {
        isa,
        liveness: Liveness::new(&program, isa),
        variables: program.variables,
        position: 0,
        scopes: vec![Scope { start: 0, end: Position::MAX, after: Position::MAX, head: None }],
        state: State::EMPTY,
        flags_are_live: false,
        items: Vec::new(),
        labels: EXIT + 1,
        slots: FxHashMap::default(),
        owners: FxHashMap::default(),
        outgoing: 0,
        clobbered: Registers::default(),
    };
    program.parameters.iter().for_each(|&(register, var)| allocator.define(var, register));
    allocator.contents(&program.body);
    allocator.finish()
}

/// What each register holds. A variable is in at most one.
#[derive(Clone, Copy)]
struct State([Option<Var>; Register::COUNT]);

impl State {
    const EMPTY: Self = Self([None; Register::COUNT]);

    fn set(&mut self, register: Register, var: Option<Var>) {
        self.0[register.index()] = var;
    }

    fn iter(&self) -> impl Iterator<Item = (Register, Var)> {
        Registers::ALL.iter().zip(self.0).filter_map(|(register, var)| Some((register, var?)))
    }

    fn register(&self, var: Var) -> Option<Register> {
        self.0.iter().position(|&held| held == Some(var)).map(Register::numbered)
    }

    fn occupied(&self) -> Registers {
        self.iter().map(|(register, _)| register).collect()
    }
}

/// A block that the walk is in.
struct Scope {
    start: Position,
    end: Position,
    /// Where the walk would go on if it skipped the other arm.
    after: Position,
    /// Of a loop: what it keeps in registers from one trip to the next, and its parameters' registers.
    head: Option<(State, State)>,
}

enum Item<M> {
    Line(Line<M>),
    /// It becomes a store if the variable has a slot.
    Defined(Var, Register),
}

struct Allocator<A: Architecture> {
    isa: A,
    variables: Vec<Variable>,
    liveness: Liveness,
    position: Position,
    scopes: Vec<Scope>,
    state: State,
    flags_are_live: bool,
    items: Vec<Item<A::Mnemonic>>,
    labels: usize,
    /// The range in which each slot is in use.
    slots: FxHashMap<Var, (Position, Position)>,
    /// Results of loops that live in the slots of their parameters.
    owners: FxHashMap<Var, Var>,
    outgoing: usize,
    clobbered: Registers,
}

impl<A: Architecture> Allocator<A> {
    /// Ends at the position where the block yields.
    fn contents(&mut self, block: &Block<A::Mnemonic>) {
        self.release_dead();
        for node in &block.nodes {
            self.position += 1;
            match node {
                Node::Plain(plain) => self.plain(plain),
                Node::Fixed(fixed) => self.fixed(fixed),
                Node::If(branch) => self.branch(branch),
                Node::Loop(repeat) => self.repeat(repeat),
                &Node::Return(condition, result) => self.leave(condition, result),
            }
            self.flags_are_live = node.is_compare();
        }
        self.position += 1;
    }

    fn finish(self) -> Allocated<A::Mnemonic> {
        let width = |var: Var| self.variables[var.index()].width;
        let lines = self.items.into_iter().filter_map(|item| match item {
            Item::Line(line) => Some(line),
            Item::Defined(var, register) => self
                .slots
                .contains_key(&var)
                .then(|| A::store(Address::new(Base::Slot(var.index()), 0), register, width(var))),
        });
        let slot =
            |(&var, &(first, last))| Slot { variable: Var::index(var), width: width(var), first, last };
        let mut slots: Vec<_> = self.slots.iter().map(slot).collect();
        slots.sort_unstable_by_key(|slot| (slot.first, slot.variable));
        Allocated { lines: lines.collect(), slots, outgoing: self.outgoing, clobbered: self.clobbered }
    }

    fn emit(&mut self, line: Line<A::Mnemonic>) {
        self.items.push(Item::Line(line));
    }

    fn label(&mut self) -> usize {
        self.labels += 1;
        self.labels - 1
    }

    fn width(&self, var: Var) -> Width {
        self.variables[var.index()].width
    }

    /// Those that could hold it.
    fn candidates(&self, var: Var) -> Registers {
        self.isa.registers(self.width(var).class()) & self.variables[var.index()].allowed
    }

    fn define(&mut self, var: Var, register: Register) {
        self.items.push(Item::Defined(var, register));
        self.state.set(register, self.next_use(var).map(|_| var));
    }

    /// When it is next wanted in a register, on the way from here.
    fn next_use(&self, var: Var) -> Option<Position> {
        let mut from = self.position;
        for scope in self.scopes.iter().rev() {
            match self.liveness.first_use_after(var, from) {
                Some(position) if position <= scope.end => return Some(position),
                _ if scope.head.as_ref().is_some_and(|(kept, _)| kept.register(var).is_some()) => {
                    return Some(scope.end);
                }
                _ => from = scope.after,
            }
        }
        None
    }

    fn release_dead(&mut self) {
        for (register, var) in self.state.clone().iter() {
            self.state.set(register, self.next_use(var).map(|_| var));
        }
    }

    fn heads(&self) -> impl Iterator<Item = &(State, State)> {
        self.scopes.iter().rev().filter_map(|scope| scope.head.as_ref())
    }

    /// The register that it, or what is made of it, will have to be in.
    fn destination(&self, mut var: Var) -> Option<Register> {
        for _ in 0..LONGEST_HINT {
            if let Some(register) =
                self.heads().find_map(|(kept, carried)| kept.register(var).or(carried.register(var)))
            {
                return Some(register);
            }
            match self.liveness.hints.get(var.index()).copied()?? {
                Hint::Register(register) => return Some(register),
                Hint::Like(next) => var = next,
            }
        }
        None
    }

    /// The best of some unused registers.
    fn pick(&self, var: Var, free: Registers) -> Option<Register> {
        let crosses_call = self.liveness.crosses_call(var, self.position);
        let free = free & self.candidates(var);
        let free = if crosses_call { free.preferring(A::PRESERVED) } else { free };
        self.destination(var).filter(|&register| free.contains(register)).or_else(|| {
            let awaited = self.heads().next().map(|(kept, carried)| kept.occupied() | carried.occupied());
            free.preferring(Registers::ALL - awaited.unwrap_or_default()).preferring(A::VOLATILE).first()
        })
    }

    /// An unused register, or else the one that is least missed.
    fn take(&self, var: Var, locked: Registers) -> Register {
        self.pick(var, Registers::ALL - locked - self.state.occupied()).unwrap_or_else(|| {
            let allowed = self.candidates(var) - locked;
            let holders = self.state.iter().filter(|&(register, _)| allowed.contains(register));
            let slack = |held: Var| {
                let distance =
                    self.next_use(held).map_or(u64::MAX / 2, |next| u64::from(next - self.position));
                let needs_store =
                    self.variables[held.index()].home == Home::Slot && !self.slots.contains_key(&held);
                if needs_store { distance } else { 2 * distance }
            };
            holders.max_by_key(|&(_, held)| slack(held)).expect("no instruction needs every register").0
        })
    }

    fn owner(&self, var: Var) -> Var {
        self.owners.get(&var).copied().unwrap_or(var)
    }

    /// Notes that a variable's slot is accessed here, and so in every trip of the loops that it was defined outside.
    fn slot(&mut self, var: Var) -> Address<Register> {
        let var = self.owner(var);
        let definition = self.liveness.definitions[var.index()];
        let loops = self.scopes.iter().filter(|scope| scope.head.is_some() && scope.start > definition);
        let last = loops.map(|scope| scope.end).next().unwrap_or(self.position);
        let range = self.slots.entry(var).or_insert((definition, definition));
        *range = (range.0.min(self.position), range.1.max(last));
        Address::new(Base::Slot(var.index()), 0)
    }
}
