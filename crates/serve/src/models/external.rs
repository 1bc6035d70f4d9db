//! Which other files are part of a model: those that hold an ONNX model's tensors, and those that its
//! manifest gives a checksum.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use prost::Message;

use super::files;
use super::spec::{Spec, folder_of};

pub fn files_of(spec: &Spec) -> Vec<PathBuf> {
    let inputs = spec.inputs();
    let listed = spec.sha256.keys().filter(|path| !inputs.iter().any(|(_, root)| path.starts_with(root)));
    BTreeSet::from_iter(listed.cloned().chain(tensor_files(&spec.path))).into_iter().collect()
}

/// Gives nothing for any other kind of model, or for one that cannot be read: compiling says what is wrong.
fn tensor_files(model: &Path) -> Vec<PathBuf> {
    // Protobuf stops at 2 GiB.
    let may_be_onnx = model.metadata().is_ok_and(|found| found.len() <= 2 << 30);
    let content = may_be_onnx.then(|| files::read(model).ok()).flatten().unwrap_or_default();
    let Model { graph, functions } = Model::decode(&content[..]).unwrap_or_default();

    let (mut graphs, mut nodes, mut attributes) = (Vec::from_iter(graph), Vec::new(), Vec::new());
    let mut tensors = Vec::new();
    for function in functions {
        nodes.extend(function.node);
        attributes.extend(function.attribute_proto);
    }
    loop {
        for graph in graphs.drain(..) {
            nodes.extend(graph.node);
            tensors.extend(graph.initializer);
        }
        attributes.extend(nodes.drain(..).flat_map(|node| node.attribute));
        if attributes.is_empty() {
            break;
        }
        for attribute in attributes.drain(..) {
            graphs.extend(attribute.g);
            tensors.extend(attribute.t);
        }
    }

    let entries = tensors.into_iter().flat_map(|tensor| tensor.external_data);
    let locations = entries.filter(|entry| entry.key == "location").map(|entry| PathBuf::from(entry.value));
    let is_inside =
        |path: &PathBuf| path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    let paths: BTreeSet<_> = locations.filter(is_inside).map(|path| folder_of(model).join(path)).collect();
    paths.into_iter().filter(|path| !path.is_dir()).collect()
}

#[derive(Clone, PartialEq, Message)]
struct Model {
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
    #[prost(message, repeated, tag = "25")]
    functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
struct Function {
    #[prost(message, repeated, tag = "7")]
    node: Vec<Node>,
    #[prost(message, repeated, tag = "11")]
    attribute_proto: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    node: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    initializer: Vec<Tensor>,
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(message, repeated, tag = "5")]
    attribute: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Message)]
struct Attribute {
    #[prost(message, optional, tag = "5")]
    t: Option<Tensor>,
    #[prost(message, optional, tag = "6")]
    g: Option<Graph>,
}

#[derive(Clone, PartialEq, Message)]
struct Tensor {
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}
