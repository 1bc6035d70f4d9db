//! Branches, loops, and variables, which become their results and parameters.

use smallvec::{SmallVec, smallvec};

use super::{Emitter, Operand, Val};
use crate::{Block, Inst, Op, Value};

/// A mutable variable. It lasts until the end of the block in which it was made.
#[derive(Clone, Copy)]
pub struct Var<'e> {
    emitter: &'e Emitter,
    slot: usize,
}

impl<'e> Var<'e> {
    pub fn get(self) -> Val<'e> {
        self.emitter.wrap(self.emitter.state.borrow().variables[self.slot])
    }

    pub fn set(self, value: impl Operand<'e>) {
        let value = self.get().like(value);
        self.emitter.state.borrow_mut().variables[self.slot] = value.id;
    }

    /// Adds to the variable, and returns what it was before.
    pub fn advance(self, amount: impl Operand<'e>) -> Val<'e> {
        let before = self.get();
        self.set(before + amount);
        before
    }
}

impl Emitter {
    pub fn var<'e>(&'e self, initial: Val<'e>) -> Var<'e> {
        let variables = &mut self.state.borrow_mut().variables;
        variables.push(initial.id);
        Var { emitter: self, slot: variables.len() - 1 }
    }

    /// Emits parts that do not depend on each other, through values or memory, with their instructions taking turns.
    /// A processor then finds independent work without looking far ahead. Equal loads in one turn become one.
    pub fn interleave<T>(&self, parts: impl IntoIterator<Item = T>, mut emit: impl FnMut(T)) {
        let mut emitted = |part| {
            self.state.borrow_mut().blocks.push(Block::default());
            emit(part);
            self.state.borrow_mut().blocks.pop().expect("pushed above").insts.into_iter()
        };
        let mut parts: Vec<_> = parts.into_iter().map(&mut emitted).collect();
        let mut state = self.state.borrow_mut();
        while !parts.is_empty() {
            let mut loads: Vec<Inst> = Vec::new();
            parts.retain_mut(|part| {
                let Some(inst) = part.next() else { return false };
                let is_equal = |load: &&Inst| {
                    let ty = |load: &Inst| state.values[load.results[0].index()].ty;
                    (&load.op, &load.operands) == (&inst.op, &inst.operands) && ty(load) == ty(&inst)
                };
                if let Some(load) = loads.iter().find(is_equal) {
                    state.aliases.insert(inst.results[0], load.results[0]);
                } else {
                    loads.extend(matches!(inst.op, Op::Load { .. }).then(|| inst.clone()));
                    state.append(inst);
                }
                true
            });
        }
    }

    /// Emits a block in which the variables start as `entry`. Returns it, and what they end as.
    fn block(&self, entry: &[Value], body: impl FnOnce()) -> (Block, Vec<Value>) {
        {
            let mut state = self.state.borrow_mut();
            state.variables = entry.to_vec();
            state.blocks.push(Block::default());
        }
        body();
        let mut state = self.state.borrow_mut();
        (state.blocks.pop().expect("pushed above"), state.variables[..entry.len()].to_vec())
    }

    fn branches(&self, op: Op, selector: Val<'_>, count: usize, mut arm: impl FnMut(usize)) {
        let mut variables = self.state.borrow().variables.clone();
        let mut arms: Vec<_> = (0..count).map(|number| self.block(&variables, || arm(number))).collect();
        let mut state = self.state.borrow_mut();
        let mut results = SmallVec::new();
        for (slot, variable) in variables.iter_mut().enumerate() {
            if arms.iter().any(|(_, exit)| exit[slot] != *variable) {
                arms.iter_mut().for_each(|(block, exit)| block.results.push(exit[slot]));
                let ty = state.values[variable.index()].ty;
                *variable = state.new_value(ty, None);
                results.push(*variable);
            }
        }
        state.variables = variables;
        let blocks = arms.into_iter().map(|(block, _)| block).collect();
        state.append(Inst { op, operands: smallvec![selector.id], results, blocks });
    }

    /// Calls `arm` with true and with false, to emit the two sides of a branch.
    pub fn branch(&self, condition: Val<'_>, mut arm: impl FnMut(bool)) {
        match condition.constant() {
            Some(known) => arm(known != 0),
            None => self.branches(Op::If, condition, 2, |number| arm(number == 0)),
        }
    }

    pub fn if_else(&self, condition: Val<'_>, yes: impl FnOnce(), no: impl FnOnce()) {
        let (mut yes, mut no) = (Some(yes), Some(no));
        self.branch(condition, |taken| {
            if taken {
                yes.take().into_iter().for_each(|arm| arm());
            } else {
                no.take().into_iter().for_each(|arm| arm());
            }
        });
    }

    pub fn when(&self, condition: Val<'_>, body: impl FnOnce()) {
        self.if_else(condition, body, || {});
    }

    /// Runs one of `count` cases, chosen by an `I32`. The last also takes numbers out of range.
    pub fn switch(&self, selector: Val<'_>, count: usize, case: impl FnMut(usize)) {
        self.branches(Op::Switch, selector, count, case);
    }

    /// Runs the body once, and again as long as it returns true.
    pub fn repeat<'e>(&'e self, body: impl FnOnce() -> Val<'e>) {
        let mut variables = self.state.borrow().variables.clone();
        let fresh = |like: Value| {
            let mut state = self.state.borrow_mut();
            let ty = state.values[like.index()].ty;
            state.new_value(ty, None)
        };
        let entry: Vec<Value> = variables.iter().map(|&variable| fresh(variable)).collect();
        let mut again = None;
        let (mut block, exit) = self.block(&entry, || again = Some(body().id));
        block.results.extend(again);
        let (mut operands, mut results) = (SmallVec::new(), SmallVec::new());
        for (slot, variable) in variables.iter_mut().enumerate() {
            if exit[slot] == entry[slot] {
                self.state.borrow_mut().aliases.insert(entry[slot], *variable);
            } else {
                operands.push(*variable);
                block.parameters.push(entry[slot]);
                block.results.push(exit[slot]);
                *variable = fresh(*variable);
                results.push(*variable);
            }
        }
        let mut state = self.state.borrow_mut();
        state.variables = variables;
        state.append(Inst { op: Op::Loop, operands, results, blocks: vec![block] });
    }

    /// A `while` loop. The condition is emitted twice.
    pub fn while_loop<'e>(&'e self, condition: impl Fn() -> Val<'e>, body: impl FnOnce()) {
        self.when(condition(), || {
            self.repeat(|| {
                body();
                condition()
            });
        });
    }

    /// Runs the body for each `Index` from 0 to just below `count`.
    pub fn for_each<'e>(&'e self, count: impl Operand<'e>, body: impl FnOnce(Val<'e>)) {
        self.for_range(0, count, 1, body);
    }

    /// Runs the body for the `Index` values `start`, `start + step`, … that are less than `end`. The comparison
    /// is signed, so these must be counts and not addresses.
    pub fn for_range<'e>(
        &'e self,
        start: impl Operand<'e>,
        end: impl Operand<'e>,
        step: impl Operand<'e>,
        body: impl FnOnce(Val<'e>),
    ) {
        let (start, end, step) = (self.index(start), self.index(end), self.index(step));
        self.when(start.lt(end), || {
            if (start + step).lt(end).constant() == Some(0) {
                return body(start);
            }
            let position = self.var(start);
            self.repeat(|| {
                body(position.get());
                position.advance(step);
                position.get().lt(end)
            });
        });
    }

    /// Leaves the function if the condition holds.
    pub fn return_if<'e>(&'e self, condition: Val<'e>, result: Option<Val<'e>>) {
        if condition.constant() != Some(0) {
            self.inst(Op::ReturnIf, &[condition].into_iter().chain(result).collect::<Vec<_>>(), None);
        }
    }
}
