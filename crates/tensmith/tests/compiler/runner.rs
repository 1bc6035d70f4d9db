//! Runs a case in every way that there is.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensmith_ir::text::{Constants, parse, print};
use tensmith_ir::{Error, ErrorKind, Graph, Memory, Op, Rewriter, Tensor, rewrite, verify};
use tensmith_kernel::abi;
use tensmith_lower::lower;
use tensmith_package::host::{Host, Interface};

use crate::case::{Call, Case, Expectation, Source};
use crate::compare::compare;
use crate::engines::{BackEnd, back_ends, is_redundant};

/// The failures whose cases are printed.
const SHOWN: usize = 8;

pub struct Failure {
    pub source: Source,
    pub reason: String,
}

/// Whether a case's name holds `TENSMITH_CASE`.
pub fn is_chosen(source: &Source) -> bool {
    source.name.contains(&std::env::var("TENSMITH_CASE").unwrap_or_default())
}

/// Checks the chosen cases, and then reports all that failed.
pub fn check_all(sources: impl IntoIterator<Item = Source>, check: impl Fn(Source) -> Option<Failure>) {
    let failures: Vec<Failure> = sources.into_iter().filter(is_chosen).filter_map(check).collect();
    for (position, Failure { source, reason }) in failures.iter().enumerate() {
        println!("FAILED {}: {reason}", source.name);
        if position < SHOWN {
            println!("\ntest {}\n{}\n", source.name, source.text);
        }
    }
    assert!(failures.is_empty(), "{} cases failed", failures.len());
}

pub fn check(source: Source) -> Option<Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(|| check_case(Case::parse(&source.text))));
    let reason = outcome.unwrap_or_else(|_| Err("a panic".into())).err()?;
    Some(Failure { source, reason })
}

fn check_case(mut case: Case) -> Result<(), String> {
    let graphs = parse(&case.graph).and_then(|graph| Ok([optimize(&graph)?, graph]));
    if let Some(refusal) = &case.refusal {
        let compile =
            |graph, back_end: &BackEnd| lower(graph, &back_end.machine, back_end.placement).map(drop);
        return back_ends().try_for_each(|back_end| {
            expect_error(
                graphs.as_ref().map_err(Error::clone).and_then(|[graph, _]| compile(graph, back_end)),
                refusal,
            )
        });
    }
    let [optimized, graph] = graphs.map_err(|error| error.to_string())?;
    expect_the_reference(&mut case, &graph)?;
    let text = check_graph(&case, &graph).map_err(|reason| format!("without passes, {reason}"))?;
    if print(&optimized, Constants::Whole) != text {
        check_graph(&case, &optimized).map_err(|reason| format!("after passes, {reason}"))?;
    }
    Ok(())
}

/// Gives the calls that expect nothing else the reference interpreter's outputs.
pub fn expect_the_reference(case: &mut Case, graph: &Graph) -> Result<(), String> {
    let mut memory = Memory::default();
    for call in &mut case.calls {
        if matches!(call.expectation, Expectation::Reference) {
            let outputs = memory.interpret(graph, &call.inputs);
            call.expectation =
                Expectation::Values(outputs.map_err(|error| format!("the reference: {error}"))?);
        } else if !graph.states().is_empty() {
            let _checked_later = memory.interpret(graph, &call.inputs);
        }
    }
    Ok(())
}

fn optimize(graph: &Graph) -> tensmith_ir::Result<Graph> {
    tensmith::passes::optimize(graph.clone(), &mut |_, _, _| {})
}

/// Returns the graph's text.
fn check_graph(case: &Case, graph: &Graph) -> Result<String, String> {
    verify(graph).map_err(|error| error.to_string())?;
    let text = print(graph, Constants::Whole);
    let copied = rewrite(graph, &mut |rewriter: &mut Rewriter<'_>, id| rewriter.copy(id));
    for (how, again) in [("parsing its text", parse(&text)), ("copying it", copied)] {
        if print(&again.map_err(|error| format!("{how}: {error}"))?, Constants::Whole) != text {
            return Err(format!("{how} changes it:\n{}", print(graph, Constants::Elided)));
        }
    }
    let mut memory = Memory::default();
    check_calls(case, |inputs| memory.interpret(graph, inputs))
        .map_err(|reason| format!("reference: {reason}"))?;
    // Only a pass knows how to do a transposed convolution.
    if graph.nodes().all(|(_, node)| !matches!(node.op, Op::ConvTranspose { .. })) {
        for back_end in back_ends() {
            check_compiled(case, graph, back_end).map_err(|reason| format!("{}: {reason}", back_end.name))?;
        }
        #[cfg(target_os = "linux")]
        crate::native::check(case, graph)?;
    }
    Ok(text)
}

fn check_compiled(case: &Case, graph: &Graph, back_end: &BackEnd) -> Result<(), String> {
    let describe = |error: Error| error.to_string();
    let program = lower(graph, &back_end.machine, back_end.placement).map_err(describe)?;
    if is_redundant(&program.module) {
        return Ok(());
    }
    let mut weights = Vec::new();
    program.weights.write_to(&mut weights).map_err(|error| error.to_string())?;
    let mut engine = (back_end.load)(&program.module).map_err(describe)?;
    let interface = Interface {
        word_bytes: back_end.machine.index_bytes,
        inputs: graph.caller_inputs().count(),
        outputs: graph.caller_outputs().count(),
        states: graph.states().len(),
    };
    let mut host = Host::new(&mut *engine, &weights, interface).map_err(describe)?;
    // The second round also shows that the instance works after the last call, which may have failed.
    check_calls(case, |inputs| host.run_in_slices(inputs, 1))
        .map_err(|reason| format!("paused: {reason}"))?;
    host.reset().map_err(describe)?;
    check_calls(case, |inputs| host.run_in_slices(inputs, abi::UNLIMITED))?;
    if interface.states > 0 {
        check_state(case, &mut host).map_err(|reason| format!("interrupted: {reason}"))?;
    }
    host.close().map_err(describe)?;
    match engine.leaks() {
        0 => Ok(()),
        count => Err(format!("{count} allocations are never released")),
    }
}

/// Before each call, drops it after every count of work items until it ends, and then takes that back.
fn check_state(case: &Case, host: &mut Host<'_>) -> Result<(), String> {
    host.reset().map_err(|error| error.to_string())?;
    let mut is_fresh = true;
    check_calls(case, |inputs| {
        let before = host.save_state()?;
        for items in 0.. {
            if !matches!(host.abandon(inputs, items), Ok(false)) {
                break;
            }
            assert_eq!(host.save_state()?, before, "a run that was dropped after {items} items");
        }
        if is_fresh {
            host.reset()?
        } else {
            host.restore_state(&before)?
        }
        let outputs = host.run(inputs);
        is_fresh &= outputs.is_err();
        outputs
    })
}

pub fn check_calls(
    case: &Case,
    mut run: impl FnMut(&[Tensor]) -> tensmith_ir::Result<Vec<Tensor>>,
) -> Result<(), String> {
    for (position, Call { inputs, expectation }) in case.calls.iter().enumerate() {
        let outcome = match (run(inputs), expectation) {
            (result, Expectation::Failure(part)) => expect_error(result, part),
            (Err(error), _) => Err(error.to_string()),
            (Ok(outputs), Expectation::Values(expected)) => compare(&outputs, expected, case.tolerance),
            (Ok(_), Expectation::Reference) => unreachable!("the reference has been run"),
        };
        outcome.map_err(|reason| format!("call {}: {reason}", position + 1))?;
    }
    Ok(())
}

pub fn expect_error<T>(result: tensmith_ir::Result<T>, part: &str) -> Result<(), String> {
    match result {
        Err(error) if error.kind != ErrorKind::Internal && error.to_string().contains(part) => Ok(()),
        Err(error) => Err(format!("expected an error with `{part}`, but it is `{error}`")),
        Ok(_) => Err(format!("expected an error with `{part}`, but there is none")),
    }
}
