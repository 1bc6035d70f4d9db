//! The C back end.
//!
//! A value is a variable, and an op is an operator or a small function of the *support*: the files in `support/`,
//! which come before any generated code. They use what the compiler and the processor have, and say in macros which
//! [`Machine`] suits them. A module is valid only where its [`condition`] holds.
//!
//! The code has no global state, so a function that may allocate takes a *heap* before its parameters. So does
//! every export. It is only handed on to `ts_allocate(heap, bytes)`, which the caller of [`emit`] defines beside
//! `ts_release(address)`, and a function `ts_NAME` for each symbol that is called.

mod callback;
mod expression;
mod function;

use std::fmt::Write;

use tensmith_kernel::{Block, FunctionId, Import, Inst, Module, Native, Op, abi, legalize, verify};
use tensmith_target::{Heap, Machine};

use crate::Error;

/// It comes before all code, and [`END`] after it.
pub const BEGIN: &str = include_str!("support/begin.h");
pub const END: &str = include_str!("support/end.h");
pub const SUPPORT: [&str; 5] = [
    include_str!("support/platform.h"),
    include_str!("support/scalar.h"),
    include_str!("support/vector.h"),
    include_str!("support/instructions.h"),
    include_str!("support/composite.h"),
];

const NARROW: Machine = Machine { registers: 16, masked_memory: false, ..Machine::generic(4) };

/// Each machine that the support may choose, with a name.
pub const MACHINES: [(&str, Machine); 5] = [
    ("64-bit", NARROW),
    ("32-bit", Machine { index_bytes: 4, ..NARROW }),
    ("simd", Machine { registers: 32, ..NARROW }),
    ("avx2", Machine::generic(8)),
    ("avx512", Machine::generic(16)),
];

/// For the preprocessor: whether the support has chosen this machine.
pub fn condition(Machine { index_bytes, lanes, registers, .. }: &Machine) -> String {
    format!("TS_INDEX_BYTES == {index_bytes} && TS_LANES == {lanes} && TS_REGISTERS == {registers}")
}

/// Static definitions whose names start with `prefix`. An export is called `ts_EXPORT`, and a symbol that is not
/// called is an object `PREFIX_NAME`.
pub fn emit(module: &Module, prefix: &str) -> Result<String, Error> {
    let machine = module.machine;
    if machine.heap != Heap::Libc || machine.byte_dot || machine.bf16_dot {
        return Err(Error::Machine(machine));
    }
    verify(module)?;
    let module = legalize(module);
    let unit = Unit::new(&module, prefix);
    let mut text = String::new();
    if unit.reads_data {
        let mut words = Vec::new();
        write_words(&mut words, &module.data, 0);
        let words = String::from_utf8(words).expect("numbers are ASCII");
        let _ = writeln!(text, "{}{words}0}};\n", array_head(&format!("{prefix}_data")));
    }
    for number in (0..module.functions.len()).filter(|&number| unit.uses[number].is_reached) {
        let id = FunctionId(number as u32);
        function::write(&unit, id, &mut text)?;
        if unit.uses[number].is_callback {
            text += &callback::adapter(&unit, id)?;
        }
    }
    for (name, id) in &module.exports {
        let _ = writeln!(text, "#define ts_{name} {}", unit.name(*id));
    }
    Ok(text)
}

/// The start of an aligned array of constant bytes. Its elements follow from [`write_words`], and then `0};`.
pub fn array_head(name: &str) -> String {
    format!("static _Alignas({}) const uint64_t {name}[] = {{\n", abi::ALIGNMENT)
}

/// How many characters [`write_words`] gives each eight bytes.
pub const WORD_CHARACTERS: usize = 20;

/// Writes elements of an array, of which `earlier` have been written. The last is padded with zeros.
pub fn write_words(text: &mut Vec<u8>, bytes: &[u8], earlier: usize) {
    for (position, word) in bytes.chunks(8).enumerate() {
        text.extend(b"0x");
        for byte in (0..8).rev().map(|at| word.get(at).copied().unwrap_or(0)) {
            text.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        }
        text.extend(if (earlier + position) % 6 == 5 { b",\n" } else { b", " });
    }
}

#[derive(Clone, Copy, Default)]
struct Use {
    /// From an export. A compiler would warn of any other function.
    is_reached: bool,
    /// Its address is taken.
    is_callback: bool,
    takes_heap: bool,
}

/// A module, and what its functions need to know of each other.
struct Unit<'m> {
    module: &'m Module,
    prefix: &'m str,
    uses: Vec<Use>,
    reads_data: bool,
}

fn visit(block: &Block, each: &mut impl FnMut(&Inst)) {
    for inst in &block.insts {
        each(inst);
        inst.blocks.iter().for_each(|inner| visit(inner, each));
    }
}

impl<'m> Unit<'m> {
    fn new(module: &'m Module, prefix: &'m str) -> Self {
        let (mut uses, mut reads_data) = (vec![Use::default(); module.functions.len()], false);
        for (_, id) in &module.exports {
            uses[id.0 as usize] = Use { is_reached: true, is_callback: false, takes_heap: true };
        }
        for (number, function) in module.functions.iter().enumerate() {
            visit(&function.body, &mut |inst| {
                uses[number].takes_heap |= match inst.op {
                    Op::Call(callee) => uses[callee.0 as usize].takes_heap,
                    _ => inst.op == Op::Import(Import::Allocate),
                };
            });
        }
        for (number, function) in module.functions.iter().enumerate().rev() {
            if uses[number].is_reached {
                visit(&function.body, &mut |inst| match inst.op {
                    Op::Call(callee) | Op::Native(Native::Function(callee)) => {
                        uses[callee.0 as usize].is_reached = true;
                        uses[callee.0 as usize].is_callback |= inst.op != Op::Call(callee);
                    }
                    _ => reads_data |= matches!(inst.op, Op::Data(_)),
                });
            }
        }
        Self { module, prefix, uses, reads_data }
    }

    fn name(&self, id: FunctionId) -> String {
        format!("{}_{}_{}", self.prefix, id.0, identifier(&self.module[id].name))
    }

    /// A call of a function, which is given `heap` if it takes one.
    fn call(&self, id: FunctionId, heap: &str, arguments: impl Iterator<Item = String>) -> String {
        let heap = self.uses[id.0 as usize].takes_heap.then(|| heap.into());
        format!("{}({})", self.name(id), list(heap.into_iter().chain(arguments)))
    }
}

fn identifier(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
