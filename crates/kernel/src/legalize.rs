//! Expands what a machine lacks, so that a back end only has to select instructions.
//!
//! It needs a valid module. Afterwards there is no `MulAdd` without fused multiply-add, no dot product of bytes but
//! the machine's own, no partial access without masked memory, no `Prefetch` in a linear memory, and no `Copy` or
//! `Fill` that a few stores can do. Where masks do not reach bytes and halves, a partial access to them is left only
//! if its count is the constant that makes half a vector.
//!
//! ```text
//! v1: f32xN = load.partial v0, 3:index   =>   v2: f32xN = load.lanes.0.2 v0, 0.0:f32xN
//!                                             v1: f32xN = load.lanes.2.1+8 v0, v2
//! ```

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tensmith_target::Machine;

use crate::tidy::tidy;
use crate::{Access, Binary, Block, Compare, Dot, Function, Inst, Module, Op, Sign, Type, Value, ValueInfo};

/// The most stores that replace a `Copy` or a `Fill`.
const INLINE_STORES: usize = 4;

pub fn legalize(module: &Module) -> Module {
    let functions = module.functions.iter().map(|function| legalize_function(function, &module.machine));
    Module {
        machine: module.machine,
        functions: functions.collect(),
        data: module.data.clone(),
        globals: module.globals,
        exports: module.exports.clone(),
    }
}

fn legalize_function(function: &Function, machine: &Machine) -> Function {
    let mut legalizer = Legalizer {
        machine,
        values: function.values.clone(),
        insts: Vec::new(),
        aliases: FxHashMap::default(),
    };
    let body = legalizer.block(&function.body);
    tidy(&function.name, body, &legalizer.values, &legalizer.aliases)
}

/// A load or a store of a vector's first lanes.
#[derive(Clone, Copy)]
struct Partial {
    access: Access,
    address: Value,
    offset: u32,
    ty: Type,
    count: Value,
    stored: Option<Value>,
}

struct Legalizer<'m> {
    machine: &'m Machine,
    values: Vec<ValueInfo>,
    /// The block that is being written.
    insts: Vec<Inst>,
    /// What replaces the results of expanded instructions.
    aliases: FxHashMap<Value, Value>,
}

impl Legalizer<'_> {
    fn block(&mut self, block: &Block) -> Block {
        let rewritten = self.nested(|this| {
            block.insts.iter().for_each(|inst| this.inst(inst));
            block.results.clone()
        });
        Block { parameters: block.parameters.clone(), ..rewritten }
    }

    fn nested(&mut self, body: impl FnOnce(&mut Self) -> Vec<Value>) -> Block {
        let outer = std::mem::take(&mut self.insts);
        let results = body(self);
        Block { parameters: Vec::new(), insts: std::mem::replace(&mut self.insts, outer), results }
    }

    fn inst(&mut self, inst: &Inst) {
        let replacement = match (&inst.op, &inst.operands[..]) {
            (Op::MulAdd, &[a, b, c]) if !self.machine.fused_multiply_add => {
                let ty = self.info(a).ty;
                let product = self.compute(Op::Binary(Binary::Mul), &[a, b], ty);
                Some(self.compute(Op::Binary(Binary::Add), &[c, product], ty))
            }
            (Op::Dot(Dot::Bytes), &[a, b, sum]) if self.machine.signed_dot => {
                Some(self.dot_as_signed(a, b, sum))
            }
            (Op::Dot(Dot::Bytes), &[a, b, sum]) if !self.machine.byte_dot => {
                Some(self.dot_bytes(Sign::Unsigned, a, b, sum))
            }
            (Op::Dot(Dot::SignedBytes), &[a, b, sum]) if !self.machine.signed_dot => {
                Some(self.dot_bytes(Sign::Signed, a, b, sum))
            }
            (&Op::Load { access, offset }, &[address, count]) if self.lacks(access, count) => {
                let ty = self.info(inst.results[0]).ty;
                self.partial(Partial { access, address, offset, ty, count, stored: None })
            }
            (&Op::Store { access, offset }, &[address, value, count]) if self.lacks(access, count) => {
                let ty = self.info(value).ty;
                self.partial(Partial { access, address, offset, ty, count, stored: Some(value) })
            }
            (Op::Prefetch, _) if self.machine.is_virtual() => None,
            (Op::Copy | Op::Fill, _) if self.inline_bulk(inst).is_some() => None,
            _ => {
                let blocks = inst.blocks.iter().map(|block| self.block(block)).collect();
                let (operands, results) = (inst.operands.clone(), inst.results.clone());
                self.insts.push(Inst { op: inst.op.clone(), operands, results, blocks });
                None
            }
        };
        self.aliases.extend(inst.results.first().copied().zip(replacement));
    }

    fn info(&self, value: Value) -> ValueInfo {
        self.values[value.index()]
    }

    fn value(&mut self, ty: Type, constant: Option<i64>) -> Value {
        self.values.push(ValueInfo { ty, constant: constant.map(|bits| ty.normalize(bits, self.machine)) });
        Value(self.values.len() as u32 - 1)
    }

    fn append(&mut self, op: Op, operands: &[Value], result: Option<Value>) {
        let results = result.into_iter().collect();
        self.insts.push(Inst { op, operands: operands.into(), results, blocks: Vec::new() });
    }

    fn compute(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        let result = self.value(ty, None);
        self.append(op, operands, Some(result));
        result
    }

    /// An unsigned byte is 64 and 64 more than the signed one with its top bit flipped.
    fn dot_as_signed(&mut self, a: Value, b: Value, sum: Value) -> Value {
        let [top, quarter] = [0x8080_8080, 0x4040_4040].map(|bits| self.value(Type::VecI32, Some(bits)));
        let flipped = self.compute(Op::Binary(Binary::Xor), &[a, top], Type::VecI32);
        let parts = [flipped, quarter, quarter].into_iter();
        parts.fold(sum, |sum, part| self.compute(Op::Dot(Dot::SignedBytes), &[part, b, sum], Type::VecI32))
    }

    /// `sign` is that of `a`'s bytes.
    fn dot_bytes(&mut self, sign: Sign, a: Value, b: Value, sum: Value) -> Value {
        [false, true].into_iter().fold(sum, |sum, upper| {
            let halves = [(a, sign), (b, Sign::Signed)]
                .map(|(bytes, sign)| self.compute(Op::WidenPair { upper, sign }, &[bytes], Type::VecI32));
            let products = self.compute(Op::Dot(Dot::Halves), &halves, Type::VecI32);
            self.compute(Op::Binary(Binary::Add), &[sum, products], Type::VecI32)
        })
    }

    /// Whether this is a partial access that the machine has no instruction for.
    fn lacks(&self, access: Access, count: Value) -> bool {
        let machine = self.machine;
        let is_half = self.info(count).constant == Some(machine.lanes as i64 / 2);
        let has_width = access.narrow().is_none() || machine.masks_narrow_memory() || is_half;
        access.is_partial() && !(machine.masked_memory && has_width)
    }

    /// Returns what a load gives.
    fn partial(&mut self, partial: Partial) -> Option<Value> {
        let lanes = self.machine.lanes as i64;
        let zero = partial.stored.is_none().then(|| self.value(partial.ty, Some(0)));
        match self.info(partial.count).constant {
            Some(count) if count >= lanes => self.whole(partial),
            Some(count) if partial.access.narrow().is_some() => {
                (0..count as u8).fold(zero, |loaded, lane| self.lanes(partial, lane, 1, loaded))
            }
            Some(count) => (0..count).step_by(2).fold(zero, |loaded, first| {
                self.lanes(partial, first as u8, (count - first).min(2) as u8, loaded)
            }),
            None => self.if_beyond(
                partial,
                lanes - 1,
                |this| this.whole(partial),
                |this| this.lanes_from(partial, 0, zero),
            ),
        }
    }

    fn whole(&mut self, partial: Partial) -> Option<Value> {
        let (access, offset) = (partial.access.for_all_lanes(), partial.offset);
        let Some(value) = partial.stored else {
            return Some(self.compute(Op::Load { access, offset }, &[partial.address], partial.ty));
        };
        self.append(Op::Store { access, offset }, &[partial.address, value], None);
        None
    }

    fn lanes(&mut self, partial: Partial, first: u8, count: u8, loaded: Option<Value>) -> Option<Value> {
        if let Some((bytes, _)) = partial.access.narrow() {
            let offset = partial.offset.saturating_add(bytes as u32 * u32::from(first));
            return self.narrow_lane(Partial { offset, ..partial }, first, loaded);
        }
        let (access, offset) =
            (Access::Lanes { first, count }, partial.offset.saturating_add(4 * first as u32));
        if let Some(value) = partial.stored {
            self.append(Op::Store { access, offset }, &[partial.address, value], None);
        }
        loaded.map(|loaded| self.compute(Op::Load { access, offset }, &[partial.address, loaded], partial.ty))
    }

    /// Moves one byte or half, which lies at the offset, through a scalar.
    fn narrow_lane(&mut self, partial: Partial, lane: u8, loaded: Option<Value>) -> Option<Value> {
        let (access, offset) = (partial.access.for_all_lanes(), partial.offset);
        if let Some(vector) = partial.stored {
            let scalar = self.compute(Op::Extract(lane), &[vector], Type::I32);
            self.append(Op::Store { access, offset }, &[partial.address, scalar], None);
        }
        loaded.map(|loaded| {
            let scalar = self.compute(Op::Load { access, offset }, &[partial.address], Type::I32);
            self.compute(Op::Insert(lane), &[loaded, scalar], partial.ty)
        })
    }

    /// Moves one lane, and then as many more as a count that is less than a whole vector asks for.
    fn lanes_from(&mut self, partial: Partial, lane: u8, loaded: Option<Value>) -> Option<Value> {
        let loaded = self.lanes(partial, lane, 1, loaded);
        if lane as usize + 2 == self.machine.lanes {
            return loaded;
        }
        self.if_beyond(
            partial,
            lane as i64 + 1,
            |this| this.lanes_from(partial, lane + 1, loaded),
            |_| loaded,
        )
    }

    /// Branches on whether more than `lanes` lanes are wanted.
    fn if_beyond(
        &mut self,
        partial: Partial,
        lanes: i64,
        yes: impl FnOnce(&mut Self) -> Option<Value>,
        no: impl FnOnce(&mut Self) -> Option<Value>,
    ) -> Option<Value> {
        let lanes = self.value(Type::Index, Some(lanes));
        let condition = self.compute(Op::Compare(Compare::Less), &[lanes, partial.count], Type::Bool);
        let blocks =
            vec![self.nested(|this| Vec::from_iter(yes(this))), self.nested(|this| Vec::from_iter(no(this)))];
        let result = partial.stored.is_none().then(|| self.value(partial.ty, None));
        let results = result.into_iter().collect();
        self.insts.push(Inst { op: Op::If, operands: smallvec![condition], results, blocks });
        result
    }

    /// Writes a `Copy` or a `Fill` as stores of one width, of which the last may overlap the one before.
    /// Writes nothing, and returns `None`, if that would take too many.
    fn inline_bulk(&mut self, inst: &Inst) -> Option<()> {
        let (to, source) = (inst.operands[0], inst.operands[1]);
        let bytes = usize::try_from(self.info(inst.operands[2]).constant?).ok()?;
        let byte = if inst.op == Op::Fill { Some(self.info(source).constant? as u8) } else { None };
        let widths = [
            (self.machine.vector_bytes(), Access::Whole, Type::VecI32),
            (8, Access::Whole, Type::I64),
            (4, Access::Whole, Type::I32),
            (2, Access::Half(Sign::Unsigned), Type::I32),
            (1, Access::Byte(Sign::Unsigned), Type::I32),
        ];
        let Some((width, access, ty)) = widths.into_iter().find(|width| width.0 <= bytes) else {
            return Some(());
        };
        if bytes > INLINE_STORES * width {
            return None;
        }
        for position in (0..bytes).step_by(width) {
            let offset = position.min(bytes - width) as u32;
            let value = match byte {
                Some(byte) => self.value(ty, Some(i64::from_le_bytes([byte; 8]))),
                None => self.compute(Op::Load { access, offset }, &[source], ty),
            };
            self.append(Op::Store { access, offset }, &[to, value], None);
        }
        Some(())
    }
}
