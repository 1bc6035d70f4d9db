//! The TFLite importer.

mod builtins;
mod cut;
mod flatbuffer;
mod flexbuffer;
mod importer;
mod node;
mod operators;
mod quantized;
mod schema;
mod sparse;
mod tensor;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use tensmith_ir::{Builder, Error, Result, ensure};

use self::importer::Importer;
pub use self::operators::names as operator_names;
use self::schema::{Allowance, File, Subgraph};
use self::tensor::{Extent, TensorInfo};
use crate::signature::{self, Input, Length};
use crate::{Model, Options};

const VERSION: u32 = 3;

pub fn is_tflite(file: &[u8]) -> bool {
    file.get(4..8) == Some(b"TFL3")
}

pub fn import(bytes: &Bytes, options: &Options) -> Result<Model> {
    let mut allowance = Allowance::of(bytes);
    let mut file = File::read(bytes, &mut allowance)?;
    if file.version != VERSION {
        let version = file.version;
        return Err(Error::unsupported(format!("the file has version {version} of TFLite, not {VERSION}")));
    }
    let root = choose_subgraph(&file, options.signature.as_deref())?;
    if !options.outputs.is_empty() {
        cut::cut(&mut file.subgraphs[root], &options.outputs)?;
    }
    let (main, reachable) = (&file.subgraphs[root], file.reachable(root)?);
    ensure!(!main.outputs.is_empty(), "the model has no outputs");
    let mut operators = BTreeMap::new();
    for operator in reachable.iter().flat_map(|&index| &file.subgraphs[index].operators) {
        *operators.entry(operator.name.to_string()).or_default() += 1;
    }

    let (input_names, mut builder) = (names(main, &main.inputs), Builder::new());
    let inputs =
        input_names.iter().map(|(position, name)| input(name, &main.tensors[main.inputs[*position]]));
    let inputs: Vec<Input<'_>> = inputs.collect::<Result<_>>()?;
    let declared = signature::declare(&mut builder, &inputs, options)?;
    let results =
        Importer::new(&file, allowance, options)?.model(&mut builder, &reachable, &declared.values)?;
    let outputs = names(main, &main.outputs).into_iter().map(|(position, name)| (name, results[position]));
    Ok(Model {
        graph: builder.finish(outputs.chain(declared.outputs).collect())?,
        format: "TFLite".into(),
        operators,
    })
}

fn choose_subgraph(file: &File<'_>, key: Option<&str>) -> Result<usize> {
    let Some(key) = key else { return Ok(0) };
    file.signatures.iter().find(|(name, _)| name == key).map(|&(_, subgraph)| subgraph).ok_or_else(|| {
        let names = signature::list(file.signatures.iter().map(|(name, _)| name.as_str()));
        Error::invalid(format!("the model has no signature {key:?}; its signatures are: {names}"))
    })
}

/// The positions in a list of the distinct tensors, and their names. Where a tensor's own name is missing or
/// taken, its index is added.
fn names(subgraph: &Subgraph<'_>, tensors: &[usize]) -> Vec<(usize, String)> {
    let (mut seen, mut taken) = (FxHashSet::default(), FxHashSet::from_iter([""]));
    let name = |(position, &index): (usize, &usize)| {
        let name = subgraph.tensors[index].name.as_str();
        (position, if taken.insert(name) { name.into() } else { format!("{name}#{index}") })
    };
    tensors.iter().enumerate().filter(|&(_, index)| seen.insert(index)).map(name).collect()
}

fn input<'a>(name: &'a str, tensor: &TensorInfo) -> Result<Input<'a>> {
    let dtype = tensor.dtype().map_err(|error| Error::new(error.kind, format!("input {name:?}: {error}")))?;
    let length = |(axis, &length): (usize, &usize)| match tensor.open_axes.contains(&axis) {
        true => Length::anonymous(name, axis),
        false => Length::Fixed(length),
    };
    let whole = tensor.quantization.as_ref().filter(|it| it.extent == Extent::Whole && it.scales[0] > 0.0);
    let shape = Some(tensor.shape.iter().enumerate().map(length).collect());
    Ok(Input { name, dtype, shape, quantization: whole.map(|it| (it.scales[0], it.zero_points[0])) })
}
