//! `tensmith demo`: compiles a model that is part of the binary, and runs its kernels with no other program.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bytes::Bytes;
use tensmith_import::{Model, Options, import};
use tensmith_ir::Tensor;
use tensmith_kernel::interpret::Interpreter;
use tensmith_lower::{Placement, lower};
use tensmith_package::host::{Host, Interface};
use tensmith_package::{Package, Target};
use tensmith_target::Machine;

use super::compile;
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::files;
use crate::numpy::npz;
use crate::targets::{self, Execution, Settings, native};

// `demo/train.py` makes both.
const MODEL: &[u8] = include_bytes!("../../demo/digits.onnx");
const HELD_OUT: &[u8] = include_bytes!("../../demo/held-out.npz");

const SIDE: usize = 8;
const CLASSES: usize = 10;
const SHADES: [&str; 5] = ["  ", "░░", "▒▒", "▓▓", "██"];
const DIGITS_IN_A_ROW: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also write the model, a sample input and the package to a folder
    #[arg(short, long = "out", value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    let start = Instant::now();
    let model = import(Bytes::from_static(MODEL), None, &Options::default())?;
    let package = targets::build(model.clone(), &Settings::new(Target::Wasm), &mut Dump::default())?;
    let milliseconds = start.elapsed().as_millis();

    let held_out = npz::decode(HELD_OUT)?;
    let [input @ (_, images), (_, labels)] = &held_out[..] else { return Err(Failure::bug("no digits")) };
    let (probabilities, how) = if native::is_available() {
        (run_natively(model, images)?, "The same model, compiled for this processor and run here")
    } else {
        (interpret(&model, images)?, "Its compiled kernels, run here by an interpreter")
    };
    let next = match &arguments.output {
        Some(folder) => save(folder, &package, input)?,
        None => "`tensmith demo -o DIR` writes the model, these digits and the package to a folder.".into(),
    };
    Ok(format!(
        "Compiled a convolutional network that reads handwritten digits, in {milliseconds} ms.\n\
         A page loads model.js, model.weights and one of the .wasm files:\n\n{}\n\
         {how}, on digits that it was not trained on:\n\n{}\
         The digits are from E. Alpaydin and C. Kaynak's data set in the UCI repository (CC BY 4.0).\n{next}\n",
        compile::sizes(&package),
        draw(images, labels, &probabilities),
    ))
}

fn run_natively(model: Model, images: &Tensor) -> Result<Tensor> {
    let package = targets::build(model, &Settings::new(Target::Native), &mut Dump::default())?;
    let mut session = targets::load(&package, Execution { threads: 1, cpu: None })?;
    Ok(session.run(std::slice::from_ref(images))?.remove(0))
}

/// Runs the kernels that `model.wasm` is the encoding of.
fn interpret(model: &Model, images: &Tensor) -> Result<Tensor> {
    let graph = crate::passes::optimize(model.graph.clone(), &mut |_, _, _| {})?;
    let program = lower(&graph, &Machine::WASM, Placement::Shared)?;
    let mut weights = Vec::new();
    program.weights.write_to(&mut weights).map_err(Failure::bug)?;
    let interface = Interface { word_bytes: Machine::WASM.index_bytes, inputs: 1, outputs: 1, states: 0 };
    let mut engine = Interpreter::new(&program.module);
    Ok(Host::new(&mut engine, &weights, interface)?.run(std::slice::from_ref(images))?.remove(0))
}

fn draw(images: &Tensor, labels: &Tensor, probabilities: &Tensor) -> String {
    let (pixels, probabilities) = (images.values::<f32>(), probabilities.values::<f32>());
    let panel = |digit: usize| {
        let shade = |&ink: &f32| SHADES[(ink * (SHADES.len() - 1) as f32).round() as usize];
        let rows = pixels[digit * SIDE * SIDE..].chunks(SIDE).take(SIDE);
        let mut lines: Vec<String> = rows.map(|row| row.iter().map(shade).collect()).collect();
        let chances = &probabilities[digit * CLASSES..][..CLASSES];
        let best = (0..CLASSES).max_by(|&a, &b| chances[a].total_cmp(&chances[b])).unwrap_or(0);
        lines.push(format!("label {}", labels.get(digit).to_i64()));
        lines.push(format!("reads {best} ({:.1}%)", 100.0 * chances[best]));
        lines
    };
    let panels: Vec<_> = (0..labels.len()).map(panel).collect();
    let mut text = String::new();
    for row in panels.chunks(DIGITS_IN_A_ROW) {
        for line in 0..row[0].len() {
            let cells = row.iter().map(|panel| format!("  {:<1$}", panel[line], 2 * SIDE));
            text += cells.collect::<String>().trim_end();
            text += "\n";
        }
        text += "\n";
    }
    text
}

/// Says what was written.
fn save(folder: &Path, package: &Package, input: &(String, Tensor)) -> Result<String> {
    let input = npz::encode(std::slice::from_ref(input))?;
    let samples = [(folder.join("digits.onnx"), MODEL), (folder.join("input.npz"), &input)];
    if let Some((path, _)) =
        samples.iter().find(|(path, bytes)| fs::read(path).is_ok_and(|old| old != *bytes))
    {
        let failure = Failure::refused(format!("{} is in the way", path.display()));
        return Err(failure.with_hint("move it, or choose another folder"));
    }
    package.write(&folder.join("package"))?;
    samples.iter().try_for_each(|(path, bytes)| files::write(path, bytes))?;
    Ok(format!("Wrote digits.onnx, input.npz and package/ to {}.", folder.display()))
}
