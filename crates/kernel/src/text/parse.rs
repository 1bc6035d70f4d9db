//! Reads the text form. Values may have any names.

use std::str::FromStr;

use rustc_hash::FxHashMap;
use tensmith_target::Machine;

use super::names::{HEAPS, TYPES, find_constant, find_in, find_op, unquote};
use crate::tidy::renumber;
use crate::{Block, Error, FunctionId, Inst, Module, Type, Value, ValueInfo};

const DEEPEST_BLOCK: usize = 200;
/// Each of these is a token by itself.
const PUNCTUATION: [char; 8] = ['\n', '(', ')', '{', '}', ',', ':', '='];

impl FromStr for Module {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Parser { rest: text, line: 1, values: Vec::new(), names: FxHashMap::default() }.module()
    }
}

/// The first token, which is empty at the end of the text, and what follows it.
fn split_token(text: &str) -> (&str, &str) {
    let mut text = text.trim_start_matches([' ', '\t', '\r']);
    if text.starts_with(';') {
        text = text.trim_start_matches(|c| c != '\n');
    }
    let length = match text.strip_prefix('"') {
        Some(inside) => inside.find('"').map(|end| end + 2),
        None if text.starts_with(PUNCTUATION) => Some(1),
        None => text.find(|c| PUNCTUATION.contains(&c) || " \t\r;".contains(c)),
    };
    text.split_at(length.unwrap_or(text.len()))
}

struct Parser<'t> {
    rest: &'t str,
    line: usize,
    /// Of the present function.
    values: Vec<ValueInfo>,
    names: FxHashMap<&'t str, Value>,
}

impl<'t> Parser<'t> {
    fn peek(&self) -> &'t str {
        split_token(self.rest).0
    }

    fn error(&self, message: &str) -> Error {
        Error(format!("line {}: {message}", self.line))
    }

    /// Takes the next token, which `convert` must accept.
    fn take<T>(&mut self, wanted: &str, convert: impl FnOnce(&'t str) -> Option<T>) -> Result<T, Error> {
        let (token, rest) = split_token(self.rest);
        let item = convert(token).ok_or_else(|| self.error(&format!("expected {wanted}, not {token:?}")))?;
        self.line += usize::from(token == "\n");
        self.rest = rest;
        Ok(item)
    }

    fn expect(&mut self, wanted: &str) -> Result<(), Error> {
        self.take(&format!("{wanted:?}"), |token| (token == wanted).then_some(()))
    }

    fn accept(&mut self, wanted: &str) -> bool {
        self.peek() == wanted && self.expect(wanted).is_ok()
    }

    fn skip_lines(&mut self) {
        while self.accept("\n") {}
    }

    fn field<T: FromStr>(&mut self, name: &str) -> Result<T, Error> {
        self.expect(name)?;
        self.take(&format!("the value of {name}"), |token| token.parse().ok())
    }

    fn machine(&mut self) -> Result<Machine, Error> {
        self.skip_lines();
        self.expect("machine")?;
        Ok(Machine {
            index_bytes: self.field("index_bytes")?,
            lanes: self.field("lanes")?,
            registers: self.field("registers")?,
            fused_multiply_add: self.field("fused_multiply_add")?,
            masked_memory: self.field("masked_memory")?,
            bf16_dot: self.field("bf16_dot")?,
            byte_dot: self.field("byte_dot")?,
            signed_dot: self.field("signed_dot")?,
            lane_operands: self.field("lane_operands")?,
            heap: self.expect("heap").and_then(|()| self.take("a heap", |token| find_in(&HEAPS, token)))?,
        })
    }

    fn module(mut self) -> Result<Module, Error> {
        let mut module = Module::new(self.machine()?);
        loop {
            self.skip_lines();
            if self.peek() == "globals" {
                module.globals = self.field("globals")?;
            } else if self.accept("data") {
                module.data.extend(self.take("hexadecimal bytes", hexadecimal)?);
            } else if self.accept("export") {
                let name = self.take("a quoted name", unquote)?;
                let number = self.take("a function", |token| token.strip_prefix('@')?.parse().ok())?;
                module.exports.push((name, FunctionId(number)));
            } else if self.peek().is_empty() {
                return Ok(module);
            } else {
                self.expect("function")?;
                self.expect(&format!("@{}", module.functions.len()))?;
                let name = self.take("a quoted name", unquote)?;
                let body = self.block(0)?;
                module.functions.push(renumber(&name, body, &std::mem::take(&mut self.values)));
                self.names.clear();
            }
        }
    }

    fn list(&mut self, item: fn(&mut Self) -> Result<Value, Error>) -> Result<Vec<Value>, Error> {
        let mut values = vec![item(self)?];
        while self.accept(",") {
            values.push(item(self)?);
        }
        Ok(values)
    }

    /// A word and its type, if it has one.
    fn typed_word(&mut self) -> Result<(&'t str, Option<Type>), Error> {
        let is_word = |token: &&str| !token.is_empty() && !token.starts_with(PUNCTUATION);
        let word = self.take("a value", |token| Some(token).filter(is_word))?;
        let ty = self.accept(":").then(|| self.take("a type", |token| find_in(&TYPES, token)));
        Ok((word, ty.transpose()?))
    }

    fn new_value(&mut self, ty: Type, constant: Option<i64>) -> Value {
        self.values.push(ValueInfo { ty, constant });
        Value(self.values.len() as u32 - 1)
    }

    fn definition(&mut self) -> Result<Value, Error> {
        let (name, ty) = self.typed_word()?;
        let ty = ty.ok_or_else(|| self.error(&format!("{name} needs a type")))?;
        let value = self.new_value(ty, None);
        match self.names.insert(name, value) {
            Some(_) => Err(self.error(&format!("{name} is defined twice"))),
            None => Ok(value),
        }
    }

    fn operand(&mut self) -> Result<Value, Error> {
        let (word, ty) = self.typed_word()?;
        let value = match ty {
            Some(ty) => find_constant(ty, word).map(|bits| self.new_value(ty, Some(bits))),
            None => self.names.get(word).copied(),
        };
        value.ok_or_else(|| self.error(&format!("{word} is neither a value nor a constant of its type")))
    }

    fn block(&mut self, depth: usize) -> Result<Block, Error> {
        if depth > DEEPEST_BLOCK {
            return Err(self.error("blocks are nested too deeply"));
        }
        let mut block = Block::default();
        if self.accept("(") {
            block.parameters = self.list(Self::definition)?;
            self.expect(")")?;
        }
        self.expect("{")?;
        self.skip_lines();
        while !matches!(self.peek(), "}" | "yield") {
            block.insts.push(self.inst(depth)?);
            self.expect("\n")?;
            self.skip_lines();
        }
        if self.accept("yield") {
            block.results = self.list(Self::operand)?;
            self.skip_lines();
        }
        self.expect("}")?;
        Ok(block)
    }

    fn inst(&mut self, depth: usize) -> Result<Inst, Error> {
        let mut results = Vec::new();
        if split_token(split_token(self.rest).1).0 == ":" {
            results = self.list(Self::definition)?;
            self.expect("=")?;
        }
        let op = self.take("an op", find_op)?;
        let operands =
            if self.peek().starts_with(PUNCTUATION) { Vec::new() } else { self.list(Self::operand)? };
        let mut blocks = Vec::new();
        while matches!(self.peek(), "(" | "{") {
            blocks.push(self.block(depth + 1)?);
        }
        Ok(Inst { op, operands: operands.into(), results: results.into(), blocks })
    }
}

fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|start| u8::from_str_radix(text.get(start..start + 2)?, 16).ok()).collect()
}
