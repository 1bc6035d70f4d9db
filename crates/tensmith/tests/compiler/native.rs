//! Runs a case as machine code, through the C API, with every input, buffer and the weights against guard pages.

use std::io::Write;
use std::sync::Once;

use tensmith_ir::{Error, Graph, Result, Tensor};
use tensmith_lower::{Placement, lower};
use tensmith_package::native::loader::{self, Instance, Model, Progress, TensorView};
use tensmith_package::native::{self, Cpu, Os, Variant};
use tensmith_package::{Content, Manifest, Package, Target, TensorInfo, WEIGHTS};

use crate::case::Case;
use crate::engines::{is_chosen, is_redundant};
use crate::guarded::{self, Flush, Guarded};
use crate::runner::check_calls;

/// Threads, the end at which buffers are guarded, and the budget of a step.
type Setup = (usize, Flush, usize);

const SETUPS: [(Placement, &[Setup]); 2] = [
    (Placement::Separate, &[(1, Flush::End, 0), (1, Flush::Start, 1), (3, Flush::End, 1)]),
    (Placement::Shared, &[(3, Flush::Start, 0)]),
];

pub fn check(case: &Case, graph: &Graph) -> std::result::Result<(), String> {
    for cpu in cpus().into_iter().filter(|cpu| is_chosen(cpu.name())) {
        let machine = cpu.machine();
        if machine.byte_dot
            && lower(graph, &machine, Placement::Shared).is_ok_and(|it| is_redundant(&it.module))
        {
            continue;
        }
        // Those of the first setup. No other may differ in a single bit.
        let mut results = Vec::new();
        for (placement, setups) in SETUPS {
            let package =
                package(graph, cpu, placement).map_err(|error| format!("{}: {error}", cpu.name()))?;
            for &setup @ (threads, ..) in setups {
                check_setup(case, &package, setup, &mut results).map_err(|reason| {
                    format!("{}, {placement:?}, {threads} threads: {reason}", cpu.name())
                })?;
            }
        }
    }
    Ok(())
}

/// Says once which variants cannot be tested here, past the test harness's capture.
fn cpus() -> Vec<Cpu> {
    static NOTICE: Once = Once::new();
    let present = loader::cpus();
    NOTICE.call_once(|| {
        for cpu in Cpu::ALL.iter().filter(|cpu| !present.contains(cpu)) {
            let _ = writeln!(std::io::stderr(), "NOT TESTED: this processor cannot run {} code", cpu.name());
        }
    });
    present
}

fn package(graph: &Graph, cpu: Cpu, placement: Placement) -> Result<Package> {
    let program = lower(graph, &cpu.machine(), placement)?;
    let variant =
        Variant::emit(&program.module, cpu, Os::Linux).map_err(|error| Error::internal(error.to_string()))?;
    // A run needs only their counts.
    let unnamed = |count| {
        vec![TensorInfo { name: String::new(), element_type: "bool".into(), dims: Vec::new() }; count]
    };
    let manifest = Manifest {
        inputs: unnamed(graph.caller_inputs().count()),
        outputs: unnamed(graph.caller_outputs().count()),
        ..Manifest::new(Target::Native)
    };
    let weights = Content::streamed(program.weights.size(), move |file| program.weights.write_to(file));
    native::package(manifest, vec![variant], weights, &native::Options::default())
}

fn check_setup(
    case: &Case,
    package: &Package,
    (threads, flush, budget): Setup,
    results: &mut Vec<Option<Vec<Tensor>>>,
) -> std::result::Result<(), String> {
    let weights = Guarded::read_only(&package.file(WEIGHTS).unwrap().to_vec().unwrap(), flush);
    let model = Model::load_with(package, None, &guarded::imports(flush), Box::new(weights));
    let mut instance =
        model.and_then(|model| Instance::new(&model, threads)).map_err(|error| error.to_string())?;
    let mut found = Vec::new();
    check_calls(case, |inputs| {
        let outputs = run(&mut instance, inputs, flush, budget);
        found.push(outputs.clone().ok());
        outputs
    })?;
    drop(instance);
    if guarded::live_allocations() > 0 {
        return Err("some memory is never released".into());
    }
    if results.is_empty() {
        *results = found;
    } else if *results != found {
        return Err("the results differ from those on one thread".into());
    }
    Ok(())
}

fn run(instance: &mut Instance, inputs: &[Tensor], flush: Flush, budget: usize) -> Result<Vec<Tensor>> {
    let placed: Vec<_> = inputs.iter().map(|input| Guarded::read_only(input.bytes(), flush)).collect();
    let views =
        inputs.iter().zip(&placed).map(|(input, data)| TensorView { data: data.as_ref(), ..input.into() });
    let mut run = instance.start(views)?;
    while run.step(budget)? == Progress::Paused {}
    run.finish()?.map(TensorView::to_tensor).collect()
}
