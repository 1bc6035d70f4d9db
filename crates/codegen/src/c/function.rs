//! Functions and their statements.

use std::fmt::{Arguments, Write};

use rustc_hash::FxHashMap;
use tensmith_kernel::{Block, FunctionId, Import, Inst, Native, Op, Value};

use super::expression::Expressions;
use super::{Unit, callback, identifier, list, visit};
use crate::Error;

pub fn write(unit: &Unit<'_>, id: FunctionId, text: &mut String) -> Result<(), Error> {
    let function = &unit.module[id];
    let (mut is_read, mut symbols, mut reads_heap) =
        (vec![false; function.values.len()], FxHashMap::default(), false);
    visit(&function.body, &mut |inst| {
        let mut operands = &inst.operands[..];
        match &inst.op {
            Op::Native(Native::Symbol(name)) => drop(symbols.insert(inst.results[0], identifier(name))),
            Op::Native(Native::Call) if symbols.contains_key(&operands[0]) => operands = &operands[1..],
            Op::Call(callee) => reads_heap |= unit.uses[callee.0 as usize].takes_heap,
            op => reads_heap |= *op == Op::Import(Import::Allocate),
        }
        let yielded = inst.blocks.iter().flat_map(|block| &block.results);
        operands.iter().chain(yielded).for_each(|value| is_read[value.index()] = true);
    });
    function.body.results.iter().for_each(|value| is_read[value.index()] = true);
    let values = Expressions { function, machine: &unit.module.machine };

    let takes_heap = unit.uses[id.0 as usize].takes_heap;
    let parameters = function.body.parameters.iter().map(|&parameter| values.declaration(parameter));
    let parameters = list(takes_heap.then(|| "uintptr_t heap".into()).into_iter().chain(parameters));
    let parameters = if parameters.is_empty() { "void" } else { &parameters };
    let result = function.result_type().map_or("void".into(), |ty| format!("ts_{}", values.suffix(ty)));
    let mut writer = Writer { unit, values, is_read, symbols, text, depth: 0 };
    writer.line(format_args!("TS_FUNCTION {result} {}({parameters}) {{", unit.name(id)));
    writer.depth += 1;
    if takes_heap && !reads_heap {
        writer.line(format_args!("(void)heap;"));
    }
    writer.discard_unread(&function.body.parameters);
    function.body.insts.iter().try_for_each(|inst| writer.statement(inst))?;
    if let Some(&result) = function.body.results.first() {
        writer.line(format_args!("return {};", values.operand(result)));
    }
    text.push_str("}\n\n");
    Ok(())
}

struct Writer<'a> {
    unit: &'a Unit<'a>,
    values: Expressions<'a>,
    /// Compilers warn of a variable that is not.
    is_read: Vec<bool>,
    symbols: FxHashMap<Value, String>,
    text: &'a mut String,
    depth: usize,
}

impl Writer<'_> {
    fn line(&mut self, line: Arguments<'_>) {
        let _ = writeln!(self.text, "{:1$}{line}", "", self.depth);
    }

    fn discard_unread(&mut self, values: &[Value]) {
        for value in values {
            if !self.is_read[value.index()] {
                self.line(format_args!("(void)v{};", value.0));
            }
        }
    }

    fn statement(&mut self, inst: &Inst) -> Result<(), Error> {
        let values = self.values;
        let operands: Vec<String> = inst.operands.iter().map(|&operand| values.operand(operand)).collect();
        let result = inst.results.first().copied();
        let is_wanted = result.is_some_and(|result| self.is_read[result.index()]);
        let expression = match &inst.op {
            Op::If | Op::Switch | Op::Loop => return self.control(inst, &operands),
            Op::ReturnIf => {
                let result = operands.get(1).map_or(String::new(), |result| format!(" {result}"));
                format!("if ({}) return{result}", operands[0])
            }
            Op::Call(callee) => self.unit.call(*callee, "heap", operands.into_iter()),
            Op::Data(position) => format!("(uintptr_t){}_data + {position}u", self.unit.prefix),
            Op::Native(Native::Symbol(_)) if !is_wanted => return Ok(()),
            Op::Native(Native::Symbol(name)) => {
                format!("(uintptr_t){}_{}", self.unit.prefix, identifier(name))
            }
            Op::Native(Native::Function(id)) => {
                format!("(uintptr_t){}", callback::adapter_name(self.unit, *id))
            }
            Op::Native(Native::Call) => match self.symbols.get(&inst.operands[0]) {
                Some(name) => format!("ts_{name}({})", operands[1..].join(", ")),
                None => {
                    callback::call(&operands[0], &operands[1..], result.map(|it| values.function.ty(it)))?
                }
            },
            _ => values.of(inst, &operands)?,
        };
        match result {
            Some(result) if is_wanted => {
                self.line(format_args!("{} = {expression};", values.declaration(result)))
            }
            Some(_) => self.line(format_args!("(void)({expression});")),
            None => self.line(format_args!("{expression};")),
        }
        Ok(())
    }

    /// The results are declared first, and each block assigns them. Those of a loop also carry its values into the
    /// next turn, so no assignment overwrites what another reads.
    fn control(&mut self, inst: &Inst, operands: &[String]) -> Result<(), Error> {
        let values = self.values;
        for (position, &result) in inst.results.iter().enumerate() {
            let first =
                if inst.op == Op::Loop { format!(" = {}", operands[position]) } else { String::new() };
            self.line(format_args!("{}{first};", values.declaration(result)));
        }
        match (&inst.op, &inst.blocks[..]) {
            (Op::If, [yes, no]) => {
                self.line(format_args!("if ({}) {{", operands[0]));
                self.block(yes, &inst.results, "")?;
                if !no.insts.is_empty() || !no.results.is_empty() {
                    self.line(format_args!("}} else {{"));
                    self.block(no, &inst.results, "")?;
                }
            }
            (Op::Loop, [body]) => {
                self.line(format_args!("for (;;) {{"));
                self.block(
                    body,
                    &inst.results,
                    &format!("if (!{}) break;", values.operand(body.results[0])),
                )?;
            }
            (_, cases) => {
                self.line(format_args!("switch ({}) {{", operands[0]));
                for (number, case) in cases.iter().enumerate() {
                    let label = if number + 1 < cases.len() { &format!("case {number}") } else { "default" };
                    self.line(format_args!("{label}: {{"));
                    self.block(case, &inst.results, "break;")?;
                    self.line(format_args!("}}"));
                }
            }
        }
        self.line(format_args!("}}"));
        self.discard_unread(&inst.results);
        Ok(())
    }

    fn block(&mut self, block: &Block, variables: &[Value], last_line: &str) -> Result<(), Error> {
        let values = self.values;
        self.depth += 1;
        for (&parameter, variable) in block.parameters.iter().zip(variables) {
            if self.is_read[parameter.index()] {
                self.line(format_args!("{} = v{};", values.declaration(parameter), variable.0));
            }
        }
        block.insts.iter().try_for_each(|inst| self.statement(inst))?;
        for (variable, &result) in
            variables.iter().zip(&block.results[block.results.len() - variables.len()..])
        {
            self.line(format_args!("v{} = {};", variable.0, values.operand(result)));
        }
        if !last_line.is_empty() {
            self.line(format_args!("{last_line}"));
        }
        self.depth -= 1;
        Ok(())
    }
}
