//! Writes the kernel IR from Rust, so that a generator reads like the loop nest that it emits.
//!
//! Values have operators, variables turn into SSA form, and arithmetic on constants folds. A generator written
//! for sizes that are known at run time therefore specialises itself when it is handed constants.

mod control;
mod native;
mod value;

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensmith_target::Machine;

pub use control::Var;
pub use value::{Operand, Val};

use crate::tidy::tidy;
use crate::{Block, Function, FunctionId, Import, Inst, Module, Op, Type, Value, ValueInfo};

struct Shared {
    module: Module,
    functions: FxHashMap<Function, FunctionId>,
    data: FxHashMap<Vec<u8>, u32>,
}

/// A module that is being written. Clones refer to the same one.
#[derive(Clone)]
pub struct ModuleBuilder {
    machine: Machine,
    shared: Rc<RefCell<Shared>>,
}

impl ModuleBuilder {
    pub fn new(machine: Machine) -> Self {
        let module = Module::new(machine);
        let shared = Shared { module, functions: FxHashMap::default(), data: FxHashMap::default() };
        Self { machine, shared: Rc::new(RefCell::new(shared)) }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Defines a function, whose body asks for its parameters in order. Equal functions are stored once.
    pub fn function(&self, name: &str, body: impl FnOnce(&Emitter) -> Option<Val<'_>>) -> FunctionId {
        let state = State { blocks: vec![Block::default()], ..State::default() };
        let emitter = Emitter { module: self.clone(), state: RefCell::new(state) };
        let result = body(&emitter).map(|result| result.id);
        let mut state = emitter.state.into_inner();
        let mut body = state.blocks.swap_remove(0);
        body.results.extend(result);
        let function = tidy(name, body, &state.values, &state.aliases);

        let Shared { module, functions, .. } = &mut *self.shared.borrow_mut();
        *functions.entry(function).or_insert_with_key(|function| {
            module.functions.push(function.clone());
            FunctionId(module.functions.len() as u32 - 1)
        })
    }

    /// Defines a function that returns nothing.
    pub fn procedure(&self, name: &str, body: impl FnOnce(&Emitter)) -> FunctionId {
        self.function(name, |emitter| {
            body(emitter);
            None
        })
    }

    /// Adds read-only bytes, and returns their position. Equal ones are stored once.
    pub fn data(&self, bytes: &[u8], alignment: usize) -> u32 {
        let Shared { module, data, .. } = &mut *self.shared.borrow_mut();
        if let Some(&position) =
            data.get(bytes).filter(|&&position| (position as usize).is_multiple_of(alignment))
        {
            return position;
        }
        let position = module.data.len().next_multiple_of(alignment);
        module.data.resize(position, 0);
        module.data.extend_from_slice(bytes);
        data.insert(bytes.to_vec(), position as u32);
        position as u32
    }

    pub fn export(&self, name: &str, function: FunctionId) {
        self.shared.borrow_mut().module.exports.push((name.into(), function));
    }

    pub fn finish(self) -> Module {
        self.shared.borrow().module.clone()
    }
}

#[derive(Default)]
struct State {
    values: Vec<ValueInfo>,
    constants: FxHashMap<(Type, i64), Value>,
    /// The function's body, and then the blocks that are open inside it.
    blocks: Vec<Block>,
    /// The present value of each variable in scope.
    variables: Vec<Value>,
    /// Values that turned out to equal others, such as loop parameters that do not change.
    aliases: FxHashMap<Value, Value>,
}

impl State {
    fn new_value(&mut self, ty: Type, constant: Option<i64>) -> Value {
        self.values.push(ValueInfo { ty, constant });
        Value(self.values.len() as u32 - 1)
    }

    fn append(&mut self, inst: Inst) {
        self.blocks.last_mut().expect("the function's body stays open").insts.push(inst);
    }
}

/// A function that is being written. Misuse is a bug in a generator, and panics or fails verification.
pub struct Emitter {
    module: ModuleBuilder,
    state: RefCell<State>,
}

impl Emitter {
    pub fn module(&self) -> &ModuleBuilder {
        &self.module
    }

    pub fn machine(&self) -> &Machine {
        self.module.machine()
    }

    fn wrap(&self, id: Value) -> Val<'_> {
        Val { emitter: self, id }
    }

    /// Adds a parameter to the function.
    pub fn parameter(&self, ty: Type) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let id = state.new_value(ty, None);
        state.blocks[0].parameters.push(id);
        self.wrap(id)
    }

    /// Adds `N` parameters of type `Index`.
    pub fn parameters<const N: usize>(&self) -> [Val<'_>; N] {
        std::array::from_fn(|_| self.parameter(Type::Index))
    }

    /// A constant with these bits in every lane.
    pub fn bits(&self, ty: Type, bits: i64) -> Val<'_> {
        let bits = ty.normalize(bits, self.machine());
        let mut state = self.state.borrow_mut();
        if let Some(&id) = state.constants.get(&(ty, bits)) {
            return self.wrap(id);
        }
        let id = state.new_value(ty, Some(bits));
        state.constants.insert((ty, bits), id);
        self.wrap(id)
    }

    /// A number as a constant of this type. A value is returned as it is.
    pub fn constant<'e>(&'e self, ty: Type, number: impl Operand<'e>) -> Val<'e> {
        number.into_val(self, ty)
    }

    pub fn index<'e>(&'e self, number: impl Operand<'e>) -> Val<'e> {
        self.constant(Type::Index, number)
    }

    pub fn boolean(&self, value: bool) -> Val<'_> {
        self.bits(Type::Bool, value.into())
    }

    /// Appends an instruction that has no blocks.
    pub fn inst<'e>(&'e self, op: Op, operands: &[Val<'e>], result: Option<Type>) -> Option<Val<'e>> {
        let mut state = self.state.borrow_mut();
        let result = result.map(|ty| state.new_value(ty, None));
        let operands = operands.iter().map(|operand| operand.id).collect();
        state.append(Inst { op, operands, results: result.into_iter().collect(), blocks: Vec::new() });
        result.map(|id| self.wrap(id))
    }

    fn compute<'e>(&'e self, op: Op, operands: &[Val<'e>], ty: Type) -> Val<'e> {
        self.inst(op, operands, Some(ty)).expect("it was given a result")
    }

    /// The address of read-only bytes.
    pub fn data(&self, bytes: &[u8], alignment: usize) -> Val<'_> {
        self.compute(Op::Data(self.module.data(bytes, alignment)), &[], Type::Index)
    }

    /// The address of the module's mutable state, which has at least this many bytes.
    pub fn globals(&self, bytes: usize) -> Val<'_> {
        let globals = &mut self.module.shared.borrow_mut().module.globals;
        *globals = bytes.max(*globals);
        self.compute(Op::Globals, &[], Type::Index)
    }

    /// Calls a function, and drops its result if it has one.
    pub fn run<'e>(&'e self, function: FunctionId, arguments: &[Val<'e>]) {
        let result = self.module.shared.borrow().module[function].result_type();
        self.inst(Op::Call(function), arguments, result);
    }

    /// Calls a function that has a result.
    pub fn call<'e>(&'e self, function: FunctionId, arguments: &[Val<'e>]) -> Val<'e> {
        let result = self.module.shared.borrow().module[function].result_type();
        self.compute(Op::Call(function), arguments, result.expect("the function has a result"))
    }

    pub fn import<'e>(&'e self, import: Import, argument: Val<'e>) -> Option<Val<'e>> {
        self.inst(Op::Import(import), &[argument], (import != Import::Release).then_some(Type::Index))
    }

    pub fn copy<'e>(&'e self, to: Val<'e>, from: Val<'e>, bytes: impl Operand<'e>) {
        self.inst(Op::Copy, &[to, from, self.index(bytes)], None);
    }

    pub fn fill<'e>(&'e self, to: Val<'e>, byte: u8, bytes: impl Operand<'e>) {
        self.inst(Op::Fill, &[to, self.bits(Type::I32, byte.into()), self.index(bytes)], None);
    }
}
