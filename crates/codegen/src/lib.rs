//! Back ends for the kernel IR. Internal to tensmith: nothing here is a stable API.

pub mod aarch64;
pub mod c;
mod hoist;
mod native;
mod object;
pub mod wasm;
pub mod x86_64;

pub use object::{Field, Object, Os, Relocation, Symbol, Target};

use tensmith_kernel::{Block, Dot, Module, Op};
use tensmith_target::Machine;

/// Whether a module has this kind of dot product. If not, it has no use for that feature of its machine.
/// `Dot::Bytes` stands for those of either sign.
pub fn uses_dot(module: &Module, dot: Dot) -> bool {
    has_op(module, |op| *op == Op::Dot(dot) || (dot, op) == (Dot::Bytes, &Op::Dot(Dot::SignedBytes)))
}

fn has_op(module: &Module, is_it: impl Fn(&Op) -> bool + Copy) -> bool {
    fn is_in(block: &Block, is_it: impl Fn(&Op) -> bool + Copy) -> bool {
        block.insts.iter().any(|inst| is_it(&inst.op) || inst.blocks.iter().any(|inner| is_in(inner, is_it)))
    }
    module.functions.iter().any(|function| is_in(&function.body, is_it))
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("this back end cannot write code for {0:?}")]
    Machine(Machine),
    #[error("internal error: invalid kernel IR {0}")]
    Invalid(#[from] tensmith_kernel::Error),
    #[error("the code's tables take {0} bytes, which is more than the target can address")]
    TooMuchData(usize),
    #[error("the code is too long for the target's jumps and calls")]
    TooMuchCode,
    #[error("this back end does not support {0}")]
    Unsupported(&'static str),
    #[error("internal error: no encoding for {0}")]
    Unencodable(String),
}
