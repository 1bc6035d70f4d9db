//! Appends buffers and steps to a plan. The kernel generators extend [`Planner`] with a method for each op.

use rustc_hash::FxHashMap;
use tensmith_ir::{Check, DType, Dim, Location, Symbol};
use tensmith_kernel::{ModuleBuilder, Type, abi};
use tensmith_target::Machine;

use crate::Precision;
use crate::host::Resumption;
use crate::plan::{Argument, Buffer, BufferId, Kernel, Label, Plan, Segment, Step, Storage};
use crate::state::Kept;
use crate::step::StepBuilder;
use crate::view::{Address, Base, View};
use crate::weights::Weights;

pub struct Planner {
    pub module: ModuleBuilder,
    pub plan: Plan,
    pub states: Vec<Kept>,
    pub resumptions: Vec<Resumption>,
    /// How many symbols have been made here.
    auxiliary_symbols: u32,
    pub weights: Weights,
    pub precision: Precision,
    /// Of the buffers and steps that follow.
    pub location: Location,
    /// What has been derived from each part of the weights file.
    derived: FxHashMap<Address, Address>,
    segment: usize,
}

impl Planner {
    pub fn new(machine: Machine, precision: Precision) -> Self {
        let (weights, location, derived) = Default::default();
        Self {
            module: ModuleBuilder::new(machine),
            plan: Plan::new(),
            states: Vec::new(),
            resumptions: Vec::new(),
            auxiliary_symbols: 0,
            precision,
            weights,
            location,
            derived,
            segment: Plan::RUN,
        }
    }

    pub fn machine(&self) -> Machine {
        *self.module.machine()
    }

    /// Begins a segment. The last one falls through to it unless it jumps.
    pub fn begin_segment(&mut self) {
        self.segment = self.plan.segments.len();
        self.plan.segments.push(Segment::default());
    }

    pub fn new_label(&mut self) -> Label {
        self.plan.labels.push(usize::MAX);
        Label(self.plan.labels.len() - 1)
    }

    /// Begins a segment at a label.
    pub fn place_label(&mut self, label: Label) {
        self.begin_segment();
        self.plan.labels[label.0] = self.segment;
    }

    pub fn guard(&mut self, check: Check) {
        self.plan.segments[self.segment].guards.push((check, self.location.clone()));
    }

    /// A length that the graph has no symbol for, with a slot of its own.
    pub fn auxiliary_symbol(&mut self, name: &str) -> Dim {
        let symbol = Symbol::auxiliary(self.auxiliary_symbols, name);
        self.auxiliary_symbols += 1;
        self.plan.symbol_slot(&symbol);
        symbol.into()
    }

    /// A new dense tensor. It takes no memory unless a step uses it.
    pub fn buffer(&mut self, dtype: DType, shape: &[Dim]) -> View {
        self.buffer_in(Storage::Arena, dtype, shape)
    }

    /// Memory for a result: its place in a concatenation if it has one, and else a new tensor. Either way its rows
    /// are dense and evenly spaced.
    pub fn result(&mut self, place: Option<&View>, dtype: DType, shape: &[Dim]) -> View {
        place.cloned().unwrap_or_else(|| self.buffer(dtype, shape))
    }

    pub fn buffer_in(&mut self, storage: Storage, dtype: DType, shape: &[Dim]) -> View {
        let id = BufferId(self.plan.buffers.len());
        let view = View::dense(Base::Buffer(id), dtype, shape.to_vec());
        let (slot, location) = (self.plan.slots(2), self.location.clone());
        let buffer =
            Buffer { bytes: view.bytes(), storage, slot, segment: self.segment, lifetime: None, location };
        self.plan.buffers.push(buffer);
        self.plan.segments[self.segment].buffers.push(id);
        view
    }

    /// Whether the view is all of a buffer, in order.
    pub fn is_whole_buffer(&self, view: &View) -> bool {
        let whole = |id: BufferId| self.plan[id].bytes == view.bytes();
        view.buffer().is_some_and(whole) && view.is_dense() && view.address.offset.is_zero()
    }

    /// The address of weights that `fill` computes from `source` when the model is loaded. That happens once
    /// for each source.
    pub fn derive(
        &mut self,
        source: &Address,
        bytes: usize,
        fill: impl FnOnce(&mut Self, &Address),
    ) -> Address {
        if let Some(address) = self.derived.get(source) {
            return address.clone();
        }
        let address = Address { base: Base::Derived, offset: (self.plan.derived_bytes as i64).into() };
        self.plan.derived_bytes += bytes.next_multiple_of(abi::ALIGNMENT) as u64;
        self.in_preparation(|planner| fill(planner, &address));
        self.derived.insert(source.clone(), address.clone());
        address
    }

    /// Adds steps to those that run when the model is loaded.
    pub fn in_preparation(&mut self, steps: impl FnOnce(&mut Self)) {
        let segment = std::mem::replace(&mut self.segment, Plan::PREPARATION);
        steps(self);
        self.segment = segment;
    }

    /// Adds a step whose items are independent. `body` emits the code for one item.
    pub fn step(&mut self, name: &'static str, body: impl FnOnce(&StepBuilder<'_>)) {
        self.step_in_place(name, None, body);
    }

    /// Adds a step that reads each element of the operands just before it writes the result's at the same
    /// position, and never again. So the result may take the place of one of them.
    pub fn step_in_place(
        &mut self,
        name: &'static str,
        result_and_operands: Option<(&View, &[View])>,
        body: impl FnOnce(&StepBuilder<'_>),
    ) {
        let mut work = Default::default();
        let function = self.module.procedure(name, |f| work = StepBuilder::record(f, body));
        if let Some((result, operands)) =
            result_and_operands.filter(|(result, _)| self.is_whole_buffer(result))
        {
            let mentions = |id: BufferId| {
                let is_it =
                    |each: &&Argument| matches!(each, Argument::Address(at) if at.base == Base::Buffer(id));
                work.arguments.iter().filter(is_it).count()
            };
            let suits = |operand: &&View| {
                self.is_whole_buffer(operand)
                    && operand.dtype == result.dtype
                    && operand.shape == result.shape
            };
            let candidates =
                operands.iter().filter(suits).filter_map(View::buffer).filter(|&id| mentions(id) == 1);
            work.in_place = result.buffer().into_iter().cycle().zip(candidates).collect();
        }
        self.append(Step { name, kernel: Kernel::Parallel(function), work, location: self.location.clone() });
    }

    /// Adds a step whose items run in order, and may use the instance.
    pub fn serial_step(&mut self, name: &'static str, body: impl FnOnce(&StepBuilder<'_>)) {
        let mut work = Default::default();
        let function = self.module.function(name, |f| {
            work = StepBuilder::record(f, body);
            Some(f.constant(Type::I32, abi::DONE))
        });
        self.append(Step { name, kernel: Kernel::Serial(function), work, location: self.location.clone() });
    }

    fn append(&mut self, mut step: Step) {
        for argument in &mut step.work.arguments {
            let Argument::Address(address) = argument else { continue };
            match &address.base {
                Base::Constant(tensor) => {
                    let offset = &address.offset + self.weights.add(tensor, None) as i64;
                    *address = Address { base: Base::Weights, offset };
                }
                Base::Buffer(id) => self.keep_alive(*id),
                Base::Weights | Base::Derived | Base::Decoded(_) => {}
            }
        }
        self.plan.segments[self.segment].steps.push(step);
    }

    /// Notes that the next step uses a buffer.
    fn keep_alive(&mut self, id: BufferId) {
        let now = self.plan.segments[self.segment].steps.len();
        let buffer = &mut self.plan[id];
        if buffer.segment == self.segment {
            buffer.lifetime = Some((buffer.lifetime.map_or(now, |(first, _)| first), now));
        } else if buffer.storage == Storage::Arena {
            buffer.storage = Storage::Cell;
        }
    }
}
