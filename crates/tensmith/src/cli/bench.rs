//! `tensmith bench`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use tensmith_ir::Tensor;

use super::model::{ModelOrPackage, Processor};
use super::text::{self, Align, digits};
use crate::failure::{Failure, Result};
use crate::targets::{Repeat, Session, StepTime};
use crate::{inputs, numpy};

#[derive(clap::Args)]
// A profile is of the machine, and needs no model.
#[command(mut_arg("input", unless_profile), mut_arg("path", self::unless_profile))]
pub struct Arguments {
    /// An .npz file, or an .npy file or a picture for a model with one input
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// How long to measure, after warming up for half as long
    #[arg(long, value_name = "S", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also time each step, under the names of the model's nodes
    #[arg(long)]
    profile: bool,
    /// In place of a model, time this machine's CPU and GPU in a browser, for --cost-profile
    #[arg(long, value_name = "FILE", exclusive = true)]
    write_profile: Option<PathBuf>,
    #[command(flatten)]
    processor: Processor,
    #[command(flatten)]
    model: ModelOrPackage,
}

fn unless_profile(path: clap::Arg) -> clap::Arg {
    let given = clap::builder::ArgPredicate::IsPresent;
    path.required(false).required_unless_present("write_profile").default_value_if(
        "write_profile",
        given,
        ".",
    )
}

fn parse_seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it must be a number of seconds from 0 to 3600")
}

#[derive(Serialize)]
struct Report {
    engine: String,
    threads: usize,
    runs: usize,
    median_ms: f64,
    min_ms: f64,
    p90_ms: f64,
    first_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<Row>>,
}

#[derive(Serialize)]
struct Row {
    kernel: String,
    nodes: Vec<String>,
    ms: f64,
    multiply_adds: Option<u64>,
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    if let Some(path) = &arguments.write_profile {
        return crate::devices::write_profile(path, &super::notice).map(|()| String::new());
    }
    let (manifest, mut session) = arguments.model.open(&arguments.processor)?;
    if manifest.placement.is_some() {
        super::notice("This times the package's code for the CPU. Its GPU can be timed only in a browser.");
    }
    let numpy::Call { inputs, state } = inputs::read(&arguments.input, &manifest.inputs, &manifest.state)?;
    state
        .map_or(Ok(()), |state| session.restore(state))
        .map_err(|failure| failure.in_file(&arguments.input))?;
    let report = measure(&mut *session, &inputs, arguments)?;
    if arguments.json {
        return Ok(serde_json::to_string(&report).map_err(Failure::bug)? + "\n");
    }
    let [median, min, p90, first] =
        [report.median_ms, report.min_ms, report.p90_ms, report.first_ms].map(digits);
    Ok(format!(
        "{}{median} ms, the median of {} runs with {} (fastest {min}, 90th percentile {p90}, first {first})\n",
        report.steps.as_deref().map(profile).unwrap_or_default(),
        report.runs,
        report.engine,
    ))
}

fn measure(session: &mut dyn Session, inputs: &[Tensor], arguments: &Arguments) -> Result<Report> {
    let measured = Repeat { duration: arguments.seconds, at_least: 5 };
    let warm_up = session.time(inputs, Repeat { duration: arguments.seconds / 2, at_least: 2 });
    let first_ms = warm_up.map_err(|failure| failure.in_file(&arguments.input))?[0];
    let mut times = session.time(inputs, measured)?;
    times.sort_by(f64::total_cmp);

    let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
    let row = |StepTime { step, milliseconds, visits }| Row {
        multiply_adds: step.multiply_adds(&shapes).and_then(|count| count.checked_mul(visits)),
        kernel: step.kernel,
        nodes: step.nodes,
        ms: milliseconds,
    };
    let steps = arguments.profile.then(|| session.profile(inputs, measured)).transpose()?;
    Ok(Report {
        engine: session.engine().into(),
        threads: arguments.processor.threads,
        runs: times.len(),
        median_ms: times[times.len() / 2],
        min_ms: times[0],
        p90_ms: times[times.len() * 9 / 10],
        first_ms,
        steps: steps.map(|steps| steps.into_iter().map(row).collect()),
    })
}

/// The steps in order, and then their totals by kernel.
fn profile(steps: &[Row]) -> String {
    let time = |rows: &[&Row]| rows.iter().map(|row| row.ms).sum::<f64>();
    let all: Vec<&Row> = steps.iter().collect();
    let whole = time(&all);
    let line = |rows: &[&Row], kernel: &str, last: String| {
        let (ms, work) =
            (time(rows), rows.iter().map(|row| Some(row.multiply_adds? as f64)).sum::<Option<f64>>());
        let rate = work.filter(|&work| work > 0.0 && ms > 0.0).map(|work| format!("{:.1}", work / ms / 1e6));
        [
            format!("{ms:.3}"),
            format!("{:.1}%", 100.0 * ms / whole),
            rate.unwrap_or_default(),
            kernel.into(),
            last,
        ]
    };
    let table = |last: &str, lines: Vec<[String; 5]>| {
        let head = ["ms", "share", "GMAC/s", "kernel", last].map(String::from);
        text::table(
            [Align::Right, Align::Right, Align::Right, Align::Left, Align::Left],
            [head].into_iter().chain(lines),
        )
    };

    let mut kernels: BTreeMap<&str, Vec<&Row>> = BTreeMap::new();
    steps.iter().for_each(|row| kernels.entry(&row.kernel).or_default().push(row));
    let mut kernels: Vec<_> = kernels.into_iter().collect();
    kernels.sort_by(|(_, a), (_, b)| time(b).total_cmp(&time(a)));
    kernels.push(("all", all));
    format!(
        "Steps\n{}\nKernels\n{}\n",
        table("nodes", steps.iter().map(|row| line(&[row], &row.kernel, node_names(&row.nodes))).collect()),
        table(
            "steps",
            kernels.iter().map(|(kernel, rows)| line(rows, kernel, rows.len().to_string())).collect()
        ),
    )
}

fn node_names(names: &[String]) -> String {
    match names {
        [first, _, _, ..] => format!("{first} and {} more", names.len() - 1),
        _ => names.join(", "),
    }
}
