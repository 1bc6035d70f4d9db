//! Turns ops into instructions over variables.
//!
//! Every op is selected where it stands. A user that can do an op's work itself, as an address can an addition or a
//! branch a comparison, looks through the value to its operands; the op's own code is swept away if nothing needs it.
//! Control flow, calls and copies are selected here, and the rest by an architecture's [`Select`].

mod call;
mod control;
mod memory;

use rustc_hash::FxHashMap;
use tensmith_kernel::{Function, Inst, Native, Op, Type, Value};

pub use memory::{MOST_DISPLACEMENT, widening_shuffle};

use super::BackEnd;
use super::image::Image;
use super::instruction::{Address, Base, Condition, Instruction, Operand};
use super::program::{Block, Home, Node, Plain, Program, Role, Var, Variable};
use super::register::{Argument, Class, Register, Registers, Width};
use crate::{Error, Os};

pub trait Select: BackEnd {
    /// Gives the result of a load, a store, a hint, arithmetic, or what only one kind of processor does.
    fn inst(s: &mut Selector<'_, Self>, inst: &Inst) -> Option<Reg>;

    /// A float, or a vector with these bits in every lane. Those of a mask are 0 or -1.
    fn constant(s: &mut Selector<'_, Self>, bits: i64, width: Width) -> Reg;

    fn address(s: &mut Selector<'_, Self>, value: Value, offset: u32) -> Address<Var>;

    /// Sets the flags from the op that defines a `Bool`, if that can be done without the `Bool`.
    fn test(s: &mut Selector<'_, Self>, value: Value) -> Option<Condition>;

    fn compare(s: &mut Selector<'_, Self>, value: Reg, number: i32);

    fn low_byte(s: &mut Selector<'_, Self>, value: Reg) -> Reg;

    /// To a multiple of a small power of two.
    fn round_up(s: &mut Selector<'_, Self>, value: Reg, unit: i64) -> Reg;

    /// Calls an address, by the convention of the operating system.
    fn call_outside(
        s: &mut Selector<'_, Self>,
        target: Reg,
        arguments: &[Reg],
        result: Option<Width>,
    ) -> Option<Reg>;
}

pub fn select<S: Select>(
    function: &Function,
    isa: S,
    os: Os,
    image: &mut Image,
) -> Result<Program<S::Mnemonic>, Error> {
    if !isa.has_vectors() && function.values.iter().any(|value| value.ty.is_float() || value.ty.is_vector()) {
        return Err(Error::Unsupported("floats or vectors in code for every processor of its kind"));
    }
    let count = function.values.len();
    let mut selector = Selector {
        function,
        isa,
        os,
        image,
        vars: vec![None; count],
        definitions: vec![None; count],
        is_computed: memory::computed_values(function),
        variables: Vec::new(),
        constants: FxHashMap::default(),
        derived: Vec::new(),
        nodes: Vec::new(),
        loop_depth: 0,
    };
    let mut parameters = Vec::new();
    let places = S::arguments(function.body.parameters.iter().map(|&parameter| selector.width(parameter)));
    for (&parameter, place) in function.body.parameters.iter().zip(places) {
        let width = selector.width(parameter);
        let mut reg = match place {
            Argument::Register(register) => {
                let reg = selector.fresh(width);
                parameters.push((register, reg.var));
                reg
            }
            Argument::Stack(offset) => {
                selector.at_home(Home::Memory(Address::new(Base::Arguments, offset)), width)
            }
        };
        // C sets only the low byte.
        if function.ty(parameter) == Type::Bool {
            reg = S::low_byte(&mut selector, reg);
        }
        selector.bind(parameter, reg);
    }
    let result = selector.contents(&function.body.insts, &function.body.results).pop();
    selector.nodes.push(Node::Return(None, result));
    let body = Block { nodes: selector.nodes, yields: Vec::new() };
    Ok(Program { variables: selector.variables, parameters, body })
}

/// A variable, or its low part.
#[derive(Clone, Copy)]
pub struct Reg {
    pub var: Var,
    pub width: Width,
}

impl Reg {
    pub fn at(self, width: Width) -> Self {
        Self { width, ..self }
    }
}

pub type Source = Operand<Var>;

impl From<Reg> for Source {
    fn from(reg: Reg) -> Self {
        Self::Register(reg.var, reg.width)
    }
}

pub struct Selector<'f, S: Select> {
    pub function: &'f Function,
    pub isa: S,
    pub os: Os,
    pub image: &'f mut Image,
    pub variables: Vec<Variable>,
    /// The block that is being written.
    pub nodes: Vec<Node<S::Mnemonic>>,
    vars: Vec<Option<Var>>,
    /// Of the values so far, with the number of loops round each.
    definitions: Vec<Option<(&'f Inst, usize)>>,
    /// Whether a value is needed as more than an address.
    is_computed: Vec<bool>,
    constants: FxHashMap<(Home, Width), Var>,
    derived: Vec<(Value, Reg)>,
    loop_depth: usize,
}

impl<'f, S: Select> Selector<'f, S> {
    fn contents(&mut self, insts: &'f [Inst], results: &[Value]) -> Vec<Var> {
        for inst in insts {
            if let Some(reg) = self.inst(inst) {
                self.bind(inst.results[0], reg);
                self.definitions[inst.results[0].index()] = Some((inst, self.loop_depth));
            }
        }
        results.iter().map(|&result| self.reg(result).var).collect()
    }

    /// Gives the result of an op that has no blocks.
    fn inst(&mut self, inst: &'f Inst) -> Option<Reg> {
        let operands = &inst.operands[..];
        match (&inst.op, operands) {
            (Op::If | Op::Switch, _) => self.branches(inst),
            (Op::Loop, _) => self.repeat(inst),
            (Op::ReturnIf, _) => self.return_if(operands[0], operands.get(1).copied()),
            (Op::Copy | Op::Fill, _) => self.bulk(inst),
            (Op::Call(callee), _) => return self.call(callee.0 as usize, inst),
            (&Op::Import(import), &[argument]) => return self.import(import, argument),
            (Op::Native(Native::Call), _) => {
                let (regs, result) = self.signature(inst);
                return S::call_outside(self, regs[0], &regs[1..], result);
            }
            (Op::Native(Native::Symbol(name)), _) => return Some(self.symbol(name)),
            (Op::Native(Native::Function(function)), _) => {
                self.image.enter(function.0 as usize);
                return Some(self.location(Base::Entry(function.0 as usize), 0));
            }
            (&Op::Data(position), _) => return Some(self.location(Base::Data, position as i32)),
            // No state is allowed, and an address of no bytes may be any.
            (Op::Globals, _) => return Some(self.integer(0, Width::Qword)),
            _ => return S::inst(self, inst),
        }
        None
    }

    fn location(&mut self, base: Base<Register>, displacement: i32) -> Reg {
        self.at_home(Home::Address(Address::new(base, displacement)), Width::Qword)
    }

    pub fn width(&self, value: Value) -> Width {
        self.isa.width(self.function.ty(value))
    }

    pub fn vector(&self) -> Width {
        self.isa.width(Type::VecF32)
    }

    fn bind(&mut self, value: Value, reg: Reg) {
        self.vars[value.index()] = Some(reg.var);
    }

    pub fn definition(&self, value: Value) -> Option<(&'f Op, &'f [Value])> {
        self.definitions[value.index()].map(|(inst, _)| (&inst.op, &inst.operands[..]))
    }

    pub fn reg(&mut self, value: Value) -> Reg {
        let width = self.width(value);
        let Some(bits) = self.function.constant(value) else {
            return Reg { var: self.vars[value.index()].expect("it was verified"), width };
        };
        match self.function.ty(value) {
            Type::Mask => S::constant(self, -bits, width),
            _ if width.class() == Class::General => self.integer(bits, width),
            _ => S::constant(self, bits, width),
        }
    }

    /// What has been derived from a value at this width, in a block that is still open.
    pub fn recall(&self, value: Value, width: Width) -> Option<Reg> {
        self.derived
            .iter()
            .rev()
            .find(|known| (known.0, known.1.width) == (value, width))
            .map(|known| known.1)
    }

    pub fn remember(&mut self, value: Value, derived: Reg) -> Reg {
        self.derived.push((value, derived));
        derived
    }

    fn variable(&mut self, home: Home, width: Width) -> Var {
        let width = if width.class() == Class::General { Width::Qword } else { width };
        self.variables.push(Variable { width, home, allowed: Registers::ALL });
        Var(self.variables.len() as u32 - 1)
    }

    pub fn fresh(&mut self, width: Width) -> Reg {
        Reg { var: self.variable(Home::Slot, width), width }
    }

    pub fn at_home(&mut self, home: Home, width: Width) -> Reg {
        let var = self.constants.get(&(home, width)).copied().unwrap_or_else(|| self.variable(home, width));
        self.constants.insert((home, width), var);
        Reg { var, width }
    }

    pub fn integer(&mut self, number: i64, width: Width) -> Reg {
        let number = if width == Width::Qword { number } else { (number as u32).into() };
        self.at_home(Home::Integer(number), width)
    }

    pub fn pooled(&mut self, bytes: Vec<u8>, width: Width) -> Reg {
        let address = Address::new(Base::Data, self.image.constant(bytes));
        self.at_home(Home::Memory(address), width)
    }

    pub fn push(&mut self, mnemonic: S::Mnemonic, operands: &[Source], role: Role) {
        self.nodes.push(Node::Plain(Plain { instruction: Instruction::new(mnemonic, operands), role }));
    }

    pub fn define(&mut self, mnemonic: S::Mnemonic, width: Width, sources: &[Source]) -> Reg {
        let result = self.fresh(width);
        self.push(mnemonic, &[&[result.into()], sources].concat(), Role::Define);
        result
    }

    /// An instruction whose result and two sources have one width.
    pub fn combine(&mut self, mnemonic: S::Mnemonic, a: Reg, b: Reg) -> Reg {
        self.define(mnemonic, a.width, &[a.into(), b.into()])
    }

    pub fn overwrite(&mut self, mnemonic: S::Mnemonic, first: Reg, others: &[Source]) -> Reg {
        let result = self.fresh(first.width);
        self.push(mnemonic, &[&[first.into()], others].concat(), Role::Overwrite(result.var));
        result
    }
}
