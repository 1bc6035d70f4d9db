//! Running requests, whatever protocol brought them.
//!
//! A request takes a place in its model's queue, then its turn in its sequence if it has one, and then a
//! worker. Dropping its future gives all of those up, and stops its run.

mod sequence;
mod tensor;
mod workers;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tensmith::{Instance, Progress, Tensor, TensorInfo};
use tokio::time::timeout_at;

pub use self::sequence::{SequenceId, SequenceStep, Sequences};
pub use self::tensor::{Decoder, Input, append_string, datatype, raw_form};
use self::workers::Missed;
pub use self::workers::Workers;
use crate::fault::{Code, Result, refuse};
use crate::metrics::labels;
use crate::models::{Served, Version};
use crate::server::Server;

/// Thousands of multiply-adds between looks at the clock: about half a millisecond.
const STEP: usize = 20_000;

pub struct Request {
    pub client: IpAddr,
    pub arrived: Instant,
    /// It can only shorten the server's own.
    pub timeout: Option<Duration>,
    /// Empty for the current one.
    pub version: String,
    pub sequence: SequenceStep,
    pub inputs: Vec<Input>,
    /// Empty for all.
    pub outputs: Vec<String>,
}

pub struct Answer<'a> {
    pub model: &'a str,
    pub version: &'a str,
    pub sequence: Option<&'a SequenceId>,
    /// In the order that they were asked for.
    pub outputs: Vec<(&'a str, &'a Tensor<'a>)>,
}

/// Runs the request, and has its worker `encode` the answer straight from the instance's memory.
pub async fn infer<T: Send + 'static>(
    server: &Arc<Server>,
    served: Arc<Served>,
    request: Request,
    encode: impl FnOnce(Answer<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let Request { client, arrived, timeout, version: wanted, sequence, inputs, outputs } = request;
    let timeout = timeout.unwrap_or(Duration::MAX).min(server.options.timeout);
    let deadline = arrived + timeout;
    let late = move |when| Code::Deadline.because(format!("the deadline of {timeout:?} passed {when}"));

    let place = served.admit()?;
    let turn = server.sequences.turn(&served, client, sequence);
    let turn = timeout_at(deadline.into(), turn).await.map_err(|_| late("in the queue"))??;
    let version = match &turn {
        Some(turn) => turn.version().check(&wanted).map(|()| turn.version().clone())?,
        None => served.version(&wanted)?,
    };
    let inputs = tensor::arrange(inputs, version.model.inputs(), server.options.max_request_size)?;
    let outputs = choose(&outputs, version.model.outputs())?;

    let shared = server.clone();
    // Only the worker ends a run that has begun, so that a request which fails has changed no state.
    let work = move |is_abandoned: &AtomicBool| {
        // These are given up before the answer is sent.
        let (_place, mut turn) = (place, turn);
        let labels = labels(&served.name, &[]);
        let run = |instance: &mut Instance, sequence: Option<&SequenceId>| {
            let elements = inputs.iter().map(|input| input.elements()).collect::<Result<Vec<_>>>()?;
            let tensors = inputs.iter().zip(&elements).map(|(input, elements)| input.tensor(elements));
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            let began = Instant::now();
            let mut run = instance.start(&tensors)?;
            loop {
                if is_abandoned.load(Ordering::Relaxed) || Instant::now() >= deadline {
                    shared.metrics.runs_cancelled.get_or_create(&labels).inc();
                    return Err(late("during the run"));
                }
                if run.step(STEP)? == Progress::Done {
                    break;
                }
            }
            let results = run.finish()?;
            shared.metrics.run_seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
            let named = |&index: &usize| (version.model.outputs()[index].name.as_str(), &results[index]);
            let outputs = outputs.iter().map(named).collect();
            Ok(encode(Answer { model: &served.name, version: &version.id, sequence, outputs }))
        };
        match &mut turn {
            Some(turn) => turn.run(|instance, id| run(instance, Some(id))),
            None => with_fresh_instance(&version, |instance| run(instance, None)?),
        }
    };
    server.workers.run(deadline, work).await.map_err(|missed| match missed {
        Missed::Late => late("in the queue"),
        Missed::Panicked => Code::Internal.because("a bug in tensmith has ended this request"),
    })?
}

fn with_fresh_instance<T>(version: &Version, run: impl FnOnce(&mut Instance) -> Result<T>) -> Result<T> {
    let mut instance = version.take_instance()?;
    let result = run(&mut instance);
    // A run that was too large or too long may have left it holding a great deal of memory.
    if result.as_ref().err().is_none_or(|fault| fault.code == Code::Invalid) {
        version.return_instance(instance);
    }
    result
}

/// The positions of the outputs that were asked for.
fn choose(names: &[String], outputs: &[TensorInfo]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..outputs.len()).collect());
    }
    let mut chosen = Vec::new();
    for name in names {
        let index = tensor::position("output", name, outputs)?;
        if chosen.contains(&index) {
            refuse!(Invalid, "output {name:?} is asked for twice");
        }
        chosen.push(index);
    }
    Ok(chosen)
}
