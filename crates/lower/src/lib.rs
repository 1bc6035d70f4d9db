//! From a graph to a plan and its kernels. Internal to tensmith: nothing here is a stable API.

mod arena;
mod control;
mod host;
mod kernels;
mod legalize;
mod packing;
mod parts;
mod plan;
mod planner;
mod runtime;
mod schedule;
pub mod shared;
mod state;
mod step;
mod view;
mod weights;

use tensmith_ir::{Dim, Graph, Location, Result};
use tensmith_kernel::Module;
use tensmith_target::Machine;

pub use runtime::Footprint;
pub use weights::Weights;

use crate::planner::Planner;
use crate::schedule::Scheduler;

/// How activations are given memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// They share an arena.
    #[default]
    Shared,
    /// Each has an allocation of its exact size, so that tests can catch any access outside it.
    Separate,
}

/// The arithmetic of products with constant weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    #[default]
    F32,
    /// Both sides are rounded to bfloat16 where their depth is a multiple of 32. Sums stay in `f32`.
    Bf16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub placement: Placement,
    pub precision: Precision,
}

impl From<Placement> for Options {
    fn from(placement: Placement) -> Self {
        Self { placement, ..Self::default() }
    }
}

/// A compiled model.
pub struct Program {
    /// It exports the functions of [`tensmith_kernel::abi`].
    pub module: Module,
    /// The same for every machine.
    pub weights: Weights,
    /// In the numbering of the `position` export.
    pub steps: Vec<StepInfo>,
    /// Bytes of weights that are computed at load.
    pub derived_bytes: u64,
    /// Bytes that an instance needs for activations and outputs, if no shape is open.
    pub instance_bytes: Option<u64>,
    pub footprint: Footprint,
}

/// What a profile says about a step.
pub struct StepInfo {
    pub kernel: String,
    pub location: Location,
    /// As the model defines them, however few the kernel does.
    pub multiply_adds: Dim,
}

/// Compiles a graph, which must have no `ConvTranspose`.
pub fn lower(graph: &Graph, machine: &Machine, options: impl Into<Options>) -> Result<Program> {
    lower_onto(Weights::default(), graph, machine, options)
}

/// The same, with a weights file that begins with another device's. What both read is stored once.
pub fn lower_onto(
    weights: Weights,
    graph: &Graph,
    machine: &Machine,
    options: impl Into<Options>,
) -> Result<Program> {
    let Options { placement, precision } = options.into();
    let legalized = legalize::legalize(graph)?;
    let graph = legalized.as_ref().unwrap_or(graph);
    let mut scheduler = Scheduler::new(graph, Planner::new(*machine, precision));
    scheduler.planner.weights = weights;
    for symbol in graph.inputs().flat_map(|(_, value)| graph.shape(value)).filter_map(Dim::as_symbol) {
        scheduler.planner.plan.symbol_slot(symbol);
    }
    let mut inputs = Vec::new();
    for (name, value) in graph.caller_inputs() {
        let (input, view) = scheduler.planner.input(name, graph.ty(value));
        inputs.push(input);
        scheduler.set(value, view);
    }
    let (before, after): (Vec<_>, Vec<_>) =
        graph.states().iter().map(|it| graph.state(it)).map(|(_, a, b)| (a, b)).unzip();
    for (value, view) in before.into_iter().zip(scheduler.planner.declare_states(graph)) {
        scheduler.set(value, view);
    }
    scheduler.region(graph.main())?;

    let results = scheduler.views(&graph.caller_outputs().map(|(_, value)| value).collect::<Vec<_>>());
    let (next, mut planner) = (scheduler.views(&after), scheduler.planner);
    let staged = planner.stage(&next);
    let outputs = planner.publish(&results);
    planner.commit(&next, &staged);
    let maintenance = planner.maintenance();
    planner.in_preparation(Planner::end_run);
    runtime::assemble(planner, &inputs, outputs, &maintenance, placement)
}
