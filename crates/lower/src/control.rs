//! The steps that steer the driver or change the instance: jumps, symbols, `if`, `while`, and the end of a run.
//!
//! A value that leaves a region lives in a cell. The region makes it in a cell of its own, and the two are
//! exchanged, so that a loop needs no copy and may grow a tensor. What a loop appends to one of its own values is
//! written in place.

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{DType, Dim, Graph, Node, NodeId, Op, Region, Result, Symbol, Value};
use tensmith_kernel::{Type, Val, abi};

use crate::kernels::element;
use crate::plan::{Label, Storage};
use crate::planner::Planner;
use crate::runtime::{IDLE, SLOT_BYTES, Slot};
use crate::schedule::Scheduler;
use crate::step::StepBuilder;
use crate::view::View;

/// Where the driver goes after a region.
#[derive(Clone, Copy)]
enum Exit<'a> {
    To(Label),
    /// To the first label if the condition holds, and else to the second.
    Either(&'a View, [Label; 2]),
}

impl Planner {
    /// Gives a symbol the value that `value` emits, after checking its range.
    pub fn define(&mut self, symbol: &Symbol, value: impl for<'e> FnOnce(&StepBuilder<'e>) -> Val<'e>) {
        let (slot, node) = (self.plan.symbol_slot(symbol), self.location.prefix());
        self.serial_step("bind", |step| step.define(symbol, slot, &node, value(step)));
    }

    pub fn bind(&mut self, scalar: &View, symbol: &Symbol) {
        self.define(symbol, |step| step.address(&scalar.address).load(Type::I64, 0));
        self.begin_segment();
    }

    pub fn end_run(&mut self) {
        self.serial_step("end", |step| step.instance().set(Slot::NEXT, IDLE));
    }

    /// Describes values in an array of tensors, whose first slot it returns. No step that follows may write.
    pub fn publish(&mut self, outputs: &[View]) -> Slot {
        let word = self.machine().index_bytes;
        let array = self.plan.slots((outputs.len() * abi::TENSOR_WORDS * word).div_ceil(SLOT_BYTES));
        let is_input = |planner: &Self, view: &View| {
            view.buffer().is_some_and(|id| planner.plan[id].storage == Storage::Input)
        };
        let outputs: Vec<View> = outputs
            .iter()
            .map(|view| if is_input(self, view) { self.copy(view) } else { self.dense(view) })
            .collect();
        // These steps come after all that write, so the outputs stay whole.
        for (number, output) in outputs.iter().enumerate() {
            let dims = self.plan.slots(output.rank());
            let code = abi::type_code(output.dtype.numpy_name()).expect("every element type has a code");
            self.serial_step("output", |step| {
                let (tensor, dims) =
                    (step.slot(array) + step.size(number * abi::TENSOR_WORDS * word), step.slot(dims));
                output
                    .shape
                    .iter()
                    .enumerate()
                    .for_each(|(axis, dim)| dims.store(8 * axis, step.integer(dim)));
                tensor.store(abi::TENSOR_TYPE * word, step.size(code));
                tensor.store(abi::TENSOR_RANK * word, step.size(output.rank()));
                tensor.store(abi::TENSOR_DIMS * word, dims);
                // An empty view may start anywhere.
                let bytes = step.size(output.bytes());
                tensor
                    .store(abi::TENSOR_DATA * word, bytes.eq(0).select(dims, step.address(&output.address)));
                tensor.store(abi::TENSOR_BYTES * word, bytes);
            });
        }
        array
    }

    /// Makes each value the content of its carried cell, gives `defined` symbols their lengths, and leaves the
    /// segment. Buffers made from `first_own` on are handed over, and other values are copied.
    fn hand_over(
        &mut self,
        values: &[View],
        cells: &[View],
        defined: &[Symbol],
        first_own: usize,
        exit: Exit<'_>,
    ) {
        let (mut taken, mut exchanges) = (FxHashSet::default(), Vec::new());
        for (value, cell) in values.iter().zip(cells) {
            if value.count().is_zero() || (value.address == cell.address && value.is_dense()) {
                continue;
            }
            let is_own = self.is_whole_buffer(value)
                && value.buffer().is_some_and(|id| id.0 >= first_own && taken.insert(id));
            let source = if is_own { value.clone() } else { self.copy(value) };
            let [from, to] = [&source, cell].map(|view| view.buffer().expect("both are buffers"));
            if self.plan[from].storage == Storage::Arena {
                self.plan[from].storage = Storage::Cell;
            }
            exchanges.push([self.plan[from].slot, self.plan[to].slot]);
        }
        let lengths = values.iter().zip(cells).flat_map(|(value, cell)| value.shape.iter().zip(&cell.shape));
        let lengths: Vec<(&Dim, &Symbol, Slot)> = lengths
            .filter_map(|(length, dim)| {
                Some((length, dim.as_symbol().filter(|symbol| defined.contains(symbol))?))
            })
            .map(|(length, symbol)| (length, symbol, self.plan.symbol_slot(symbol)))
            .collect();
        // The step's arguments are known before it starts. So the condition may be in a cell that is exchanged, and
        // one symbol's new value cannot leak into another's.
        let node = self.location.prefix();
        self.serial_step("jump", |step| {
            for slots in exchanges {
                let [a, b] = slots.map(|slot| step.slot(slot));
                for field in [0, SLOT_BYTES] {
                    let before = a.load(Type::I64, field);
                    a.store(field, b.load(Type::I64, field));
                    b.store(field, before);
                }
            }
            for (length, symbol, slot) in lengths {
                step.define(symbol, slot, &node, step.integer(length));
            }
            let next = match exit {
                Exit::To(label) => step.label(label),
                Exit::Either(condition, [yes, no]) => {
                    let holds = element::load(step.address(&condition.address), 0, DType::Bool);
                    holds.select(step.label(yes), step.label(no))
                }
            };
            step.instance().set(Slot::NEXT, next);
        });
    }

    /// Concatenates parts of which the first fills a carried cell, by writing the others after it. Views of the
    /// cell stay valid.
    fn extend_cell(&mut self, parts: &[View], axis: usize, shape: &[Dim]) -> View {
        let (first, cell) = (&parts[0], parts[0].buffer().expect("it is a cell"));
        let result = View::dense(first.address.base.clone(), first.dtype, shape.to_vec());
        self.extend(cell, &result.bytes(), &first.bytes());
        self.copy_parts(&parts[1..], &result, axis, first.shape[axis].clone());
        result
    }
}

/// The nodes of a loop's body that make the next of one of its values by adding elements at the end, and their axes.
fn appends(graph: &Graph, body: &Region) -> FxHashMap<NodeId, usize> {
    let find = |(&parameter, &result): (&Value, &Value)| {
        let id = graph.producer_id(result)?;
        let Node { op: Op::Concat { axis }, inputs, .. } = &graph[id] else { return None };
        let reshape = graph.producer(inputs[0]).filter(|node| matches!(node.op, Op::Reshape { .. }));
        let is_parameter = reshape.map_or(inputs[0], |node| node.inputs[0]) == parameter;
        (is_parameter && graph.shape(result)[..*axis].iter().all(Dim::is_one)).then_some((id, *axis))
    };
    body.parameters.iter().zip(&body.results[1..]).filter_map(find).collect()
}

impl<'e> StepBuilder<'e> {
    /// The address of a slot of the instance.
    pub fn slot(&self, slot: Slot) -> Val<'e> {
        self.instance().0 + self.size(slot.offset())
    }

    /// Stores a symbol's value in its slot, or fails if that is outside its range.
    fn define(&self, symbol: &Symbol, slot: Slot, node: &str, value: Val<'e>) {
        let [min, max] = [symbol.range().min, symbol.range().max].map(|end| self.integer(end));
        let text = "a value that decides a shape is {}, but must be between {} and {}";
        self.instance().fail_at(value.lt(min) | value.gt(max), abi::FAILED, node, text, &[value, min, max]);
        self.slot(slot).store(0, value);
    }
}

impl Scheduler<'_> {
    fn carried_cells(&mut self, values: &[Value]) -> Vec<View> {
        let cell = |&value: &Value| {
            let view =
                self.planner.buffer_in(Storage::Carried, self.graph.dtype(value), self.graph.shape(value));
            self.set(value, view.clone());
            view
        };
        values.iter().map(cell).collect()
    }

    pub fn branch(&mut self, node: &Node, condition: &View) -> Result<()> {
        let cells = self.carried_cells(&node.outputs);
        let [yes, no, end] = [(); 3].map(|()| self.planner.new_label());
        self.planner.hand_over(&[], &[], &[], 0, Exit::Either(condition, [yes, no]));
        for (label, region) in [yes, no].into_iter().zip(&node.regions) {
            self.planner.place_label(label);
            let first_own = self.planner.plan.buffers.len();
            let results = self.region(region)?;
            self.planner.location = node.location.clone();
            self.planner.hand_over(&results, &cells, &node.defines, first_own, Exit::To(end));
        }
        self.planner.place_label(end);
        Ok(())
    }

    /// Adds the steps of a loop's body, and returns its results.
    fn body(&mut self, body: &Region) -> Result<Vec<View>> {
        let (graph, appends) = (self.graph, appends(self.graph, body));
        for &id in &body.nodes {
            let node = &graph[id];
            if let Some(&axis) = appends.get(&id) {
                self.planner.location = node.location.clone();
                let parts = self.views(&node.inputs);
                let result = self.planner.extend_cell(&parts, axis, graph.shape(node.output()));
                self.set(node.output(), result);
            } else {
                self.region(&Region { nodes: vec![id], ..Region::default() })?;
            }
        }
        Ok(self.views(&body.results))
    }

    pub fn repeat(&mut self, node: &Node, inputs: &[View]) -> Result<()> {
        let body = &node.regions[0];
        let cells = self.carried_cells(&body.parameters);
        let [top, end] = [(); 2].map(|()| self.planner.new_label());
        self.planner.hand_over(
            &inputs[1..],
            &cells,
            &node.defines,
            usize::MAX,
            Exit::Either(&inputs[0], [top, end]),
        );

        self.planner.place_label(top);
        let first_own = self.planner.plan.buffers.len();
        let results = self.body(body)?;
        self.planner.location = node.location.clone();
        self.planner.hand_over(
            &results[1..],
            &cells,
            &node.defines,
            first_own,
            Exit::Either(&results[0], [top, end]),
        );

        // The results are the parameters under other symbols.
        for (&output, cell) in node.outputs.iter().zip(&cells) {
            let shape: &[Dim] = self.graph.shape(output);
            for (after, inside) in shape.iter().zip(&cell.shape).filter(|(after, inside)| after != inside) {
                let (after, inside) =
                    after.as_symbol().zip(inside.as_symbol()).expect("the loop defines both");
                let slot = self.planner.plan.symbol_slot(inside);
                self.planner.plan.symbols.insert(after.clone(), slot);
            }
            self.set(output, View::dense(cell.address.base.clone(), cell.dtype, shape.to_vec()));
        }
        self.planner.place_label(end);
        Ok(())
    }
}
