//! `tensmith inspect`

use std::cmp::Reverse;

use tensmith_package::{Manifest, Target, TensorInfo};

use super::model::ModelOrPackage;
use super::text::{self, Align};
use crate::failure::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also draw how the model is split among devices, as a self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<std::path::PathBuf>,
    #[command(flatten)]
    model: ModelOrPackage,
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    let manifest = arguments.model.manifest()?;
    let mut operators: Vec<_> = manifest.source.operators.iter().collect();
    operators.sort_by_key(|&(_, count)| Reverse(count));
    let operators = operators.into_iter().map(|(name, count)| [count.to_string(), name.clone()]);
    Ok(format!(
        "{}\n{}Operators\n{}Cost for {}\n{}{}",
        text::printable(&manifest.source.format),
        signature(&manifest),
        text::table([Align::Right, Align::Left], operators),
        manifest.target.name(),
        costs(&manifest),
        crate::devices::inspect(&manifest, &arguments.model.path, arguments.html.as_deref())?,
    ))
}

pub fn signature(manifest: &Manifest) -> String {
    /// An output's length can be a long expression.
    const LONGEST: usize = 100;
    let list = |tensors: &[TensorInfo]| {
        let rows = tensors.iter().map(|tensor| {
            let ty = tensor.to_string();
            let cut = ty.char_indices().nth(LONGEST).map(|(at, _)| format!("{}…", &ty[..at]));
            [tensor.name.clone(), cut.unwrap_or(ty)]
        });
        text::table([Align::Left; 2], rows)
    };
    let state =
        if manifest.state.is_empty() { String::new() } else { format!("State\n{}", list(&manifest.state)) };
    format!("Inputs\n{}Outputs\n{}{state}", list(&manifest.inputs), list(&manifest.outputs))
}

fn costs(manifest: &Manifest) -> String {
    let unknown = if manifest.target == Target::Reference {
        "not counted for this target"
    } else if manifest.inputs.iter().any(TensorInfo::is_open) {
        "varies; --dim or --shape fixes the open dimensions"
    } else {
        "varies with the data"
    };
    let memory = &manifest.memory;
    let rows = [
        ("multiply-adds", manifest.multiply_adds.map(text::scaled)),
        ("weights", Some(text::bytes(memory.weights_bytes))),
        ("weights made at load", Some(text::bytes(memory.derived_bytes))),
        ("memory per instance", memory.instance_bytes.map(text::bytes)),
    ];
    text::table([Align::Left; 2], rows.map(|(name, value)| [name.into(), value.unwrap_or(unknown.into())]))
}
