//! Each target is a module that builds a package, and opens one to run it.

mod c;
pub mod combinations;
mod compiled;
mod external;
pub mod native;
mod node;
mod reference;
pub mod wasm;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use tensmith_import::Model;
use tensmith_ir::{DType, Graph, Op, Tensor, Value};
use tensmith_lower::Precision;
use tensmith_package::native::Cpu;
use tensmith_package::{Length, Manifest, Memory, Package, Source, Target, TensorInfo};
use tensmith_target::Machine;

use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::passes;
use crate::steps::Step;

/// How to build a package.
#[derive(Clone)]
pub struct Settings {
    pub target: Target,
    pub lowering: tensmith_lower::Options,
    pub library: tensmith_package::native::Options,
    pub wasm: tensmith_package::wasm::Options,
    /// The variant for the target `native`, in place of the host's best.
    pub cpu: Option<Cpu>,
    /// How to split a `wasm` package between WebGPU and the CPU, and then the weights that the GPU reads.
    pub devices: Option<tensmith_placement::Options>,
    pub shared_weights: tensmith_lower::Weights,
}

impl Settings {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            lowering: Default::default(),
            library: Default::default(),
            wasm: Default::default(),
            cpu: None,
            devices: None,
            shared_weights: Default::default(),
        }
    }

    pub fn with_wasm(self, wasm: tensmith_package::wasm::Options) -> Result<Self> {
        if wasm != Default::default() && self.target != Target::Wasm {
            return Err(Failure::usage("--wasm-threads and --split-weights are for the target wasm"));
        }
        Ok(Self { wasm, ..self })
    }

    pub fn with_precision(self, precision: Precision) -> Result<Self> {
        combinations::require("--precision bf16", precision != Precision::F32, self.target, |target| {
            matches!(target, Target::Native | Target::X86_64)
        })?;
        Ok(Self { lowering: tensmith_lower::Options { precision, ..self.lowering }, ..self })
    }
}

/// How to run a package.
#[derive(Clone, Copy)]
pub struct Execution {
    pub threads: usize,
    pub cpu: Option<Cpu>,
}

pub fn build(model: Model, settings: &Settings, dump: &mut Dump) -> Result<Package> {
    let source = Source { format: model.format, operators: model.operators };
    match settings.target {
        Target::Reference => build_canonical(model.graph, source, settings, dump),
        _ => build_canonical(canonicalize(model.graph, dump)?, source, settings, dump),
    }
}

/// Builds a graph that has been through the first half of the passes. The reference target needs neither half.
pub fn build_canonical(
    graph: Graph,
    source: Source,
    settings: &Settings,
    dump: &mut Dump,
) -> Result<Package> {
    let build = match settings.target {
        Target::Wasm => crate::devices::build,
        Target::Native | Target::X86_64 | Target::Aarch64 => native::build,
        Target::C => c::build,
        Target::Reference => return Ok(reference::build(&graph, source)),
    };
    build(&run_passes(passes::shape_for_kernels, graph, dump)?, source, settings, dump)
}

/// The processors that a package has code for. The reference target is for checking the default one.
pub fn machines(settings: &Settings) -> Result<Vec<Machine>> {
    match settings.target {
        Target::Wasm | Target::Reference => Ok(vec![Machine::WASM_DOT, Machine::WASM]),
        Target::Native | Target::X86_64 | Target::Aarch64 => native::machines(settings),
        Target::C => Ok(c::machines()),
    }
}

/// Opens a package in a folder.
pub fn open(folder: &Path, manifest: &Manifest, execution: Execution) -> Result<Box<dyn Session>> {
    refuse_host_ops(manifest)?;
    if external::is_needed(manifest) {
        return Ok(Box::new(external::Session::open(folder, manifest, execution)?));
    }
    Ok(match manifest.target {
        Target::Wasm => Box::new(node::Session::open(folder, manifest, execution.threads)?),
        Target::Native | Target::X86_64 | Target::Aarch64 => {
            Box::new(native::Session::open(folder, manifest, execution)?)
        }
        Target::C => return Err(Failure::refused("its model.json names no library").in_file(folder)),
        Target::Reference => Box::new(reference::Session::open(folder)?),
    })
}

/// Opens a package in memory.
pub fn load(package: &Package, execution: Execution) -> Result<Box<dyn Session>> {
    refuse_host_ops(&package.manifest)?;
    if package.manifest.target.is_native() && !external::is_needed(&package.manifest) {
        return Ok(Box::new(native::Session::load(package, execution)?));
    }
    let folder = tempfile::tempdir().map_err(Failure::io("make a folder in", &std::env::temp_dir()))?;
    package.write(folder.path())?;
    open(folder.path(), &package.manifest, execution)
}

fn refuse_host_ops(manifest: &Manifest) -> Result<()> {
    let Some(op) = manifest.host_ops.first() else { return Ok(()) };
    Err(Failure::refused(format!(
        "the model leaves {op:?} to an application, so tensmith cannot run it alone"
    ))
    .with_hint(
        "load its package in JavaScript, C or Rust, with a handler; or define the op with --op-library",
    ))
}

/// One instance of a model. It needs its package's files no longer. Tensors are in the manifest's order.
pub trait Session {
    /// What runs the model, for people.
    fn engine(&self) -> &str;

    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    fn restore(&mut self, state: Vec<Tensor>) -> Result<()>;

    /// The milliseconds of each whole call. Here and in a profile, each starts from the state that was last
    /// restored, or else from the initial one.
    fn time(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<f64>>;

    /// The steps that ran, in the plan's order.
    fn profile(&mut self, _inputs: &[Tensor], _repeat: Repeat) -> Result<Vec<StepTime>> {
        Err(Failure::refused(format!("{} has no steps to profile", self.engine()))
            .with_hint("leave out --profile, or compile for another target"))
    }
}

/// How long to go on calling a model.
#[derive(Clone, Copy)]
pub struct Repeat {
    pub duration: Duration,
    pub at_least: usize,
}

impl Repeat {
    /// The milliseconds of each call, without those of `rewind`, which comes before it.
    fn time<S>(
        self,
        session: &mut S,
        rewind: fn(&mut S) -> Result<()>,
        mut call: impl FnMut(&mut S) -> Result<()>,
    ) -> Result<Vec<f64>> {
        let (began, mut times) = (Instant::now(), Vec::new());
        while times.len() < self.at_least || began.elapsed() < self.duration {
            rewind(session)?;
            let start = Instant::now();
            call(session)?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(times)
    }
}

pub struct StepTime {
    pub step: Step,
    /// The median over the runs.
    pub milliseconds: f64,
    /// How often one run comes to the step.
    pub visits: u64,
}

pub fn canonicalize(graph: Graph, dump: &mut Dump) -> Result<Graph> {
    run_passes(passes::canonicalize, graph, dump)
}

fn run_passes(
    half: fn(Graph, passes::Observer<'_>) -> tensmith_ir::Result<Graph>,
    graph: Graph,
    dump: &mut Dump,
) -> Result<Graph> {
    let mut dumped = Ok(());
    let graph = half(graph, &mut |pass, graph, time| {
        if dumped.is_ok() {
            dumped = dump.graph(pass, time, graph);
        }
    })?;
    dumped.map(|()| graph)
}

pub fn describe<'a>(graph: &Graph, values: impl Iterator<Item = (&'a str, Value)>) -> Vec<TensorInfo> {
    let describe = |(name, value): (&str, Value)| {
        let dims = graph
            .shape(value)
            .iter()
            .take(graph.rank(value) - usize::from(graph.dtype(value) == DType::Char));
        TensorInfo {
            name: name.into(),
            element_type: graph.dtype(value).numpy_name().into(),
            dims: dims
                .map(|dim| dim.as_usize().map_or_else(|| Length::Open(dim.to_string()), Length::Fixed))
                .collect(),
        }
    };
    values.map(describe).collect()
}

pub fn describe_state(graph: &Graph) -> Vec<TensorInfo> {
    describe(graph, graph.states().iter().map(|it| graph.state(it)).map(|(name, value, _)| (name, value)))
}

fn manifest(graph: &Graph, target: Target, source: Source, memory: Memory) -> Manifest {
    let (inputs, outputs) = (describe(graph, graph.caller_inputs()), describe(graph, graph.caller_outputs()));
    let called = |op: &Op| if let Op::Send { call } = op { Some(call.op.clone()) } else { None };
    let host_ops: BTreeSet<String> = graph.nodes().filter_map(|(_, node)| called(&node.op)).collect();
    let host_ops = host_ops.into_iter().filter(|op| op != tensmith_placement::GPU_OP).collect();
    Manifest {
        source,
        inputs,
        outputs,
        host_ops,
        state: describe_state(graph),
        memory,
        ..Manifest::new(target)
    }
}
