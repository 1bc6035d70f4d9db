//! `tensmith run`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tensmith_import::Picture;
use tensmith_ir::Tensor;
use tensmith_package::Manifest;

use super::model::{ModelOrPackage, Processor};
use super::notice;
use crate::failure::{Failure, Result};
use crate::files::{self, has_extension};
use crate::inputs::{self, Selection};
use crate::numpy::{Call, npy, npz};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .npz file, an .npy file or a picture for a model with one input, or a folder to run in name order
    #[arg(long, value_name = "IN")]
    input: PathBuf,
    /// An .npz file, an .npy file for a model with one output, or the folder for a folder's results
    #[arg(short, long = "out", value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    processor: Processor,
    #[command(flatten)]
    model: ModelOrPackage,
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    let Arguments { input, output, model, .. } = arguments;
    refuse_overwriting([input, &model.path], [output])?;
    let (manifest, mut session) = model.open(&arguments.processor)?;
    let jobs = if input.is_dir() {
        jobs_in(input, output, &manifest)?
    } else {
        vec![(input.clone(), output.clone())]
    };
    refuse_overwriting(jobs.iter().map(|(given, _)| given), jobs.iter().map(|(_, wanted)| wanted))?;
    for (given, wanted) in &jobs {
        let Call { inputs, state } = inputs::read(given, &manifest.inputs, &manifest.state)?;
        let restored = state.map_or(Ok(()), |state| session.restore(state));
        let results =
            restored.and_then(|()| session.run(&inputs)).map_err(|failure| failure.in_file(given))?;
        files::write(wanted, &encode(results, &manifest, wanted)?)?;
    }
    Ok(String::new())
}

fn refuse_overwriting<'a>(
    read: impl IntoIterator<Item = &'a PathBuf>,
    written: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let written: HashSet<PathBuf> = written.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_lost = |path: &&PathBuf| path.canonicalize().is_ok_and(|path| written.contains(&path));
    let Some(lost) = read.into_iter().find(is_lost) else { return Ok(()) };
    let message = format!("the results would be written over {}", lost.display());
    Err(Failure::usage(message).with_hint("give -o another name"))
}

/// Each file of inputs, with the file for its results.
fn jobs_in(folder: &Path, output: &Path, manifest: &Manifest) -> Result<Vec<(PathBuf, PathBuf)>> {
    let has_pictures = inputs::are_a_picture(&manifest.inputs);
    let selection = Selection { extensions: &["npz"], has_pictures, notice: &notice };
    let mut files = selection.files_in(folder)?;
    // The results of an earlier command may lie in a folder inside.
    let is_result = |file: &Path| {
        file.ancestors().take_while(|&up| up != folder).any(|up| files::are_the_same(up, output))
    };
    files.retain(|file| !is_result(file));
    if files.is_empty() {
        let hint = inputs::hint_for_pictures(folder).unwrap_or("write one for each call, with numpy.savez");
        return Err(
            Failure::refused(format!("{} holds no {selection} file", folder.display())).with_hint(hint)
        );
    }
    let job = |file: PathBuf| {
        let mut result = output.join(file.strip_prefix(folder).expect("it was found in the folder"));
        if !has_extension(&file, "npz") {
            result.add_extension("npz");
        }
        (file, result)
    };
    Ok(files.into_iter().map(job).collect())
}

fn encode(results: Vec<Tensor>, manifest: &Manifest, path: &Path) -> Result<Vec<u8>> {
    let names = manifest.outputs.iter().map(|output| output.name.clone());
    let mut results: Vec<_> = names.zip(results).collect();
    if !has_extension(path, "npy") {
        if path.extension().is_some() && !has_extension(path, "npz") {
            notice(&format!("{} gets numpy's .npz format, whatever its name.", path.display()));
        }
        return npz::encode(&results);
    }
    // Where a picture lies is no output of the model's own.
    for input in manifest.inputs.iter().filter(|input| inputs::takes_picture(input)) {
        results.retain(|(name, _)| !Picture::outputs(&input.name).contains(name));
    }
    match &results[..] {
        [(_, result)] => Ok(npy::encode(result)),
        _ => Err(Failure::refused(format!(
            "an .npy file holds one array, and the model has {} outputs",
            results.len()
        ))
        .with_hint("give -o a name that ends in .npz")),
    }
}
