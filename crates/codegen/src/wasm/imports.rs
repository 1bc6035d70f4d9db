//! What a module for shared memory imports from `env`: the memory, and each symbol that it calls.

use tensmith_kernel::{Block, Function, Module, Native, Op, Value};

use super::Signature;
use super::opcodes::value_type;
use crate::Error;

pub const MODULE: &str = "env";

/// The functions, in the order of their indices. A symbol's address is its index, and can only be called.
pub fn symbols(module: &Module) -> Result<Vec<(&str, Signature)>, Error> {
    let mut found = Vec::new();
    module
        .functions
        .iter()
        .try_for_each(|function| search(function, &function.body, &mut Vec::new(), &mut found))?;
    Ok(found)
}

fn search<'m>(
    function: &'m Function,
    block: &'m Block,
    addresses: &mut Vec<(Value, &'m str)>,
    found: &mut Vec<(&'m str, Signature)>,
) -> Result<(), Error> {
    for inst in &block.insts {
        let symbol = |operand| addresses.iter().find(|(value, _)| value == operand).map(|&(_, name)| name);
        match (&inst.op, &inst.operands[..]) {
            (Op::Native(Native::Symbol(name)), _) => addresses.push((inst.results[0], name)),
            (Op::Native(Native::Call), [address, arguments @ ..]) => {
                let name = symbol(address).ok_or(Error::Unsupported("calls through addresses"))?;
                let ty = |&value: &Value| value_type(function.ty(value));
                let parameters = arguments.iter().map(ty).collect();
                let entry = (name, (parameters, inst.results.first().map(ty)));
                match found.iter().find(|known| known.0 == name) {
                    None => found.push(entry),
                    Some(known) if *known == entry => {}
                    Some(_) => return Err(Error::Unsupported("a symbol with two signatures")),
                }
            }
            (_, operands) if operands.iter().any(|operand| symbol(operand).is_some()) => {
                return Err(Error::Unsupported("a symbol's address as a value"));
            }
            _ => inst.blocks.iter().try_for_each(|inner| search(function, inner, addresses, found))?,
        }
    }
    Ok(())
}
