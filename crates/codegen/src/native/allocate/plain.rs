//! Allocates for one instruction: orders its operands, takes one from memory if that helps, and loads the rest.

use super::Allocator;
use super::moves::Place;
use crate::native::Architecture;
use crate::native::instruction::{Address, Base, Extent, Line, Operand};
use crate::native::program::{Home, Plain, Role, Var};
use crate::native::register::{Register, Registers};

/// A variant of an instruction, and the same with a variable read from its home.
struct Plan<M> {
    plain: Plain<M>,
    folded: Option<(Var, Plain<M>)>,
}

impl<A: Architecture> Allocator<A> {
    pub(super) fn plain(&mut self, plain: &Plain<A::Mnemonic>) {
        let is_possible = |variant: &Plain<A::Mnemonic>| {
            !variant.instruction.has_memory() || variant.is_encodable(self.isa)
        };
        let plans =
            plain.variants::<A>().filter(is_possible).map(|plain| Plan { folded: self.fold(&plain), plain });
        let plan = plans.min_by_key(|plan| self.cost(plan)).expect("a load is folded only where it can be");
        let chosen = match plan.folded {
            Some((var, folded)) if !self.is_worth_loading(var) => {
                if self.variables[var.index()].home == Home::Slot {
                    self.slot(var);
                }
                folded
            }
            _ => plan.plain,
        };

        // What is overwritten can be loaded straight into the result's register.
        let first = usize::from(chosen.result().is_some());
        let mut locked: Registers = chosen.sources().filter_map(|var| self.state.register(var)).collect();
        for var in chosen.instruction.registers(first) {
            if self.state.register(var).is_none() {
                let register = self.take(var, locked);
                self.load(register, var);
                self.state.set(register, Some(var));
                locked.insert(register);
            }
        }

        let before = self.state;
        for var in chosen.sources() {
            if let (Some(register), None) = (before.register(var), self.next_use(var)) {
                self.state.set(register, None);
            }
        }
        let held = |var| before.register(var);
        let Some(result) = chosen.result() else {
            return self
                .emit(Line::Instruction(chosen.instruction.map(|var| held(var).expect("it was loaded"))));
        };
        let overwritten = chosen.sources().next().filter(|_| chosen.role != Role::Define);
        let register = match overwritten.map(held) {
            None => self.take(result, Registers::default()),
            Some(Some(register)) if !self.state.occupied().contains(register) => register,
            Some(_) => self.take(result, chosen.instruction.registers(1).filter_map(held).collect()),
        };
        let mut instruction = chosen.instruction.map(|var| held(var).unwrap_or(register));
        if let Some(var) = overwritten {
            let from = held(var).map_or(Place::Home(self.owner(var)), Place::Register);
            match from {
                Place::Register(first)
                    if first != register
                        && let Some(direct) = A::without_overwriting(&instruction) =>
                {
                    instruction = direct
                }
                _ => self.transfer(Place::Register(register), from, self.width(result)),
            }
        }
        if let Operand::Register(destination, _) = &mut instruction.operands[0] {
            *destination = register;
        }
        self.emit(Line::Instruction(instruction));
        self.define(result, register);
    }

    fn fold(&self, plain: &Plain<A::Mnemonic>) -> Option<(Var, Plain<A::Mnemonic>)> {
        if plain.instruction.has_memory() {
            return None;
        }
        (usize::from(plain.result().is_some())..plain.instruction.operands.len()).rev().find_map(|position| {
            let Operand::Register(var, width) = plain.instruction.operands[position] else { return None };
            if self.state.register(var).is_some()
                || plain.sources().filter(|&source| source == var).count() > 1
            {
                return None;
            }
            let fixed =
                |address: Address<Register>| address.map(|_| unreachable!("no home depends on a register"));
            let operand = match self.variables[var.index()].home {
                Home::Slot => Address::new(Base::Slot(self.owner(var).index()), 0).holding(width),
                Home::Memory(address) => fixed(address).holding(width),
                Home::Broadcast(address) if width.bytes() != 8 => {
                    Operand::Memory(fixed(address), Extent::repeated(width))
                }
                _ => return None,
            };
            let mut folded = plain.clone();
            folded.instruction.operands[position] = operand;
            folded.is_encodable(self.isa).then_some((var, folded))
        })
    }

    /// Twice the loads and moves that it needs, and one more if the result will have to move later.
    fn cost(&self, plan: &Plan<A::Mnemonic>) -> usize {
        let plain = plan.folded.as_ref().map_or(&plan.plain, |folded| &folded.1);
        let loads = plain.sources().filter(|&var| self.state.register(var).is_none()).count();
        let (Role::Overwrite(result), Some(first)) = (plain.role, plain.sources().next()) else {
            return 2 * loads;
        };
        2 * loads
            + match self.state.register(first) {
                None => 0,
                Some(_) if self.next_use(first).is_some() => 2,
                Some(register) => {
                    usize::from(self.destination(result).is_some_and(|wanted| wanted != register))
                }
            }
    }

    /// Whether a register is idle, and the variable is used again in this block.
    fn is_worth_loading(&self, var: Var) -> bool {
        let end = self.scopes.last().expect("the function's scope stays open").end;
        (self.candidates(var) - self.state.occupied()).len() > 2
            && self.next_use(var).is_some_and(|next| next <= end)
    }
}
