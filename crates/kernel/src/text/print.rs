//! Writes the text form of a valid module.

use std::fmt::{Display, Formatter, Result};

use super::names::{HEAPS, TYPES, constant_name, name_in, op_name, quote};
use crate::{Block, Function, Inst, Module, Op, Value};

const DATA_BYTES_PER_LINE: usize = 32;

impl Display for Module {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let machine = &self.machine;
        write!(out, "machine index_bytes {} lanes {}", machine.index_bytes, machine.lanes)?;
        write!(out, " registers {} fused_multiply_add {}", machine.registers, machine.fused_multiply_add)?;
        write!(out, " masked_memory {} bf16_dot {}", machine.masked_memory, machine.bf16_dot)?;
        write!(out, " byte_dot {} signed_dot {}", machine.byte_dot, machine.signed_dot)?;
        writeln!(out, " lane_operands {} heap {}", machine.lane_operands, name_in(&HEAPS, &machine.heap))?;
        if self.globals > 0 {
            writeln!(out, "globals {}", self.globals)?;
        }
        for line in self.data.chunks(DATA_BYTES_PER_LINE) {
            write!(out, "data ")?;
            line.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            writeln!(out)?;
        }
        for (number, function) in self.functions.iter().enumerate() {
            write!(out, "\nfunction @{number} {}", quote(&function.name))?;
            Printer { module: self, function }.block(out, &function.body, 0)?;
            writeln!(out)?;
        }
        if !self.exports.is_empty() {
            writeln!(out)?;
        }
        self.exports
            .iter()
            .try_for_each(|(name, function)| writeln!(out, "export {} @{}", quote(name), function.0))
    }
}

struct Printer<'m> {
    module: &'m Module,
    function: &'m Function,
}

impl Printer<'_> {
    fn definitions(&self, values: &[Value]) -> String {
        let definition =
            |&value: &Value| format!("v{}: {}", value.0, name_in(&TYPES, &self.function.ty(value)));
        values.iter().map(definition).collect::<Vec<_>>().join(", ")
    }

    /// Each has a space before it.
    fn operands(&self, values: &[Value]) -> String {
        let operand = |&value: &Value| {
            let ty = self.function.ty(value);
            match self.function.constant(value) {
                Some(bits) => format!(" {}:{}", constant_name(ty, bits), name_in(&TYPES, &ty)),
                None => format!(" v{}", value.0),
            }
        };
        values.iter().map(operand).collect::<Vec<_>>().join(",")
    }

    /// Continues the present line, and leaves the last one open.
    fn block(&self, out: &mut Formatter<'_>, block: &Block, indent: usize) -> Result {
        if !block.parameters.is_empty() {
            write!(out, " ({})", self.definitions(&block.parameters))?;
        }
        if block.insts.is_empty() && block.results.is_empty() {
            return write!(out, " {{}}");
        }
        writeln!(out, " {{")?;
        block.insts.iter().try_for_each(|inst| self.inst(out, inst, indent + 2))?;
        if !block.results.is_empty() {
            writeln!(out, "{:indent$}  yield{}", "", self.operands(&block.results))?;
        }
        write!(out, "{:indent$}}}", "")
    }

    fn inst(&self, out: &mut Formatter<'_>, inst: &Inst, indent: usize) -> Result {
        write!(out, "{:indent$}", "")?;
        if !inst.results.is_empty() {
            write!(out, "{} = ", self.definitions(&inst.results))?;
        }
        write!(out, "{}{}", op_name(&inst.op), self.operands(&inst.operands))?;
        inst.blocks.iter().try_for_each(|block| self.block(out, block, indent))?;
        if let Op::Call(callee) = inst.op {
            write!(out, "  ; {}", quote(&self.module[callee].name))?;
        }
        writeln!(out)
    }
}
