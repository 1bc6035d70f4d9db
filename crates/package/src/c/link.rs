//! Joins the C API to a model's code, so that they are one module and call each other directly.

use std::collections::HashMap;

use tensmith_kernel::{Block, Function, FunctionId, Module, Native, Op, Value, ValueInfo, abi};

/// How the API's symbols start for the model's exports.
const PREFIX: &str = "portable.";

/// The result has only the API's exports.
pub fn link(mut model: Module, api: Module) -> Module {
    let (first_function, first_byte) =
        (model.functions.len(), model.data.len().next_multiple_of(abi::ALIGNMENT));
    model.data.resize(first_byte, 0);
    model.data.extend(api.data);
    let moved = |id: FunctionId| FunctionId(id.0 + first_function as u32);
    for Function { name, mut values, mut body } in api.functions {
        let mut linker =
            Linker { model: &model, moved: &moved, first_byte, values: &mut values, callees: HashMap::new() };
        linker.block(&mut body);
        model.functions.push(Function { name, values, body });
    }
    model.exports = api.exports.into_iter().map(|(name, id)| (name, moved(id))).collect();
    model
}

struct Linker<'a> {
    model: &'a Module,
    /// Where the API's functions and data go.
    moved: &'a dyn Fn(FunctionId) -> FunctionId,
    first_byte: usize,
    values: &'a mut Vec<ValueInfo>,
    /// The values that are addresses of the model's exports.
    callees: HashMap<Value, FunctionId>,
}

impl Linker<'_> {
    fn block(&mut self, block: &mut Block) {
        for inst in &mut block.insts {
            match &mut inst.op {
                Op::Data(position) => *position += self.first_byte as u32,
                Op::Call(id) | Op::Native(Native::Function(id)) => *id = (self.moved)(*id),
                Op::Native(Native::Symbol(symbol)) => {
                    let mut exports = self.model.exports.iter();
                    let export = exports.find(|(name, _)| symbol.strip_prefix(PREFIX) == Some(name));
                    self.callees.extend(export.map(|&(_, id)| (inst.results[0], id)));
                }
                Op::Native(Native::Call) => {
                    let Some(&callee) = self.callees.get(&inst.operands[0]) else { continue };
                    inst.op = Op::Call(callee);
                    inst.operands.remove(0);
                    // A call through an address may leave out a result that it has no use for.
                    if let Some(ty) = self.model[callee].result_type().filter(|_| inst.results.is_empty()) {
                        inst.results.push(Value(self.values.len() as u32));
                        self.values.push(ValueInfo { ty, constant: None });
                    }
                }
                _ => inst.blocks.iter_mut().for_each(|inner| self.block(inner)),
            }
        }
    }
}
