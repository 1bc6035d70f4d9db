//! The WebAssembly back end.
//!
//! A function goes through three steps. [`select`] turns it into stack code over any number of variables,
//! [`locals`] packs the variables into few locals, and [`code`] encodes the result.

mod code;
mod image;
mod imports;
mod locals;
mod opcodes;
mod probe;
mod select;
mod stack;

use rustc_hash::FxHashMap;
use tensmith_kernel::{Block, Function, Module, Op, legalize, verify};
use tensmith_target::{Heap, Machine};
use wasm_encoder::{
    CodeSection, CustomSection, EntityType, ExportKind, ExportSection, FunctionSection, ImportSection,
    MemorySection, NameMap, NameSection, TypeSection, ValType,
};

use crate::Error;
use image::Image;
pub use probe::{dot_probe, relaxed_probe};

/// A module that exports `memory` beside the functions that the IR exports.
///
/// Only on a shared heap does it import anything: that memory, and the symbols that it calls. Its custom section
/// `pages` then has the memory's least size, in 32 bits.
pub fn emit(module: &Module) -> Result<Vec<u8>, Error> {
    Ok(assemble(module)?.0.finish())
}

/// The same code as [`emit`] gives, with the functions' names for a profiler. Functions that came out equal are
/// one, which has the name of the first.
pub fn emit_named(module: &Module) -> Result<Vec<u8>, Error> {
    let (mut output, names) = assemble(module)?;
    let mut section = NameSection::new();
    section.functions(&names);
    output.section(&section);
    Ok(output.finish())
}

fn assemble(module: &Module) -> Result<(wasm_encoder::Module, NameMap), Error> {
    let machine = module.machine;
    let Machine { registers, fused_multiply_add, byte_dot, heap, .. } = machine;
    if !machine.is_virtual()
        || machine != (Machine { registers, fused_multiply_add, byte_dot, heap, ..Machine::WASM })
    {
        return Err(Error::Machine(machine));
    }
    verify(module)?;
    let module = legalize(module);
    let mut image = Image::new(&module)?;
    let mut functions = Functions::default();
    let (names, signatures): (Vec<_>, Vec<_>) = imports::symbols(&module)?.into_iter().unzip();
    names.iter().zip(signatures).for_each(|(name, signature)| functions.import(name, signature));
    let mut indices = vec![u32::MAX; module.functions.len()];
    for number in reachable(&module) {
        let function = &module.functions[number];
        let code = select::select(function, &indices, &names, &mut image);
        let body = code.encode(&locals::assign(&code));
        indices[number] = functions.add(&function.name, signature(function), body);
    }

    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0);
    for (name, function) in &module.exports {
        exports.export(name, ExportKind::Func, indices[function.0 as usize]);
    }
    let (mut output, memory) = (wasm_encoder::Module::new(), image.memory(heap == Heap::Shared));
    output.section(&functions.types);
    if memory.shared {
        output.section(functions.imports.import(imports::MODULE, "memory", memory));
        output.section(&CustomSection {
            name: "pages".into(),
            data: (memory.minimum as u32).to_le_bytes()[..].into(),
        });
        output.section(&functions.declarations);
    } else {
        output.section(&functions.declarations).section(MemorySection::new().memory(memory));
    }
    output.section(&exports).section(&functions.code).section(&image.segments());
    Ok((output, functions.names))
}

/// The numbers of the functions that an export can reach, in order.
fn reachable(module: &Module) -> impl Iterator<Item = usize> {
    fn mark_callees(block: &Block, reached: &mut [bool]) {
        for inst in &block.insts {
            if let Op::Call(callee) = inst.op {
                reached[callee.0 as usize] = true;
            }
            inst.blocks.iter().for_each(|inner| mark_callees(inner, reached));
        }
    }

    let mut reached = vec![false; module.functions.len()];
    module.exports.iter().for_each(|(_, function)| reached[function.0 as usize] = true);
    for (number, function) in module.functions.iter().enumerate().rev() {
        if reached[number] {
            mark_callees(&function.body, &mut reached);
        }
    }
    (0..reached.len()).filter(move |&number| reached[number])
}

type Signature = (Vec<ValType>, Option<ValType>);

fn signature(function: &Function) -> Signature {
    let parameters = function.body.parameters.iter().map(|&parameter| function.ty(parameter));
    (parameters.map(opcodes::value_type).collect(), function.result_type().map(opcodes::value_type))
}

/// The sections that describe functions. Equal signatures and equal functions are stored once.
#[derive(Default)]
struct Functions {
    types: TypeSection,
    imports: ImportSection,
    declarations: FunctionSection,
    code: CodeSection,
    names: NameMap,
    type_indices: FxHashMap<Signature, u32>,
    indices: FxHashMap<(u32, Vec<u8>), u32>,
}

impl Functions {
    fn type_index(&mut self, signature: Signature) -> u32 {
        *self.type_indices.entry(signature).or_insert_with_key(|(parameters, result)| {
            self.types.ty().function(parameters.iter().copied(), *result);
            self.types.len() - 1
        })
    }

    /// All imports come before the first [`Self::add`].
    fn import(&mut self, name: &str, signature: Signature) {
        let ty = self.type_index(signature);
        self.imports.import(imports::MODULE, name, EntityType::Function(ty));
    }

    fn add(&mut self, name: &str, signature: Signature, body: Vec<u8>) -> u32 {
        let ty = self.type_index(signature);
        *self.indices.entry((ty, body)).or_insert_with_key(|(_, body)| {
            let index = self.imports.len() + self.code.len();
            self.declarations.function(ty);
            self.code.raw(body);
            self.names.append(index, name);
            index
        })
    }
}
