//! What an instance keeps between runs.
//!
//! Each state lives in a cell that runs only read. A run makes the next value in another cell, and its last step
//! exchanges the two, so one that fails or is dropped changes nothing. A state that is only appended to is stored
//! with that axis outermost: a run writes past its end, and the last step commits the new length.

use rustc_hash::FxHashSet;
use tensmith_ir::{Check, Condition, Dim, Expr, Formula, Graph, Location, Op, Tensor, Type};
use tensmith_kernel::abi;

use crate::plan::{BufferId, Storage};
use crate::planner::Planner;
use crate::runtime::{IDLE, Input, Slot, grow};
use crate::view::{Base, View};

#[derive(Clone)]
pub struct Kept {
    pub name: String,
    /// Over the graph's symbols.
    pub ty: Type,
    /// The committed shape. Each open length is a symbol of its own, whose slot holds it between runs.
    pub shape: Vec<Dim>,
    pub initial: Tensor,
    /// See [`Graph::fitted_axes`].
    pub fitted: Vec<bool>,
    pub cell: BufferId,
    /// The axis along which it is appended to.
    growing: Option<usize>,
    /// The one value that has been written past its end.
    appended: Option<View>,
}

/// The segments that work on the state alone.
pub struct Maintenance {
    pub save: usize,
    /// The array of tensors that `save` fills.
    pub saved: Slot,
    pub restore: usize,
    pub restored: Vec<Input>,
}

impl Kept {
    /// A cell's content as a tensor of this shape.
    fn view(&self, cell: BufferId, shape: &[Dim]) -> View {
        let (axis, mut stored) = (self.growing.unwrap_or(0), shape.to_vec());
        if let Some(leading) = stored.get_mut(..=axis) {
            leading.rotate_right(1);
        }
        let order: Vec<usize> = (1..=axis).chain([0]).chain(axis + 1..).take(shape.len()).collect();
        View::dense(Base::Buffer(cell), self.ty.dtype, stored).transposed(&order)
    }
}

impl Planner {
    /// Gives the graph's states their cells, and returns what a run reads.
    pub fn declare_states(&mut self, graph: &Graph) -> Vec<View> {
        let bound = graph.caller_symbols();
        for state in graph.states() {
            let (name, before, after) = graph.state(state);
            let ty = graph.ty(before).clone();
            let growing = graph.producer(after).and_then(|node| match node.op {
                Op::Concat { axis } if node.inputs[0] == before => Some(axis),
                _ => None,
            });
            let kept = Kept {
                name: name.into(),
                shape: self.open_shape(&ty.shape),
                initial: state.initial.clone(),
                fitted: graph.fitted_axes(state, &bound),
                cell: self.new_cell(Storage::Input, &ty),
                ty,
                growing,
                appended: None,
            };
            self.states.push(kept);
        }
        self.initialize();
        self.states.iter().map(|kept| kept.view(kept.cell, &kept.ty.shape)).collect()
    }

    fn new_cell(&mut self, storage: Storage, ty: &Type) -> BufferId {
        self.buffer_in(storage, ty.dtype, &ty.shape).buffer().expect("it was just made")
    }

    /// The shape with a new symbol for each open length.
    fn open_shape(&mut self, shape: &[Dim]) -> Vec<Dim> {
        let open = |dim: &Dim| {
            if dim.constant().is_some() { dim.clone() } else { self.auxiliary_symbol(&dim.to_string()) }
        };
        shape.iter().map(open).collect()
    }

    /// Gives the states their initial values, unless they have others.
    fn initialize(&mut self) {
        let states: Vec<Kept> = self.states.iter().filter(|kept| !kept.initial.is_empty()).cloned().collect();
        if states.is_empty() {
            return;
        }
        let [fresh, ready] = [(); 2].map(|()| self.new_label());
        self.serial_step("branch", |step| {
            let has_state = step.instance().get(Slot::HAS_STATE).ne(0);
            step.instance().set(Slot::NEXT, has_state.select(step.label(ready), step.label(fresh)));
        });
        self.place_label(fresh);
        for kept in states {
            self.location = Location::new(&kept.name);
            let view = kept.view(kept.cell, &kept.shape);
            self.extend(kept.cell, &view.bytes(), &Dim::ZERO);
            match kept.initial.uniform() {
                Some(value) => {
                    self.map_into("fill", &Formula { lines: vec![Expr::Constant(value)] }, &[], &view)
                }
                None => self.copy_into(&View::constant(kept.initial).broadcast(&kept.shape), &view),
            }
        }
        self.location = Location::default();
        self.place_label(ready);
    }

    /// Gives a cell room for `bytes`, and keeps the first `kept` of what it holds.
    pub fn extend(&mut self, cell: BufferId, bytes: &Dim, kept: &Dim) {
        let slot = self.plan[cell].slot;
        self.serial_step("extend", |step| {
            let arguments = [step.instance().0, step.slot(slot), step.size(kept), step.integer(bytes)];
            let status = step.f.call(grow(step.f.module()), &arguments);
            step.f.return_if(status.ne(abi::DONE), Some(status));
        });
    }

    /// A concatenation that leaves its first part where it is, if that is a state with room behind it.
    pub fn append_to_state(&mut self, parts: &[View], axis: usize, shape: &[Dim]) -> Option<View> {
        let is_first = |kept: &Kept| {
            kept.growing == Some(axis)
                && kept.appended.is_none()
                && kept.view(kept.cell, &kept.ty.shape) == parts[0]
        };
        let position = self.states.iter().position(is_first)?;
        let cell = self.states[position].cell;
        let whole = self.states[position].view(cell, shape);
        self.states[position].appended = Some(whole.clone());
        self.extend(cell, &whole.bytes(), &parts[0].bytes());
        self.copy_parts(&parts[1..], &whole, axis, parts[0].shape[axis].clone());
        Some(whole)
    }

    /// For each state, the cell that holds its next value, unless that is in its own.
    pub fn stage(&mut self, values: &[View]) -> Vec<Option<BufferId>> {
        let mut taken = FxHashSet::default();
        let states = self.states.clone();
        let stage = |(kept, value): (&Kept, &View)| {
            self.location = Location::new(&kept.name);
            for (fixed, length) in
                kept.shape.iter().zip(&value.shape).filter(|(it, _)| it.constant().is_some())
            {
                let (condition, text) = (
                    Condition::Equal(length.clone(), fixed.clone()),
                    "this state's next value has a length of {} in place of {}",
                );
                if condition.decide() != Some(true) {
                    self.guard(Check::new(condition, text, [length, fixed]));
                }
            }
            if kept.appended.as_ref() == Some(value) || *value == kept.view(kept.cell, &kept.ty.shape) {
                return None;
            }
            let is_own = |&id: &BufferId| self.plan[id].storage != Storage::Input && taken.insert(id);
            let is_laid_out = kept.growing.is_none() && self.is_whole_buffer(value);
            let cell = value.buffer().filter(|_| is_laid_out).filter(is_own).unwrap_or_else(|| {
                let cell = self.new_cell(Storage::Cell, &Type::new(value.dtype, value.shape.clone()));
                self.copy_into(value, &kept.view(cell, &value.shape));
                cell
            });
            if self.plan[cell].storage == Storage::Arena {
                self.plan[cell].storage = Storage::Cell;
            }
            Some(cell)
        };
        let cells = states.iter().zip(values).map(stage).collect();
        self.location = Location::default();
        cells
    }

    /// Ends the run, and in the same work item makes the staged values the state.
    pub fn commit(&mut self, values: &[View], staged: &[Option<BufferId>]) {
        let (mut exchanges, mut lengths) = (Vec::new(), Vec::new());
        for ((kept, value), cell) in self.states.iter().zip(values).zip(staged) {
            exchanges.extend(cell.map(|cell| [kept.cell, cell].map(|id| self.plan[id].slot)));
            let open = kept
                .shape
                .iter()
                .zip(&value.shape)
                .filter_map(|(it, length)| Some((it.as_symbol()?, length)));
            lengths.extend(open.map(|(symbol, length)| (self.plan.symbols[symbol], length.clone())));
        }
        self.serial_step("commit", |step| {
            let instance = step.instance();
            for [a, b] in exchanges {
                for field in 0..2 {
                    let before = instance.get(a.plus(field));
                    instance.set(a.plus(field), instance.get(b.plus(field)));
                    instance.set(b.plus(field), before);
                }
            }
            lengths.iter().for_each(|(slot, length)| instance.set(*slot, step.integer(length)));
            instance.set(Slot::HAS_STATE, 1);
            instance.set(Slot::NEXT, IDLE);
        });
    }

    /// Adds the segments that copy the state out, and in.
    pub fn maintenance(&mut self) -> Maintenance {
        let states = self.states.clone();
        let save = self.plan.segments.len();
        self.begin_segment();
        self.initialize();
        let saved =
            self.publish(&states.iter().map(|kept| kept.view(kept.cell, &kept.shape)).collect::<Vec<_>>());
        self.end_run();

        let restore = self.plan.segments.len();
        self.begin_segment();
        let (mut restored, mut values) = (Vec::new(), Vec::new());
        for Kept { name, ty, .. } in states {
            let ty = Type::new(ty.dtype, self.open_shape(&ty.shape));
            let (input, view) = self.input(&name, &ty);
            restored.push(input);
            values.push(view);
        }
        let staged = self.stage(&values);
        self.commit(&values, &staged);
        Maintenance { save, saved, restore, restored }
    }

    /// A tensor that the caller gives.
    pub fn input(&mut self, name: &str, ty: &Type) -> (Input, View) {
        let cell = self.new_cell(Storage::Input, ty);
        let input = Input { name: name.into(), ty: ty.clone(), slot: self.plan[cell].slot };
        (input, View::dense(Base::Buffer(cell), ty.dtype, ty.shape.clone()))
    }
}
