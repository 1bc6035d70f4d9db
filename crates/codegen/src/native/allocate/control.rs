//! Allocates where many variables must be in given places at once: at loops, merges, calls and returns.

use super::liveness::Demand;
use super::moves::Place;
use super::{Allocator, EXIT, Item, Scope, State};
use crate::native::Architecture;
use crate::native::instruction::{Condition, Line};
use crate::native::program::{Fixed, If, Loop, Var};
use crate::native::register::{Argument, Class, Register, Registers};

/// Registers that are left for loading what a loop reads but cannot keep: a base and an index, or one operand.
fn spare(class: Class) -> usize {
    if class == Class::General { 2 } else { 1 }
}

impl<A: Architecture> Allocator<A> {
    pub(super) fn fixed(&mut self, fixed: &Fixed<A::Mnemonic>) {
        let live: Vec<_> = self.state.iter().filter(|&(_, var)| self.next_use(var).is_some()).collect();
        let (mut threatened, safe): (Vec<_>, Vec<_>) =
            live.into_iter().partition(|held| fixed.clobbers.contains(held.0));
        let mut kept = State::EMPTY;
        safe.into_iter().for_each(|(register, var)| kept.set(register, Some(var)));
        threatened.sort_by_key(|&(_, var)| self.next_use(var));
        for (_, var) in threatened {
            if let Some(register) = self.pick(var, Registers::ALL - fixed.clobbers - kept.occupied()) {
                kept.set(register, Some(var));
            }
        }
        let input = |&(argument, var): &(Argument, Var)| match argument {
            Argument::Register(register) => (Place::Register(register), var, self.width(var)),
            Argument::Stack(offset) => (Place::Outgoing(offset), var, self.width(var).scalar()),
        };
        self.shuffle(&kept, fixed.inputs.iter().map(input).collect::<Vec<_>>());
        self.state = kept;
        self.clobbered = self.clobbered | fixed.clobbers;
        fixed.lines.iter().for_each(|line| self.emit(line.clone()));
        if let Some((register, var)) = fixed.result {
            self.define(var, register);
        }
    }

    pub(super) fn leave(&mut self, condition: Option<Condition>, result: Option<Var>) {
        let Some(var) = result else { return self.emit(Line::Jump(condition, EXIT)) };
        let (otherwise, width) = (self.label(), self.width(var));
        condition.into_iter().for_each(|condition| self.emit(Line::Jump(Some(!condition), otherwise)));
        self.flags_are_live = false;
        self.shuffle(&State::EMPTY, [(Place::Register(A::result(width)), var, width)]);
        self.emit(Line::Jump(None, EXIT));
        self.emit(Line::Label(otherwise));
    }

    /// Where each of `targets` will be: in the register of its source if that is to be had, and else in any that
    /// `taken` leaves, or in its slot.
    fn places(
        &self,
        targets: &[Var],
        sources: &[Var],
        mut taken: Registers,
        favoured: Registers,
    ) -> Vec<Place> {
        let mut claim = |choose: &dyn Fn(Registers) -> Option<Register>| {
            choose(Registers::ALL - taken).inspect(|&register| taken.insert(register))
        };
        let stay = |&source: &Var| {
            claim(&|free| {
                self.state.register(source).filter(|&register| (free & favoured).contains(register))
            })
        };
        let staying: Vec<_> = sources.iter().map(stay).collect();
        let settle = |(&var, staying): (&Var, Option<Register>)| {
            let register = staying.or_else(|| {
                claim(&|free| self.pick(var, (free & self.candidates(var)).preferring(favoured)))
            });
            register.map_or(Place::Home(var), Place::Register)
        };
        targets.iter().zip(staying).map(settle).collect()
    }

    /// Goes to the state `kept`, with copies of `sources` at the places of `targets`.
    fn pass(&mut self, kept: &State, places: &[Place], targets: &[Var], sources: &[Var]) {
        let moves = places.iter().zip(targets).zip(sources);
        let moves: Vec<_> =
            moves.map(|((&place, &target), &source)| (place, source, self.width(target))).collect();
        self.shuffle(kept, moves);
        self.state = *kept;
    }

    fn arrive(&mut self, places: &[Place], vars: &[Var]) {
        for (&place, &var) in places.iter().zip(vars) {
            match place {
                Place::Register(register) => self.define(var, register),
                Place::Home(owner) if owner != var => drop(self.owners.insert(var, owner)),
                _ => {}
            }
        }
    }

    pub(super) fn branch(&mut self, branch: &If<A::Mnemonic>) {
        let (start, entry, outer) = (self.position, self.state, std::mem::take(&mut self.items));
        let span = self.liveness.spans[&start];
        let arms = [0, 1].map(|number| {
            (self.state, self.flags_are_live) = (entry, false);
            self.scopes.push(Scope { start, end: span.ends[number], after: span.after, head: None });
            self.contents(&branch.arms[number]);
            self.scopes.pop();
            (self.state, std::mem::take(&mut self.items))
        });

        // The longer arm has its way, and the other conforms.
        self.position = span.after;
        let leader = usize::from(branch.arms[1].nodes.len() > branch.arms[0].nodes.len());
        let mut kept = State::EMPTY;
        self.state = arms[leader].0;
        for (register, var) in self.state.iter() {
            kept.set(register, arms[1 - leader].0.register(var).and(self.next_use(var)).map(|_| var));
        }
        let places =
            self.places(&branch.results, &branch.arms[leader].yields, kept.occupied(), Registers::ALL);
        let mut numbers = 0..;
        let [yes, no] = arms.map(|(state, items)| {
            let number = numbers.next().expect("there is no end to them");
            (self.state, self.items, self.position) = (state, items, span.ends[number]);
            self.pass(&kept, &places, &branch.results, &branch.arms[number].yields);
            std::mem::take(&mut self.items)
        });

        (self.items, self.position) = (outer, span.after);
        if yes.is_empty() {
            self.lay_out(!branch.condition, no, yes)
        } else {
            self.lay_out(branch.condition, yes, no)
        }
        self.arrive(&places, &branch.results);
    }

    fn lay_out(&mut self, condition: Condition, yes: Vec<Item<A::Mnemonic>>, no: Vec<Item<A::Mnemonic>>) {
        let (otherwise, end) = (self.label(), self.label());
        self.emit(Line::Jump(Some(!condition), otherwise));
        self.items.extend(yes);
        if !no.is_empty() {
            self.emit(Line::Jump(None, end));
        }
        self.emit(Line::Label(otherwise));
        self.items.extend(no);
        self.emit(Line::Label(end));
    }

    pub(super) fn repeat(&mut self, repeat: &Loop<A::Mnemonic>) {
        let start = self.position;
        let (span, demand) =
            (self.liveness.spans[&start], self.liveness.demands.remove(&start).expect("it is a loop"));
        let favoured = if demand.has_call { A::PRESERVED } else { Registers::ALL };
        let keepers: Vec<_> = Class::ALL.into_iter().flat_map(|class| self.keepers(&demand, class)).collect();
        let sources = [&keepers[..], &repeat.inputs].concat();
        let mut places = self.places(
            &[&keepers[..], &repeat.parameters].concat(),
            &sources,
            Registers::default(),
            favoured,
        );
        let state = |places: &[Place], vars: &[Var]| {
            let mut state = State::EMPTY;
            let held = places.iter().zip(vars).filter_map(|(place, &var)| Some((place.register()?, var)));
            held.for_each(|(register, var)| state.set(register, Some(var)));
            state
        };
        let kept = state(&places, &keepers);
        places.drain(..keepers.len());
        self.pass(&kept, &places, &repeat.parameters, &repeat.inputs);

        let head = self.label();
        if !demand.has_loop && !demand.has_call {
            self.emit(Line::Align);
        }
        self.emit(Line::Label(head));
        let carried = state(&places, &repeat.parameters);
        self.scopes.push(Scope { start, end: span.ends[0], after: span.after, head: Some((kept, carried)) });
        self.arrive(&places, &repeat.parameters);
        self.contents(&repeat.body);
        self.pass(&kept, &places, &repeat.parameters, &repeat.body.yields);
        self.emit(Line::Jump(Some(repeat.condition), head));
        self.scopes.pop();

        self.position = span.after;
        self.release_dead();
        self.arrive(&places, &repeat.results);
    }

    /// What a loop keeps in the registers that its own variables leave: what it reads, and then what is there already.
    fn keepers(&self, demand: &Demand, class: Class) -> Vec<Var> {
        let room = self.isa.registers(class).len().saturating_sub(demand.pressure[class as usize]);
        let is_of_class = |var: &Var| self.width(*var).class() == class;
        let mut keepers: Vec<Var> = demand.invariants.iter().copied().filter(is_of_class).collect();
        if keepers.len() > room {
            keepers.truncate(room.saturating_sub(spare(class)));
            return keepers;
        }
        let held =
            self.state.iter().map(|(_, var)| var).filter(|var| is_of_class(var) && !keepers.contains(var));
        let mut bystanders: Vec<_> = held.filter_map(|var| Some((self.next_use(var)?, var))).collect();
        bystanders.sort_unstable();
        keepers.extend(bystanders.into_iter().map(|(_, var)| var));
        keepers.truncate(room);
        keepers
    }
}
