//! Small models, written in a short notation, imported and run on the reference interpreter.

mod control;
mod extension;
mod files;
mod functions;
mod layers;
mod operators;
mod pictures;
mod recurrent;
mod signature;

use bytes::Bytes;
use prost::Message;
use tensmith_ir::{DType, Graph, Result, Scalar, Tensor, interpret, text, verify};

use super::proto::*;
use super::tensor::element_type;
use crate::Options;

/// A literal of the IR's text form; `ramp[2,3]`, whose floats count from 1; or `wave7[2,3]`, whose floats lie between
/// -1 and 1 and differ with the number.
fn tensor(literal: &str) -> Tensor {
    let (kind, shape) = literal.split_at(literal.find('[').unwrap_or(0));
    let phase = kind.strip_prefix("wave").map(|phase| phase.parse::<f64>().unwrap());
    if kind != "ramp" && phase.is_none() {
        return text::parse_tensor(literal).unwrap();
    }
    let shape: Vec<usize> = items(shape).map(|length| length.parse().unwrap()).collect();
    let numbers = (1..=shape.iter().product::<usize>()).map(|number| number as f64);
    let element = |number: f64| phase.map_or(number, |phase| (number * number + phase).sin()) as f32;
    Tensor::new(shape, numbers.map(element).collect())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.trim_matches(['[', ']']).split(',').filter(|item| !item.is_empty())
}

fn type_code(dtype: DType) -> i32 {
    (1..).find(|&code| element_type(code.into()).is_ok_and(|each| each == dtype)).unwrap()
}

fn tensor_proto(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&length| length as i64).collect(),
        data_type: type_code(tensor.dtype()),
        raw_data: tensor.bytes().clone(),
        ..TensorProto::default()
    }
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn attribute(name: &str, value: &str) -> AttributeProto {
    let mut attribute = AttributeProto { name: name.into(), ..AttributeProto::default() };
    let ty = if let Some(referred) = value.strip_prefix('@') {
        attribute.ref_attr_name = referred.into();
        AttributeType::Int
    } else if value.starts_with('[') && value.contains(char::is_uppercase) {
        attribute.strings = items(value).map(Vec::from).collect();
        AttributeType::Strings
    } else if let Ok(number) = value.parse() {
        attribute.i = number;
        AttributeType::Int
    } else if let Ok(number) = value.parse() {
        attribute.f = number;
        AttributeType::Float
    } else if value.starts_with('[') && value.contains('.') {
        attribute.floats = items(value).map(|item| item.parse().unwrap()).collect();
        AttributeType::Floats
    } else if value.starts_with('[') {
        attribute.ints = items(value).map(|item| item.parse().unwrap()).collect();
        AttributeType::Ints
    } else if value.contains('{') {
        attribute.t = encode(&tensor_proto("", &tensor(value)));
        AttributeType::Tensor
    } else {
        attribute.s = value.into();
        AttributeType::String
    };
    AttributeProto { r#type: ty as i32, ..attribute }
}

/// `y = Clip x _ top name=value`, where `_` is an omitted input or output, and a value `@name` refers to a
/// function's attribute.
fn node(line: &str) -> NodeProto {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let name = |word: &str| if word == "_" { String::new() } else { word.into() };
    let mut words = call.split_whitespace();
    let (op_type, output) = (words.next().unwrap().into(), outputs.split(' ').map(name).collect());
    let mut node = NodeProto { op_type, output, ..NodeProto::default() };
    for word in words {
        match word.split_once('=') {
            Some((key, value)) => node.attribute.push(attribute(key, value)),
            None => node.input.push(name(word)),
        }
    }
    node
}

/// `x:f32[batch,3]`, `x:f32` for an unknown rank, or a bare name.
fn value_info(word: &str) -> ValueInfo {
    let Some((name, ty)) = word.split_once(':') else { return ValueInfo { name: word.into(), r#type: None } };
    let (dtype, shape) = ty.split_at(ty.find('[').unwrap_or(ty.len()));
    let dimension = |item: &str| match item.parse() {
        Ok(length) => Dimension { dim_value: Some(length), dim_param: String::new() },
        Err(_) => Dimension { dim_value: None, dim_param: item.into() },
    };
    let shape = (!shape.is_empty()).then(|| ShapeProto { dim: items(shape).map(dimension).collect() });
    let tensor_type = Some(TensorType { elem_type: type_code(DType::from_name(dtype).unwrap()), shape });
    ValueInfo { name: name.into(), r#type: Some(TypeProto { tensor_type }) }
}

/// Each line is a [`node`], or an initializer: `w := f32{1}`.
fn graph(inputs: &str, lines: &[impl AsRef<str>], outputs: &str) -> GraphProto {
    let infos = |words: &str| words.split_whitespace().map(value_info).collect();
    let mut graph = GraphProto { input: infos(inputs), output: infos(outputs), ..GraphProto::default() };
    for line in lines.iter().map(AsRef::as_ref) {
        match line.split_once(" := ") {
            Some((name, literal)) => graph.initializer.push(encode(&tensor_proto(name, &tensor(literal)))),
            None => graph.node.push(node(line)),
        }
    }
    graph
}

fn file(version: i64, graph: &GraphProto) -> Bytes {
    let opset_import = vec![OperatorSetId { domain: String::new(), version }];
    encode(&ModelProto { graph: Some(graph.clone()), opset_import, functions: Vec::new() })
}

fn import_with(opset: i64, graph: &GraphProto, options: &Options) -> Result<Graph> {
    let graph = crate::import(file(opset, graph), None, options)?.graph;
    verify(&graph).unwrap();
    Ok(graph)
}

fn import(graph: &GraphProto) -> Result<Graph> {
    import_with(18, graph, &Options::default())
}

fn run(graph: &Graph, inputs: &[&str]) -> Result<Vec<Tensor>> {
    interpret::run(graph, &inputs.iter().map(|literal| tensor(literal)).collect::<Vec<_>>())
}

#[track_caller]
fn assert_runs(graph: &Graph, inputs: &[&str], outputs: &[&str]) {
    assert_eq!(
        run(graph, inputs).unwrap(),
        outputs.iter().map(|literal| tensor(literal)).collect::<Vec<_>>()
    );
}

#[track_caller]
fn assert_close(found: &Tensor, wanted: &Tensor, context: &str) {
    let is_near = |(a, b): (Scalar, Scalar)| {
        a == b || (a.to_f64() - b.to_f64()).abs() <= 1e-5 * b.to_f64().abs().max(1.0)
    };
    let agree = found.ty() == wanted.ty() && found.iter().zip(wanted.iter()).all(is_near);
    assert!(agree, "{context}: {found:?} is not {wanted:?}");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(error.to_string().contains(words), "{error:?} lacks {words:?}");
}
