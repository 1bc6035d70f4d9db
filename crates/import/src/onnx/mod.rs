//! The ONNX importer.

mod cut;
mod extension;
mod external;
mod functions;
mod importer;
mod node;
mod operands;
mod operators;
mod plan;
mod programs;
mod proto;
mod scope;
mod specialize;
mod tensor;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use tensmith_ir::{Builder, Error, Result, ensure};

pub use self::extension::Functions;
use self::external::ExternalData;
use self::functions::Library;
use self::importer::Importer;
use self::plan::Plan;
use self::proto::{Dimension, GraphProto, ModelProto, NodeProto, OperatorSetId, ValueInfo};
use crate::extension::Extensions;
use crate::signature::{self, Input, Length};
use crate::{Folder, Model, Options};

/// The opsets whose operators the importer knows. A later one may give any of them another meaning.
const OPSETS: RangeInclusive<i64> = 1..=29;

pub fn import(file: Bytes, folder: Option<&Folder>, options: &Options) -> Result<Model> {
    let (mut model, extensions) = (proto::decode::<ModelProto>(&file)?, Extensions::new(options)?);
    if let Some(graph) = model.graph.as_mut().filter(|_| !options.outputs.is_empty()) {
        cut::cut(graph, &options.outputs)?;
    }
    extension::mark_effects(&mut model, &extensions);
    let graph = model.graph.as_ref();
    let graph =
        graph.ok_or_else(|| Error::invalid("the file is not an ONNX model, or is damaged (no graph)"))?;
    let opset = opset(&model.opset_import)?;
    ensure!(
        opset.is_some() || !graph.node.iter().any(|node| is_standard(&node.domain)),
        "the model does not name its opset"
    );
    let opset = opset.unwrap_or(*OPSETS.end());
    ensure!(!graph.output.is_empty(), "the model has no outputs");
    let plan = Plan::of_graph(graph)?;
    let library = Library::new(&model.functions, opset)?;
    let inputs = inputs(graph, &plan, options)?;
    let mut builder = Builder::new();
    let declared = signature::declare(&mut builder, &inputs, options)?;
    let arguments = inputs.iter().map(|input| input.name).zip(declared.values);
    let mut operators = BTreeMap::new();
    count_operators(&graph.node, &mut operators);
    model.functions.iter().for_each(|function| count_operators(&function.node, &mut operators));
    let mut importer =
        Importer::new(&library, &extensions, ExternalData::new(folder), library.size_of(&plan)?);
    importer.keeps_state = !options.states.is_empty();
    let results = importer.model(&mut builder, &plan, opset, arguments)?;
    let mut seen = FxHashSet::default();
    let outputs = graph.output.iter().map(|output| output.name.clone()).zip(results);
    let outputs = outputs.filter(|(name, _)| seen.insert(name.clone())).chain(declared.outputs).collect();

    Ok(Model { graph: builder.finish(outputs)?, format: format!("ONNX, opset {opset}"), operators })
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The version of ONNX's own operators.
fn opset(imports: &[OperatorSetId]) -> Result<Option<i64>> {
    let mut versions = imports.iter().filter(|set| is_standard(&set.domain)).map(|set| set.version);
    let Some(version) = versions.next() else { return Ok(None) };
    ensure!(versions.all(|other| other == version), "the model names two versions of the ONNX opset");
    if !OPSETS.contains(&version) {
        return Err(Error::unsupported(format!(
            "the model has opset {version}, and {} to {} are supported; convert it with onnx.version_converter",
            OPSETS.start(),
            OPSETS.end()
        )));
    }
    Ok(Some(version))
}

/// The model's inputs. One that has an initializer is a constant, and only `--const` overrides it.
fn inputs<'m>(graph: &'m GraphProto, plan: &Plan<'m>, options: &Options) -> Result<Vec<Input<'m>>> {
    let mut initialized: FxHashSet<&str> = plan.initializers.iter().map(|(name, _)| name.as_str()).collect();
    for (name, _) in &options.constants {
        initialized.remove(name.as_str());
    }
    let open = graph.input.iter().filter(|info| !initialized.contains(info.name.as_str()));
    open.map(|info| {
        input(info).map_err(|error| Error::new(error.kind, format!("input {:?}: {error}", info.name)))
    })
    .collect()
}

fn input(info: &ValueInfo) -> Result<Input<'_>> {
    let ty = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let ty =
        ty.ok_or_else(|| Error::unsupported("only tensors are supported, not sequences, maps or optionals"))?;
    let length = |(axis, dim): (usize, &Dimension)| match (dim.dim_value, dim.dim_param.as_str()) {
        (Some(length @ 0..), _) => Length::Fixed(length as usize),
        (Some(_), _) | (None, "" | "?" | "-1") => Length::anonymous(&info.name, axis),
        (None, name) => Length::Named(name.into()),
    };
    let rank = ty.shape.as_ref().map_or(0, |shape| shape.dim.len());
    tensor::check_rank(rank)?;
    let shape = ty.shape.as_ref().map(|shape| shape.dim.iter().enumerate().map(length).collect());
    Ok(Input {
        name: &info.name,
        dtype: tensor::element_type(ty.elem_type.into())?,
        shape,
        quantization: None,
    })
}

fn count_operators(nodes: &[NodeProto], counts: &mut BTreeMap<String, usize>) {
    for node in nodes {
        *counts.entry(node.operator()).or_default() += 1;
        node.attribute
            .iter()
            .flat_map(|attribute| &attribute.g)
            .for_each(|inner| count_operators(&inner.node, counts));
    }
}
