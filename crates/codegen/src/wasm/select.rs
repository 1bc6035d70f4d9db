//! Turns a legalised function into stack code.

use tensmith_kernel::{Access, Binary, Block, Compare, Dot, Function, Import, Inst, Native, Op, Type, Value};
use wasm_encoder::Instruction::*;
use wasm_encoder::{BlockType, Instruction};

use super::code::{Code, Item, Variable};
use super::image::Image;
use super::opcodes;
use super::stack::{Source, Stack};

/// `callees` has the index in the output of each function that this one calls, and `symbols` the imports.
pub fn select(function: &Function, callees: &[u32], symbols: &[&str], image: &mut Image) -> Code {
    let body = &function.body;
    let stack = Stack::new(image, body.parameters.iter().map(|&parameter| function.ty(parameter)));
    let constants =
        function.values.iter().map(|info| info.constant.map(|bits| Source::Constant(info.ty, bits)));
    let mut selector = Selector { function, callees, symbols, stack, sources: constants.collect(), depth: 0 };
    for (variable, parameter) in body.parameters.iter().enumerate() {
        selector.sources[parameter.index()] = Some(Source::Variable(variable));
    }
    selector.insts(body);
    selector.apply(&selector.sources(&body.results), [End]);
    selector.stack.finish()
}

struct Selector<'f> {
    function: &'f Function,
    callees: &'f [u32],
    symbols: &'f [&'f str],
    stack: Stack<'f>,
    /// Of the values that have been defined.
    sources: Vec<Option<Source>>,
    /// How many labels lie between here and the function's own.
    depth: u32,
}

impl Selector<'_> {
    fn sources(&self, values: &[Value]) -> Vec<Source> {
        values.iter().map(|value| self.sources[value.index()].expect("verified")).collect()
    }

    /// Writes instructions with their operands, and returns where that code begins.
    fn apply(&mut self, operands: &[Source], code: impl IntoIterator<Item = Instruction<'static>>) -> usize {
        let start = self.stack.operands(operands);
        self.stack.plain(code);
        start
    }

    fn compute(
        &mut self,
        ty: Type,
        operands: &[Source],
        code: impl IntoIterator<Item = Instruction<'static>>,
    ) -> Source {
        let start = self.apply(operands, code);
        self.stack.result(ty, start)
    }

    fn insts(&mut self, block: &Block) {
        for inst in &block.insts {
            let operands = self.sources(&inst.operands);
            match (&inst.op, &inst.results[..]) {
                (Op::If, _) => self.branch(inst, operands[0]),
                (Op::Switch, _) => self.switch(inst, operands[0]),
                (Op::Loop, _) => self.repeat(inst, &operands),
                (_, &[result]) => {
                    self.sources[result.index()] =
                        Some(self.value(inst, &operands, self.function.ty(result)));
                }
                _ => self.effect(inst, &operands),
            }
        }
    }

    fn value(&mut self, inst: &Inst, operands: &[Source], ty: Type) -> Source {
        let from = inst.operands.first().map_or(ty, |&first| self.function.ty(first));
        let either = |float, integer| if ty.is_float() { float } else { integer };
        let instruction = match (&inst.op, operands) {
            (&Op::Binary(op), &[a, b]) => return self.binary(op, ty, a, b),
            (&Op::Compare(op), &[a, b]) if self.stack.prefers_swapped(a, b) => {
                return self.compute(ty, &[b, a], [opcodes::compare_swapped(op, from)]);
            }
            (Op::MulAdd, &[a, b, c]) => return self.multiply_add(ty, a, b, c),
            // The second operand is the one that an engine may read as unsigned.
            (Op::Dot(Dot::Bytes), &[a, b, sum]) => {
                return self.compute(ty, &[b, a, sum], [I32x4RelaxedDotI8x16I7x16AddS]);
            }
            (Op::Dot(Dot::Halves), &[a, b]) => {
                return self.compute(ty, &self.commute(a, b), [I32x4DotI16x8S]);
            }
            (Op::Dot(Dot::Pairs), &[a, b]) => return self.compute(ty, &[b, a], [I16x8RelaxedDotI8x16I7x16S]),
            (Op::AddHalves, &[a, b]) => return self.compute(ty, &self.commute(a, b), [I16x8Add]),
            (&Op::WidenPair { upper, sign }, &[a]) => {
                return self.compute(ty, &[a], opcodes::widen_pair(upper, sign));
            }
            (&Op::Interleave { upper }, &[a, b]) => {
                return self.compute(ty, &[a, b], [opcodes::interleave(upper)]);
            }
            (Op::Select, &[condition, a, b]) if from == Type::Mask => return self.blend(ty, condition, a, b),
            (Op::Select, &[condition, a, b]) => return self.compute(ty, &[a, b, condition], [Select]),
            (&Op::Across(op), &[a]) => return self.across(op, a),
            (Op::Import(_), &[bytes]) => return self.grow(bytes),
            (&Op::Data(position), _) => return Source::Constant(ty, self.stack.image.data(position).into()),
            (Op::Native(Native::Symbol(name)), _) => {
                let index = self.symbols.iter().position(|symbol| **symbol == **name);
                return Source::Constant(ty, index.map_or(-1, |index| index as i64));
            }
            (Op::Native(Native::Call), &[Source::Constant(_, index), ref arguments @ ..]) => {
                return self.compute(ty, arguments, [Call(index as u32)]);
            }
            (Op::Globals, _) => return Source::Constant(ty, Image::GLOBALS.into()),
            (
                &Op::Load { access: Access::Lanes { first: 0, count }, offset },
                &[address, Source::Constant(_, 0)],
            ) => {
                let load = if count == 1 { V128Load32Zero } else { V128Load64Zero };
                return self.compute(ty, &[address], [load(opcodes::memory(offset))]);
            }
            (&Op::Load { access, offset }, _) => match (access.narrow(), opcodes::memory(offset)) {
                (Some((bytes, sign)), memarg) if ty.is_vector() => {
                    return self.compute(ty, operands, opcodes::load_narrow(bytes, sign, memarg));
                }
                (_, memarg) => Some(opcodes::load(access, ty, memarg)),
            },
            (&Op::Unary(op), _) => Some(opcodes::unary(op, ty)),
            (&Op::Compare(op), _) => Some(opcodes::compare(op, from)),
            (&Op::Convert(sign), _) => opcodes::convert(sign, from, ty),
            (Op::Bitcast, _) => opcodes::bitcast(ty),
            (Op::Splat, _) => Some(either(F32x4Splat, I32x4Splat)),
            (&Op::Extract(lane), _) => Some(either(F32x4ExtractLane(lane), I32x4ExtractLane(lane))),
            (&Op::Insert(lane), _) => Some(either(F32x4ReplaceLane(lane), I32x4ReplaceLane(lane))),
            (&Op::Native(Native::Atomic(op)), _) => Some(opcodes::atomic(op)),
            (Op::Any, _) => Some(V128AnyTrue),
            (Op::Call(callee), _) => Some(Call(self.callees[callee.0 as usize])),
            (op, _) => unreachable!("{op:?} was verified"),
        };
        match instruction {
            Some(instruction) => self.compute(ty, operands, [instruction]),
            None => operands[0],
        }
    }

    fn effect(&mut self, inst: &Inst, operands: &[Source]) {
        match (&inst.op, operands) {
            (&Op::Store { access, offset }, _) => {
                let (ty, memarg) = (self.function.ty(inst.operands[1]), opcodes::memory(offset));
                match access.narrow() {
                    Some((bytes, _)) if ty.is_vector() => {
                        self.apply(operands, opcodes::store_narrow(bytes, memarg))
                    }
                    _ => self.apply(operands, [opcodes::store(access, ty, memarg)]),
                }
            }
            (Op::Copy, _) => self.apply(operands, [MemoryCopy { src_mem: 0, dst_mem: 0 }]),
            (Op::Fill, _) => self.apply(operands, [MemoryFill(0)]),
            (Op::Call(callee), _) => self.apply(operands, [Call(self.callees[callee.0 as usize])]),
            (Op::Native(Native::Call), &[Source::Constant(_, index), ref arguments @ ..]) => {
                self.apply(arguments, [Call(index as u32)])
            }
            (&Op::Native(Native::Atomic(op)), _) => self.apply(operands, [opcodes::atomic(op)]),
            (Op::ReturnIf, &[condition, result]) => {
                self.apply(&[result, condition], [BrIf(self.depth), Drop])
            }
            (Op::ReturnIf, _) => self.apply(operands, [BrIf(self.depth)]),
            (op, _) => unreachable!("{op:?} was verified and legalised"),
        };
    }

    /// The better order for the operands of an op that takes them in either.
    fn commute(&self, a: Source, b: Source) -> [Source; 2] {
        if self.stack.prefers_swapped(a, b) { [b, a] } else { [a, b] }
    }

    fn binary(&mut self, op: Binary, ty: Type, a: Source, b: Source) -> Source {
        let [a, b] = match op {
            Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor => self.commute(a, b),
            Binary::Min | Binary::Max if !ty.is_float() => self.commute(a, b),
            _ => [a, b],
        };
        let less = || [opcodes::compare(Compare::Less, ty), Select];
        match op {
            Binary::Min if !ty.is_vector() => self.compute(ty, &[b, a, b, a], less()),
            Binary::Max if !ty.is_vector() => self.compute(ty, &[b, a, a, b], less()),
            _ => self.compute(ty, &[a, b], [opcodes::binary(op, ty)]),
        }
    }

    fn multiply_add(&mut self, ty: Type, a: Source, b: Source, c: Source) -> Source {
        let [a, b] = self.commute(a, b);
        if ty.is_vector() {
            return self.compute(ty, &[a, b, c], [F32x4RelaxedMadd]);
        }
        let product = self.binary(Binary::Mul, ty, a, b);
        self.binary(Binary::Add, ty, c, product)
    }

    fn blend(&mut self, ty: Type, mask: Source, yes: Source, no: Source) -> Source {
        match (yes, no) {
            (_, Source::Constant(_, 0)) => self.compute(ty, &self.commute(yes, mask), [V128And]),
            (Source::Constant(_, 0), _) => self.compute(ty, &[no, mask], [V128AndNot]),
            _ => self.compute(ty, &[yes, no, mask], [V128Bitselect]),
        }
    }

    fn across(&mut self, op: Binary, mut vector: Source) -> Source {
        for places in [2, 1] {
            let code = [opcodes::rotate_lanes(places), opcodes::binary(op, Type::VecF32)];
            vector = self.compute(Type::VecF32, &[vector; 3], code);
        }
        self.compute(Type::F32, &[vector], [F32x4ExtractLane(0)])
    }

    fn grow(&mut self, bytes: Source) -> Source {
        let page_bits = I32Const(Import::PAGE.ilog2() as i32);
        // The instruction gives the count of pages before, or -1.
        let pages = self.compute(Type::Index, &[bytes], [page_bits.clone(), I32ShrU, MemoryGrow(0)]);
        let pages = self.binary(Binary::Max, Type::Index, pages, Source::Constant(Type::Index, 0));
        self.compute(Type::Index, &[pages], [page_bits, I32Shl])
    }

    fn variables(&mut self, values: &[Value]) -> Vec<Variable> {
        values.iter().map(|&value| self.stack.variable(self.function.ty(value))).collect()
    }

    /// From here on, the values are in these variables.
    fn define(&mut self, values: &[Value], variables: &[Variable]) {
        for (value, &variable) in values.iter().zip(variables) {
            self.stack.item(Item::Define(variable));
            self.sources[value.index()] = Some(Source::Variable(variable));
        }
    }

    fn arm(&mut self, block: &Block, results: &[Variable]) {
        self.stack.item(Item::Arm);
        let outer = self.stack.enter();
        self.insts(block);
        self.stack.assign(results, &self.sources(&block.results));
        self.stack.leave(outer);
    }

    /// Ends the last label of a branch or a loop.
    fn join(&mut self, inst: &Inst, results: &[Variable]) {
        self.depth -= 1;
        self.stack.plain([End]);
        self.stack.item(Item::Join);
        self.define(&inst.results, results);
    }

    fn branch(&mut self, inst: &Inst, condition: Source) {
        let results = self.variables(&inst.results);
        self.apply(&[condition], [If(BlockType::Empty)]);
        self.depth += 1;
        self.stack.item(Item::Fork);
        self.arm(&inst.blocks[0], &results);
        self.stack.plain([Else]);
        self.arm(&inst.blocks[1], &results);
        self.join(inst, &results);
    }

    /// One label for each case, which follows its end, and one around them all.
    fn switch(&mut self, inst: &Inst, selector: Source) {
        let results = self.variables(&inst.results);
        let last = inst.blocks.len() as u32 - 1;
        self.stack.plain((0..last + 2).map(|_| Instruction::Block(BlockType::Empty)));
        self.depth += last + 2;
        self.stack.fetch(selector);
        self.stack.plain([BrTable((0..last).collect(), last)]);
        self.stack.item(Item::Fork);
        for (block, later) in inst.blocks.iter().zip((0..=last).rev()) {
            self.depth -= 1;
            self.stack.plain([End]);
            self.arm(block, &results);
            self.stack.plain((later > 0).then_some(Br(later)));
        }
        self.join(inst, &results);
    }

    /// The next values are assigned whether or not the loop goes on, so its parameters' variables hold its results.
    fn repeat(&mut self, inst: &Inst, initial: &[Source]) {
        let (body, variables) = (&inst.blocks[0], self.variables(&inst.results));
        self.stack.assign(&variables, initial);
        self.stack.plain([Loop(BlockType::Empty)]);
        self.depth += 1;
        self.stack.item(Item::Repeat);
        self.define(&body.parameters, &variables);
        let outer = self.stack.enter();
        self.insts(body);
        let next = self.sources(&body.results);
        next[1..].iter().filter(|&&value| value != next[0]).for_each(|&value| self.stack.mark_used(value));
        self.stack.operands(&next[..1]);
        self.stack.assign(&variables, &next[1..]);
        self.stack.plain([BrIf(0)]);
        self.stack.leave(outer);
        self.join(inst, &variables);
    }
}
