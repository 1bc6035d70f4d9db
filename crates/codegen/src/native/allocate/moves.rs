//! Moves between registers, homes and outgoing arguments. None changes flags that are yet to be used.

use tensmith_kernel::Type;

use super::{Allocator, State};
use crate::native::Architecture;
use crate::native::instruction::Address;
use crate::native::program::{Home, Var, Variable};
use crate::native::register::{Class, Register, Registers, Width};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Register(Register),
    /// Of a variable that owns it.
    Home(Var),
    /// So many bytes above the stack pointer.
    Outgoing(i32),
}

impl Place {
    pub fn register(self) -> Option<Register> {
        if let Self::Register(register) = self { Some(register) } else { None }
    }
}

#[derive(Clone, Copy)]
struct Move {
    to: Place,
    from: Place,
    width: Width,
}

impl<A: Architecture> Allocator<A> {
    pub(super) fn load(&mut self, register: Register, var: Var) {
        let Variable { width, home, .. } = self.variables[var.index()];
        let home = if home == Home::Slot { Home::Memory(self.slot(var)) } else { home };
        A::fetch(register, width, home, self.flags_are_live).into_iter().for_each(|line| self.emit(line));
    }

    /// One of the places is a register.
    pub(super) fn transfer(&mut self, to: Place, from: Place, width: Width) {
        let (address, register) = match (to, from) {
            _ if to == from => return,
            (Place::Register(to), Place::Home(var)) => return self.load(to, var),
            (Place::Register(to), Place::Register(from)) => return self.emit(A::copy(to, from, width)),
            (Place::Home(var), Place::Register(register)) => (self.slot(var), register),
            (Place::Outgoing(offset), Place::Register(register)) => {
                self.outgoing = self.outgoing.max(offset as usize + 8);
                (Address::at(A::STACK_POINTER, offset), register)
            }
            _ => unreachable!("memory is not moved to memory"),
        };
        self.emit(A::store(address, register, width));
    }

    /// A slot for the present position alone.
    fn spare_slot(&mut self, width: Width) -> Place {
        self.variables.push(Variable { width, home: Home::Slot, allowed: Registers::ALL });
        self.liveness.definitions.push(self.position);
        Place::Home(Var(self.variables.len() as u32 - 1))
    }

    /// Puts the variables of `kept` in their registers, and copies variables to `targets` at these widths, all as if
    /// at once. Other registers are lost.
    pub(super) fn shuffle(&mut self, kept: &State, targets: impl IntoIterator<Item = (Place, Var, Width)>) {
        let kept = kept.iter().map(|(register, var)| (Place::Register(register), var, self.width(var)));
        let place = |var| self.state.register(var).map_or(Place::Home(self.owner(var)), Place::Register);
        let mut pending: Vec<_> =
            kept.chain(targets).map(|(to, var, width)| Move { to, from: place(var), width }).collect();
        let results: Registers = pending.iter().filter_map(|pending| pending.to.register()).collect();
        pending.retain(|pending| pending.to != pending.from);

        while !pending.is_empty() {
            let busy = results | pending.iter().filter_map(|pending| pending.from.register()).collect();
            let is_ready = |next: &Move| pending.iter().all(|other| other.from != next.to);
            if let Some(ready) = pending.iter().position(is_ready) {
                self.perform(pending.remove(ready), busy);
                continue;
            }
            // Only cycles are left. One is opened by setting aside what a move is about to replace.
            let Move { to: blocked, width, .. } = pending[0];
            let readers = pending.iter().filter(|pending| pending.from == blocked);
            let width = readers.map(|reader| reader.width).max_by_key(|width| width.bytes()).unwrap_or(width);
            let aside = self.idle(width, busy).map_or_else(|| self.spare_slot(width), Place::Register);
            self.perform(Move { to: aside, from: blocked, width }, busy);
            pending
                .iter_mut()
                .filter(|pending| pending.from == blocked)
                .for_each(|pending| pending.from = aside);
        }
    }

    fn idle(&self, width: Width, busy: Registers) -> Option<Register> {
        (self.isa.registers(width.class()) - busy).preferring(A::VOLATILE).first()
    }

    fn perform(&mut self, Move { to, from, width }: Move, busy: Registers) {
        if to.register().or(from.register()).is_some() {
            return self.transfer(to, from, width);
        }
        let idle = self.idle(width, busy);
        let through =
            Place::Register(idle.or(self.idle(width, Registers::default())).expect("a class has registers"));
        let whole = if width.class() == Class::Vector { self.isa.width(Type::VecF32) } else { width };
        let borrowed = idle.is_none().then(|| self.spare_slot(whole));
        borrowed.into_iter().for_each(|slot| self.transfer(slot, through, whole));
        self.transfer(through, from, width);
        self.transfer(to, through, width);
        borrowed.into_iter().for_each(|slot| self.transfer(through, slot, whole));
    }
}
