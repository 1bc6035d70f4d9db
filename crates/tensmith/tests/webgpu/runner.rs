//! Runs a case with every op on the GPU that can be there, and then the same package on the CPU.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensmith_ir::text::{Constants, parse, print};
use tensmith_ir::{Graph, Memory, Op};
use tensmith_placement::Options;

use crate::browser::{self, Encoded, Outcome};
use crate::case::{Call, Case, Expectation, Source};
use crate::compare::compare;

pub struct Failure {
    source: Source,
    reason: String,
}

/// Checks the cases whose names hold `TENSMITH_CASE`, and then reports all that failed.
pub fn check_all(sources: impl IntoIterator<Item = Source>, check: impl Fn(Source) -> Option<Failure>) {
    let filter = std::env::var("TENSMITH_CASE").unwrap_or_default();
    let failures: Vec<_> =
        sources.into_iter().filter(|it| it.name.contains(&filter)).filter_map(check).collect();
    failures.iter().for_each(|Failure { source, reason }| println!("FAILED {}: {reason}", source.name));
    if let Some(Failure { source, .. }) = failures.first() {
        panic!("{} cases failed; the first is\n\ntest {}\n{}\n", failures.len(), source.name, source.text);
    }
}

pub fn check(source: Source) -> Option<Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(|| check_case(Case::parse(&source.text))));
    Some(Failure { reason: outcome.unwrap_or_else(|_| Err("a panic".into())).err()?, source })
}

fn check_case(mut case: Case) -> Result<(), String> {
    let graphs = parse(&case.graph)
        .and_then(|graph| Ok([tensmith::passes::optimize(graph.clone(), &mut |_, _, _| {})?, graph]));
    let exact = || Options { keep_quantized: true, ..Options::default() };
    if let Some(refusal) = &case.refusal {
        let error = graphs.and_then(|[graph, _]| tensmith::devices::build_for_gpu(&graph, exact())).err();
        return error
            .filter(|it| it.to_string().contains(refusal))
            .map(drop)
            .ok_or("it is not refused so".into());
    }
    let [optimized, graph] = graphs.map_err(|error| error.to_string())?;
    let mut memory = Memory::default();
    for call in &mut case.calls {
        if matches!(call.expectation, Expectation::Reference) {
            call.expectation =
                Expectation::Values(memory.interpret(&graph, &call.inputs).map_err(|it| it.to_string())?);
        } else if !graph.states().is_empty() {
            let _checked_later = memory.interpret(&graph, &call.inputs);
        }
    }
    check_graph(&case, &optimized, exact()).map_err(|reason| format!("after passes, {reason}"))?;
    // Only a pass knows how to do a transposed convolution.
    let is_legal = graph.nodes().all(|(_, node)| !matches!(node.op, Op::ConvTranspose { .. }));
    if is_legal && print(&optimized, Constants::Whole) != print(&graph, Constants::Whole) {
        check_graph(&case, &graph, exact()).map_err(|reason| format!("without passes, {reason}"))?;
    }
    // A case with a node of this name has sums that floats hold exactly.
    if case.graph.contains("\"in floats\"") {
        let mut options = Options::default();
        options.profile.webgpu.integer_product_gmacs = 1e-3;
        check_graph(&case, &graph, options).map_err(|reason| format!("in floats, {reason}"))?;
    }
    Ok(())
}

fn check_graph(case: &Case, graph: &Graph, options: Options) -> Result<(), String> {
    let package = tensmith::devices::build_for_gpu(graph, options).map_err(|error| error.to_string())?;
    let outcomes = browser::run(&package, case.calls.iter().map(|call| &call.inputs[..]));
    if !outcomes.complaints.is_empty() {
        return Err(outcomes.complaints.join("\n"));
    }
    for (position, call) in case.calls.iter().enumerate() {
        let (gpu, cpu) = (&outcomes.gpu[position], &outcomes.cpu[position]);
        let at = |device: &'static str| {
            move |reason: String| format!("call {} on the {device}: {reason}", position + 1)
        };
        check_call(call, gpu, case.tolerance).map_err(at("GPU"))?;
        check_call(call, cpu, case.tolerance).map_err(at("CPU"))?;
        if let Some(reason) =
            gpu.reason.clone().filter(|it| gpu.error.is_none() && !it.contains("no op was placed"))
        {
            return Err(at("GPU")(reason));
        }
    }
    Ok(())
}

fn check_call(call: &Call, outcome: &Outcome, tolerance: Option<f64>) -> Result<(), String> {
    match (&call.expectation, &outcome.error) {
        (Expectation::Failure(part), Some(error)) if error.contains(part) => Ok(()),
        (Expectation::Values(expected), None) => {
            compare(&outcome.outputs.iter().map(Encoded::decode).collect::<Vec<_>>(), expected, tolerance)
        }
        (_, error) => Err(format!("its error is {error:?}")),
    }
}
