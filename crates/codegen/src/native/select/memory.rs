//! The parts of addresses, plain loads and stores, and the copies and fills that are written out.

use tensmith_kernel::{self as kernel, Binary, Function, Inst, Op, Sign, Value};

use super::{Reg, Select, Selector};
use crate::native::bulk;
use crate::native::instruction::Address;
use crate::native::program::{Role, Var};
use crate::native::register::Width;

/// The most stores that replace a copy or a fill.
const UNROLLED_STORES: usize = 16;
/// Constants up to this are added to displacements, which leaves room to add more.
pub const MOST_DISPLACEMENT: u64 = 1 << 30;

/// Whether each value has a use other than as an address.
pub(super) fn computed_values(function: &Function) -> Vec<bool> {
    fn mark(block: &kernel::Block, is_computed: &mut [bool]) {
        for inst in &block.insts {
            let addresses = usize::from(matches!(inst.op, Op::Load { .. } | Op::Store { .. } | Op::Prefetch));
            inst.operands[addresses..].iter().for_each(|operand| is_computed[operand.index()] = true);
            inst.blocks.iter().for_each(|inner| mark(inner, is_computed));
        }
        block.results.iter().for_each(|result| is_computed[result.index()] = true);
    }

    let mut is_computed = vec![false; function.values.len()];
    mark(&function.body, &mut is_computed);
    is_computed
}

/// For a `WidenPair`: where each byte comes from, in a group of 16. A signed byte goes to the top of its half, from
/// where a shift must bring it down.
pub fn widening_shuffle(upper: bool, sign: Sign) -> impl Fn(usize) -> u8 {
    /// It gives 0.
    const NOWHERE: u8 = 0x80;
    let source = move |byte: usize| (byte / 4 * 4 + 2 * usize::from(upper) + byte % 4 / 2) as u8;
    move |byte| if byte % 2 == usize::from(sign == Sign::Signed) { source(byte) } else { NOWHERE }
}

impl<S: Select> Selector<'_, S> {
    /// Those of a sum that is better left to the accesses that use it.
    pub fn address_terms(&self, value: Value) -> Option<[Value; 2]> {
        let (Op::Binary(Binary::Add), &[a, b]) = self.definition(value)? else { return None };
        (self.is_in_this_loop(value) && !self.is_computed[value.index()]).then_some([a, b])
    }

    /// What was computed outside a loop takes one register in it, and its terms would take two.
    pub fn is_in_this_loop(&self, value: Value) -> bool {
        self.definitions[value.index()].is_some_and(|(_, depth)| depth == self.loop_depth)
    }

    /// Moves the constant terms of a sum into a displacement.
    pub fn without_constants(&self, mut value: Value, displacement: &mut i32) -> Value {
        // Bounded, since each of a long chain's links may be an address.
        for _ in 0..64 {
            let Some((Op::Binary(op), &[a, b])) = self.definition(value) else { break };
            let (rest, term) = match (op, self.function.constant(a), self.function.constant(b)) {
                (Binary::Add, _, Some(term)) => (a, term),
                (Binary::Add, Some(term), _) => (b, term),
                (Binary::Sub, _, Some(term)) => (a, term.wrapping_neg()),
                _ => break,
            };
            let sum = term.saturating_add((*displacement).into());
            if sum.unsigned_abs() > MOST_DISPLACEMENT {
                break;
            }
            (value, *displacement) = (rest, sum as i32);
        }
        value
    }

    /// As an index and its scale.
    pub fn scaled(&self, value: Value) -> (Value, u8) {
        match self.definition(value) {
            Some((Op::Binary(op), &[a, b])) if self.is_in_this_loop(value) => {
                match (op, self.function.constant(b)) {
                    (Binary::Mul, Some(scale @ (2 | 4 | 8))) => (a, scale as u8),
                    (Binary::ShiftLeft, Some(count @ 1..=3)) => (a, 1 << count),
                    _ => (value, 1),
                }
            }
            _ => (value, 1),
        }
    }

    pub fn load_whole(&mut self, address: Address<Var>, width: Width) -> Reg {
        self.define(S::memory_moves(width)[0], width, &[address.holding(width)])
    }

    pub fn store_whole(&mut self, address: Address<Var>, value: Reg) {
        self.push(
            S::memory_moves(value.width)[1],
            &[address.holding(value.width), value.into()],
            Role::Effect,
        );
    }

    /// A `Copy` or a `Fill`. The shortest were expanded when the module was legalised.
    pub(super) fn bulk(&mut self, inst: &Inst) {
        if self.unroll_bulk(inst).is_none() {
            self.call(self.image.bulk + if inst.op == Op::Copy { bulk::COPY } else { bulk::FILL }, inst);
        }
    }

    fn unroll_bulk(&mut self, inst: &Inst) -> Option<()> {
        let (to, source) = (inst.operands[0], inst.operands[1]);
        let bytes = usize::try_from(self.function.constant(inst.operands[2])?).ok()?;
        let width = [self.vector(), Width::Ymm].into_iter().find(|width| width.bytes() <= bytes)?;
        let byte = if inst.op == Op::Fill { Some(self.function.constant(source)? as u8) } else { None };
        if !self.isa.has_vectors() || bytes > UNROLLED_STORES * width.bytes() {
            return None;
        }
        for position in (0..bytes).step_by(width.bytes()) {
            let offset = position.min(bytes - width.bytes()) as u32;
            let value = match byte {
                Some(byte) => S::constant(self, i32::from_le_bytes([byte; 4]).into(), width),
                None => {
                    let address = S::address(self, source, offset);
                    self.load_whole(address, width)
                }
            };
            let address = S::address(self, to, offset);
            self.store_whole(address, value);
        }
        Some(())
    }
}
