//! `tensmith debug`

use std::path::{Path, PathBuf};

use tensmith_package::Target;
use tensmith_quant::{Comparison, Job, Mode, apply, compare, find_layers};

use super::model::{Bindings, one_of};
use super::quantize::{Quantizing, with_progress};
use crate::debugger::{self, Diagnosis, Row};
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::files;
use crate::quantize::{Audience, Request, engine};
use crate::targets::{self, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX file
    model: PathBuf,
    /// `whole` shows accumulated error; the others each layer's own, on the quantized or the float model's inputs
    #[arg(long, default_value = Comparison::Int.name(), value_parser = one_of(&Comparison::ALL, Comparison::name))]
    mode: Comparison,
    /// The target whose costs choose the layers' schemes
    #[arg(long, default_value = Target::Wasm.name(), value_parser = one_of(&Target::ALL, Target::name))]
    target: Target,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a page with charts, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write each layer's input and results on the first sample, as .npy files
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    #[command(flatten)]
    bindings: Bindings,
    #[command(flatten)]
    quantizing: Quantizing,
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    let no_samples = || Failure::usage("the error is measured on samples").with_hint("add --calibrate PATH");
    let request = arguments.quantizing.request_or(Some(Mode::Int8))?.ok_or_else(no_samples)?;
    let samples = request.samples.as_deref().ok_or_else(no_samples)?;
    for written in [&arguments.html, &arguments.dump].into_iter().flatten() {
        if [samples, &arguments.model].into_iter().any(|read| files::are_the_same(read, written)) {
            let message = format!("{} is read, so nothing can be written there", written.display());
            return Err(Failure::usage(message).with_hint("give --html and --dump other names"));
        }
    }
    with_progress(|audience| diagnose(arguments, &request, samples, audience))
}

fn diagnose(
    arguments: &Arguments,
    request: &Request,
    samples: &Path,
    audience: Audience<'_>,
) -> Result<String> {
    let Arguments { model, mode, target, json, html, dump, bindings, .. } = arguments;
    let graph = bindings.read(model, &mut Dump::default())?.graph;
    let graph = &targets::canonicalize(graph, &mut Dump::default())?;
    let samples = &*request.open_samples(samples, graph, audience)?;
    let (layers, engine, progress) = (&find_layers(graph), engine(), audience.progress);
    let job = Job { graph, layers, engine, samples: Some(samples), progress };
    let recipe = request.recipe(&job, &Settings::new(*target))?;
    let mut write = dump.as_ref().map(|folder| {
        |position: usize, snapshot| Ok(debugger::dump(folder, position, &layers[position], snapshot)?)
    });
    let findings = job.examine(&recipe, *mode, samples, write.as_mut().map(|write| write as _))?;
    let deviations = compare(graph, &apply(graph, layers, &recipe)?, engine, samples, progress)?;
    let row = |(position, finding)| Row { position, layer: &layers[position], finding };
    let diagnosis = Diagnosis {
        model: model.file_name().unwrap_or_default().to_string_lossy().into(),
        comparison: *mode,
        samples: samples.count(),
        outputs: graph.outputs().map(|(name, _)| name).zip(deviations).collect(),
        layers: findings.into_iter().enumerate().map(row).collect(),
    };
    if let Some(path) = html {
        files::write(path, diagnosis.page().as_bytes())?;
    }
    Ok(if *json { diagnosis.json() } else { diagnosis.text() })
}
