//! Where variables are defined and used, and how many registers each loop needs.
//!
//! Positions count through the tree in order: one for each node, one for the end of each block, where it yields, and
//! one after a branch or a loop, where its results appear.

use rustc_hash::FxHashMap;

use crate::native::Architecture;
use crate::native::program::{Block, Home, Loop, Node, Plain, Program, Role, Var, Variable};
use crate::native::register::{Argument, Class, Register};

pub type Position = u32;

/// How much more often a loop's body is taken to run than what is round it.
const TRIPS: u64 = 8;

/// Which register would save a move.
#[derive(Clone, Copy)]
pub enum Hint {
    Register(Register),
    Like(Var),
}

/// Of a branch or a loop.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub ends: [Position; 2],
    pub after: Position,
}

#[derive(Default)]
pub struct Demand {
    /// By class, the most registers that the loop's own variables and calls take at once.
    pub pressure: [usize; 3],
    /// What it reads but does not define, the most used first.
    pub invariants: Vec<Var>,
    pub has_call: bool,
    pub has_loop: bool,
}

#[derive(Default)]
pub struct Liveness {
    pub definitions: Vec<Position>,
    pub uses: Vec<Vec<Position>>,
    pub hints: Vec<Option<Hint>>,
    pub calls: Vec<Position>,
    /// These two are by the positions of their nodes.
    pub spans: FxHashMap<Position, Span>,
    pub demands: FxHashMap<Position, Demand>,
}

impl Liveness {
    pub fn new<A: Architecture>(program: &Program<A::Mnemonic>, isa: A) -> Self {
        let count = program.variables.len();
        let liveness = Self {
            definitions: vec![0; count],
            uses: vec![Vec::new(); count],
            hints: vec![None; count],
            ..Self::default()
        };
        let mut walker = Walker {
            variables: &program.variables,
            isa,
            liveness,
            position: 0,
            defined: Vec::new(),
            ends: vec![0; count],
            loops: Vec::new(),
        };
        walker.block(&program.body, &[]);
        walker.liveness
    }

    pub fn first_use_after(&self, var: Var, position: Position) -> Option<Position> {
        first_after(&self.uses[var.index()], position)
    }

    pub fn crosses_call(&self, var: Var, position: Position) -> bool {
        let last = self.uses[var.index()].last();
        first_after(&self.calls, position).zip(last).is_some_and(|(call, &last)| call < last)
    }
}

fn first_after(positions: &[Position], position: Position) -> Option<Position> {
    positions.get(positions.partition_point(|&earlier| earlier <= position)).copied()
}

struct OpenLoop {
    start: Position,
    weights: FxHashMap<Var, u64>,
    has_loop: bool,
}

struct Walker<'p, A> {
    variables: &'p [Variable],
    isa: A,
    liveness: Liveness,
    position: Position,
    /// In order of definition.
    defined: Vec<Var>,
    /// How far each variable is known to live.
    ends: Vec<Position>,
    loops: Vec<OpenLoop>,
}

impl<A: Architecture> Walker<'_, A> {
    fn define(&mut self, vars: impl IntoIterator<Item = Var>) {
        for var in vars {
            self.liveness.definitions[var.index()] = self.position;
            self.ends[var.index()] = self.position + 1;
            self.defined.push(var);
        }
    }

    fn read(&mut self, var: Var, mut weight: u64) {
        self.liveness.uses[var.index()].push(self.position);
        self.ends[var.index()] = self.position;
        let definition = self.liveness.definitions[var.index()];
        for open in self.loops.iter_mut().rev().take_while(|open| open.start > definition) {
            let total = open.weights.entry(var).or_default();
            *total = total.saturating_add(weight);
            weight = weight.saturating_mul(TRIPS);
        }
    }

    /// A use as the source of a move, which is as good from a constant's home as from a register.
    fn pass(&mut self, var: Var, hint: Option<Hint>) {
        if self.variables[var.index()].home == Home::Slot {
            self.read(var, 1);
            self.liveness.hints[var.index()] = self.liveness.hints[var.index()].or(hint);
        }
    }

    /// Gives the position of its end. `targets` receive what it yields.
    fn block(&mut self, block: &Block<A::Mnemonic>, targets: &[Var]) -> Position {
        block.nodes.iter().for_each(|node| self.node(node));
        self.position += 1;
        for (&var, &target) in block.yields.iter().zip(targets) {
            self.liveness.hints[var.index()] = None;
            self.pass(var, Some(Hint::Like(target)));
        }
        self.position
    }

    fn node(&mut self, node: &Node<A::Mnemonic>) {
        self.position += 1;
        let start = self.position;
        match node {
            Node::Plain(plain) => self.plain(plain),
            Node::Fixed(fixed) => {
                for &(argument, var) in &fixed.inputs {
                    self.pass(
                        var,
                        if let Argument::Register(to) = argument { Some(Hint::Register(to)) } else { None },
                    );
                }
                if fixed.clobbers == A::VOLATILE {
                    self.liveness.calls.push(start);
                }
                self.define(fixed.result.map(|result| result.1));
            }
            Node::If(branch) => {
                let ends = branch.arms.each_ref().map(|arm| self.block(arm, &branch.results));
                self.close(start, ends, &branch.results);
            }
            Node::Loop(repeat) => self.repeat(repeat),
            Node::Return(_, result) => result.iter().for_each(|&var| self.pass(var, None)),
        }
    }

    fn plain(&mut self, plain: &Plain<A::Mnemonic>) {
        // The last operand can usually be memory, and so gains less from a register.
        let last = plain.instruction.operands.last().and_then(|operand| operand.register());
        plain.sources().for_each(|var| self.read(var, if Some(var) == last { 1 } else { 2 }));
        if let (Role::Overwrite(result), Some(first)) = (plain.role, plain.sources().next()) {
            self.liveness.hints[first.index()] = Some(Hint::Like(result));
        }
        self.define(plain.result());
    }

    fn close(&mut self, start: Position, ends: [Position; 2], results: &[Var]) {
        self.position += 1;
        self.liveness.spans.insert(start, Span { ends, after: self.position });
        self.define(results.iter().copied());
    }

    fn repeat(&mut self, repeat: &Loop<A::Mnemonic>) {
        let (start, first_defined, first_call) =
            (self.position, self.defined.len(), self.liveness.calls.len());
        for (&input, &parameter) in repeat.inputs.iter().zip(&repeat.parameters) {
            self.pass(input, Some(Hint::Like(parameter)));
        }
        self.loops.last_mut().into_iter().for_each(|outer| outer.has_loop = true);
        self.loops.push(OpenLoop { start, weights: FxHashMap::default(), has_loop: false });
        self.define(repeat.parameters.iter().copied());
        let end = self.block(&repeat.body, &repeat.parameters);
        for (&parameter, &result) in repeat.parameters.iter().zip(&repeat.results) {
            self.liveness.hints[parameter.index()] = Some(Hint::Like(result));
        }

        let open = self.loops.pop().expect("pushed above");
        let mut invariants: Vec<Var> = open.weights.keys().copied().collect();
        invariants.sort_unstable_by_key(|var| (std::cmp::Reverse(open.weights[var]), *var));
        invariants.iter().for_each(|var| self.ends[var.index()] = end);
        let calls = &self.liveness.calls[first_call..];
        let pressure = Class::ALL.map(|class| self.pressure(class, &self.defined[first_defined..], calls));
        let demand = Demand { pressure, invariants, has_call: !calls.is_empty(), has_loop: open.has_loop };
        self.liveness.demands.insert(start, demand);
        self.close(start, [end; 2], &repeat.results);
    }

    fn pressure(&self, class: Class, vars: &[Var], calls: &[Position]) -> usize {
        let clobbered = (self.isa.registers(class) & A::VOLATILE).len() as isize;
        let vars = vars.iter().filter(|var| self.variables[var.index()].width.class() == class);
        let ranges = vars.map(|var| (self.liveness.definitions[var.index()], self.ends[var.index()], 1));
        let ranges = ranges.chain(calls.iter().map(|&call| (call, call + 1, clobbered)));
        // At one position a register is released before it is taken again.
        let mut changes: Vec<_> =
            ranges.flat_map(|(start, end, count)| [(start, count), (end, -count)]).collect();
        changes.sort_unstable();
        let totals = changes.iter().scan(0, |live, change| {
            *live += change.1;
            Some(*live)
        });
        totals.max().unwrap_or(0) as usize
    }
}
