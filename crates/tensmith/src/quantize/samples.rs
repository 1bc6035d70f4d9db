//! Calibration samples in numpy's files, and pictures.

use std::path::{Path, PathBuf};

use tensmith_ir::{Graph, Tensor, Type, Value};
use tensmith_package::TensorInfo;
use tensmith_quant::Samples;

use crate::failure::{Failure, Result};
use crate::inputs::{self, Selection, picture};
use crate::{numpy, targets};

pub enum SampleFiles {
    /// A file for each sample, read when it is needed.
    Folder { files: Vec<PathBuf>, inputs: Vec<TensorInfo> },
    /// One array for each input, whose first axis counts the samples; and a sample's shape.
    Stacked { file: PathBuf, arrays: Vec<(Tensor, Vec<usize>)> },
}

impl SampleFiles {
    /// There is at least one sample. `notice` is told of each stray file in a folder. Also says whether the
    /// samples have all of the graph's inputs: the first file decides whether they have its state.
    pub fn open(path: &Path, graph: &Graph, notice: &dyn Fn(&str)) -> Result<(Self, bool)> {
        let (given, state) =
            (targets::describe(graph, graph.caller_inputs()), targets::describe_state(graph));
        let selection =
            Selection { extensions: &["npz", "npy"], has_pictures: inputs::are_a_picture(&given), notice };
        let files = if path.is_dir() { selection.files_in(path)? } else { vec![path.into()] };
        let is_complete = match files.first().filter(|_| !state.is_empty()) {
            Some(first) => inputs::read(first, &given, &state)?.state.is_some(),
            None => true,
        };
        let values: Vec<_> =
            if is_complete { graph.inputs().collect() } else { graph.caller_inputs().collect() };
        let inputs = targets::describe(graph, values.iter().copied());
        let samples = if path.is_dir() || picture::is_one(path) {
            Self::Folder { files, inputs }
        } else {
            if crate::files::has_extension(path, "txt") {
                let failure = Failure::refused("text is no sample by itself").in_file(path);
                return Err(failure.with_hint("add --tokenizer tokenizer.json"));
            }
            let arrays = numpy::read_call(path, &inputs, &[])?.inputs;
            Self::Stacked {
                file: path.into(),
                arrays: stacked(arrays, graph, &values).map_err(|it| it.in_file(path))?,
            }
        };
        if samples.count() == 0 {
            let hint = "save each in a file of its own in a folder: numpy.savez(FILE, INPUT=array, ...)";
            let failure = Failure::refused(format!("{} holds no samples", path.display()));
            return Err(failure.with_hint(inputs::hint_for_pictures(path).unwrap_or(hint)));
        }
        Ok((samples, is_complete))
    }
}

/// The sample axis comes before an input's own axes, or stands in the place of its batch axis.
fn stacked(
    arrays: Vec<Tensor>,
    graph: &Graph,
    inputs: &[(&str, Value)],
) -> Result<Vec<(Tensor, Vec<usize>)>> {
    let count = arrays.first().and_then(|array| array.shape().first().copied());
    let unstack = |(array, (name, input)): (Tensor, (&str, _))| {
        let wanted: &Type = graph.ty(input);
        let may_be_one = wanted.shape.first().is_some_and(|batch| batch.as_usize().is_none_or(|it| it == 1))
            && !inputs::are_a_picture(&targets::describe(graph, [(name, input)].into_iter()));
        let shape = match array.shape() {
            [first, rest @ ..] if Some(*first) == count && rest.len() == wanted.rank() => rest.to_vec(),
            [first, rest @ ..] if Some(*first) == count && rest.len() + 1 == wanted.rank() && may_be_one => {
                [&[1], rest].concat()
            }
            _ => {
                let message =
                    format!("array {name:?} is {}, and each sample of it must be {wanted}", array.ty());
                return Err(Failure::refused(message).with_hint(
                    "give every array one more axis, first and of the same length, which counts the samples",
                ));
            }
        };
        Ok((array, shape))
    };
    let arrays: Vec<_> =
        arrays.into_iter().zip(inputs.iter().copied()).map(unstack).collect::<Result<_>>()?;
    // Arrays without elements could claim any number of samples.
    Ok(if arrays.iter().all(|(array, _)| array.is_empty()) { Vec::new() } else { arrays })
}

impl Samples for SampleFiles {
    fn count(&self) -> usize {
        match self {
            Self::Folder { files, .. } => files.len(),
            Self::Stacked { arrays, .. } => arrays.first().map_or(0, |(array, _)| array.shape()[0]),
        }
    }

    fn name(&self, index: usize) -> String {
        match self {
            Self::Folder { files, .. } => files[index].display().to_string(),
            Self::Stacked { file, .. } => format!("{}, sample {index}", file.display()),
        }
    }

    fn read(&self, index: usize) -> tensmith_ir::Result<Vec<Tensor>> {
        let sample = |(array, shape): &(Tensor, Vec<usize>)| {
            let size = array.bytes().len() / self.count();
            Tensor::from_bytes(
                array.dtype(),
                shape.clone(),
                array.bytes().slice(index * size..(index + 1) * size),
            )
        };
        match self {
            Self::Folder { files, inputs } => Ok(inputs::read(&files[index], inputs, &[])?.inputs),
            Self::Stacked { arrays, .. } => arrays.iter().map(sample).collect(),
        }
    }
}
