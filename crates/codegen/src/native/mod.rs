//! What the back ends for real processors share.
//!
//! A function keeps its loops and branches as a tree until the end. [`select`] turns its ops into instructions over
//! any number of variables, [`improve`] tidies them, [`allocate`] gives the variables registers, [`frame`] lays out
//! the stack, and [`assemble`] encodes the result. An architecture plugs into those through four traits.
//!
//! The functions of a module call each other by one convention on every operating system. Only the stubs through
//! which outside code enters, and the calls to outside code, follow the system's.

pub mod allocate;
mod architecture;
pub mod assemble;
mod bulk;
pub mod frame;
mod image;
mod improve;
pub mod instruction;
pub mod program;
pub mod register;
pub mod select;

use tensmith_kernel::{Module, Type, legalize, verify};
use tensmith_target::Machine;

pub use architecture::Architecture;

use crate::hoist::hoist;
use crate::{Error, Object, Os};
use allocate::{Allocated, allocate};
use assemble::{Assembler, Encode};
use image::Image;
use instruction::Line;
use program::Block;
use select::{Select, select};

pub trait BackEnd: Architecture {
    /// What a module for this instruction set is written for.
    fn machine(self) -> Machine;

    /// If not, it has no floats either.
    fn has_vectors(self) -> bool {
        true
    }

    /// Merges loads into the instructions that use them, and keeps the count of each variable's uses.
    fn fold_loads(self, _body: &mut Block<Self::Mnemonic>, _uses: &mut [u32]) {}

    /// Adds the prologue and the epilogue, and gives slots their addresses.
    fn enclose(function: Allocated<Self::Mnemonic>, os: Os) -> Vec<Line<Self::Mnemonic>>;

    /// The stub through which outside code calls the function with this number.
    fn entry(self, number: usize, parameters: &[Type], os: Os) -> Vec<Line<Self::Mnemonic>>;
}

/// The code may refer to the C library's `memmove`, `memset` and aligned allocator, and to the symbols that the
/// module names.
pub fn emit<B: Select + Encode>(module: &Module, isa: B, os: Os) -> Result<Object, Error> {
    if module.machine != isa.machine() {
        return Err(Error::Machine(module.machine));
    }
    verify(module)?;
    if module.globals > 0 {
        return Err(Error::Unsupported("mutable state outside an instance"));
    }
    // Scalar integer code has nothing to legalise but its copies, which must not become vectors.
    let mut functions = if isa.has_vectors() { legalize(module).functions } else { module.functions.clone() };
    functions.extend(bulk::functions(isa));

    let mut image = Image::new(module)?;
    module.exports.iter().for_each(|(_, function)| image.enter(function.0 as usize));
    let mut assembler = Assembler::new(isa, functions.len());
    while let Some(number) = image.next_function() {
        let function = hoist(&functions[number]);
        let mut program = select(&function, isa, os, &mut image)?;
        improve::improve(&mut program, isa);
        assembler.function(number, &function.name, &B::enclose(allocate(program, isa), os))?;
    }
    for number in image.entries() {
        let function = &functions[number];
        let types: Vec<_> = function.body.parameters.iter().map(|&it| function.ty(it)).collect();
        assembler.entry(number, &function.name, &isa.entry(number, &types, os))?;
    }
    assembler.finish(image, &module.exports)
}
