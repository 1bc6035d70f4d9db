//! Small SavedModels, written in a short notation, imported and run on the reference interpreter. The ops are
//! compared with TensorFlow itself in the repository's `tests` folder.

mod files;
mod order;
mod programs;
mod tables;

use std::fs;

use bytes::Bytes;
use prost::Message;
use prost::encoding::encode_varint;
use tempfile::TempDir;
use tensmith_ir::{DType, Graph, Memory, Result, Tensor, text, verify};

use super::checkpoint::{MAGIC, masked};
use super::proto::*;
use super::tensor::{STRING, number_type};
use crate::Options;

fn tensor(literal: &str) -> Tensor {
    text::parse_tensor(literal).unwrap()
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn type_code(name: &str) -> i32 {
    let dtype = DType::from_name(name);
    (1..24).find(|&code| number_type(code).is_ok_and(|each| Some(each) == dtype)).unwrap_or(STRING)
}

fn shape(lengths: impl IntoIterator<Item = i64>) -> ShapeProto {
    ShapeProto { dims: lengths.into_iter().map(|size| Dimension { size }).collect(), unknown_rank: false }
}

fn shape_of(tensor: &Tensor) -> ShapeProto {
    shape(tensor.shape().iter().map(|&length| length as i64))
}

/// `3`, `true`, `@function`, `:i32`, `<2,-1>` for a shape, `f32[2]{1,2}`, `"a|b"` for a vector of strings, `'a` for
/// one string, or a word.
fn setting(value: &str) -> Setting {
    let strings = |shape, strings| {
        Setting::Tensor(encode(&TensorProto { dtype: STRING, shape, strings, ..Default::default() }))
    };
    let (first, rest) = value.split_at(1);
    match (value.parse(), value.parse(), first) {
        (Ok(number), ..) => Setting::Int(number),
        (_, Ok(flag), _) => Setting::Flag(flag),
        (.., "@") => Setting::Function(Named { name: rest.into() }),
        (.., ":") => Setting::Type(type_code(rest)),
        (.., "<") => Setting::Shape(shape(rest.split([',', '>']).filter_map(|length| length.parse().ok()))),
        (.., "'") => strings(shape([]), vec![rest.to_owned().into()]),
        (.., "\"") => {
            let all: Vec<Bytes> =
                rest.trim_end_matches('"').split('|').map(|each| each.to_owned().into()).collect();
            strings(shape([all.len() as i64]), all)
        }
        _ if value.contains('{') => {
            let tensor = tensor(value);
            let (dtype, shape, content) =
                (type_code(tensor.dtype().name()), shape_of(&tensor), tensor.bytes().clone());
            Setting::Tensor(encode(&TensorProto { dtype, shape, content, ..Default::default() }))
        }
        _ => Setting::Text(value.to_owned().into()),
    }
}

/// `name = Op input ^control attribute=value`
fn node(line: &str) -> NodeDef {
    let (name, call) = line.split_once(" = ").unwrap();
    let mut words = call.split_whitespace();
    let mut node = NodeDef { name: name.into(), op: words.next().unwrap().into(), ..NodeDef::default() };
    for word in words {
        match word.split_once('=') {
            Some((name, value)) => {
                let value = encode(&AttrValue { setting: Some(setting(value)) });
                node.attributes.push(Attribute { name: name.into(), value });
            }
            None => node.inputs.push(word.into()),
        }
    }
    node
}

/// A model, whose text has these lines:
///
/// ```text
/// variable NAME TENSOR            its handle has that name too
/// input NAME TYPE <LENGTHS>
/// output TENSORS…
/// initializer NODE
/// function NAME PARAMETERS… -> RESULTS…       the nodes after it are its own, up to the next function
/// ```
struct Model {
    folder: TempDir,
    file: SavedModel,
}

impl Model {
    fn new(text: &str) -> Self {
        let (mut graph, mut signature, mut meta) =
            (GraphDef::default(), SignatureDef::default(), MetaGraphDef::default());
        let (mut functions, mut variables) = (Vec::<FunctionDef>::new(), Vec::new());
        let named = |name: &str| TensorInfo { name: name.into(), ..TensorInfo::default() };
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [_, "=", ..] => {
                    functions.last_mut().map_or(&mut graph.nodes, |last| &mut last.nodes).push(node(line))
                }
                ["variable", name, value] => variables.push((name, tensor(value))),
                ["input", name, dtype, lengths] => {
                    let Setting::Shape(shape) = setting(lengths) else { panic!("{line}") };
                    graph.nodes.push(node(&format!("{name} = Placeholder dtype=:{dtype} shape={lengths}")));
                    signature.inputs.insert(
                        name.into(),
                        TensorInfo { dtype: type_code(dtype), shape: Some(shape), ..named(name) },
                    );
                }
                ["output", ref names @ ..] => {
                    signature.outputs.extend(names.iter().map(|&name| (name.into(), named(name))))
                }
                ["initializer", name] => {
                    let nodes = Some(NodeList { names: vec![name.into()] });
                    meta.collections.insert(
                        "legacy_init_op".into(),
                        CollectionDef { nodes, assets: None }.encode_to_vec(),
                    );
                }
                ["function", name, ref rest @ ..] => functions.push(function(name, rest)),
                _ => panic!("{line}"),
            }
        }
        let mut restore = String::from("restore = NoOp");
        for (name, value) in &variables {
            let lengths: Vec<String> = value.shape().iter().map(usize::to_string).collect();
            let lines = [
                format!("{name} = VarHandleOp shared_name={name} shape=<{}>", lengths.join(",")),
                format!("{name}/key = Const value=\"{name}\""),
                format!("{name}/saved = RestoreV2 path {name}/key whole"),
                format!("{name}/restore = AssignVariableOp {name} {name}/saved"),
            ];
            graph.nodes.extend(lines.iter().map(|line| node(line)));
            restore += &format!(" ^{name}/restore");
        }
        graph.nodes.extend([&restore, "path = Placeholder", "whole = Const value=\"\""].map(node));
        graph.library = Some(FunctionLibrary { functions: functions.iter().map(encode).collect() });
        meta.saver = Some(SaverDef { filename_tensor: "path:0".into(), restore_op: "restore".into() });
        meta.signatures.insert("serving_default".into(), signature);
        meta.graph = encode(&graph);
        let model = Self {
            folder: tempfile::tempdir().unwrap(),
            file: SavedModel { version: 1, meta_graphs: vec![meta] },
        };
        model.write_checkpoint(variables);
        model
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }

    fn write_checkpoint(&self, variables: Vec<(&str, Tensor)>) {
        let (mut shard, mut rows) =
            (Vec::new(), vec![("", BundleHeader { shards: 1, is_big_endian: false }.encode_to_vec())]);
        for (name, value) in variables {
            let (dtype, shape, data) = (type_code(value.dtype().name()), shape_of(&value), value.bytes());
            let (offset, size, checksum) =
                (shard.len() as u64, data.len() as u64, masked(crc32c::crc32c(data)));
            rows.push((
                name,
                BundleEntry { dtype, shape, offset, size, checksum, ..Default::default() }.encode_to_vec(),
            ));
            shard.extend(data);
        }
        let mut index = Vec::new();
        let data = block(&mut index, &rows);
        let mut footer = [block(&mut index, &[]), block(&mut index, &[("~", data)])].concat();
        footer.resize(40, 0);
        self.write(INDEX, [index, footer, MAGIC.to_le_bytes().into()].concat());
        self.write(SHARD, shard);
    }

    fn import_with(&self, options: &Options) -> Result<Graph> {
        let folder = crate::Folder::of(&self.folder.path().join("saved_model.pb"));
        let graph = crate::import(encode(&self.file), Some(&folder), options)?.graph;
        verify(&graph).unwrap();
        Ok(graph)
    }

    fn import(&self) -> Result<Graph> {
        self.import_with(&Options::default())
    }
}

const INDEX: &str = "variables/variables.index";
const SHARD: &str = "variables/variables.data-00000-of-00001";

fn function(name: &str, words: &[&str]) -> FunctionDef {
    let arrow = words.iter().position(|&word| word == "->").unwrap();
    let results: Vec<(String, String)> =
        (0..).zip(&words[arrow + 1..]).map(|(at, &each)| (format!("r{at}"), each.into())).collect();
    let argument = |name: &str| ArgDef { name: name.into(), ..ArgDef::default() };
    let signature = OpDef {
        name: name.into(),
        inputs: words[..arrow].iter().map(|name| argument(name)).collect(),
        outputs: results.iter().map(|(name, _)| argument(name)).collect(),
        is_stateful: true,
    };
    FunctionDef { signature, results: results.into_iter().collect(), ..FunctionDef::default() }
}

/// Appends a block to a table, and returns its offset and length.
fn block(table: &mut Vec<u8>, rows: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let (start, mut place) = (table.len(), Vec::new());
    for (key, value) in rows {
        [0, key.len(), value.len()].iter().for_each(|&number| encode_varint(number as u64, table));
        table.extend([key.as_bytes(), value].concat());
    }
    table.extend([0, 0, 0, 0, 1, 0, 0, 0]);
    [start, table.len() - start].iter().for_each(|&number| encode_varint(number as u64, &mut place));
    table.push(0);
    table.extend(masked(crc32c::crc32c(&table[start..])).to_le_bytes());
    place
}

/// Makes some calls on one instance. Each is its inputs, `=>` and its outputs.
#[track_caller]
fn assert_calls(graph: &Graph, calls: &[&str]) {
    let (mut memory, tensors) =
        (Memory::default(), |list: &str| list.split_whitespace().map(tensor).collect::<Vec<_>>());
    for (inputs, outputs) in calls.iter().map(|call| call.split_once("=>").unwrap()) {
        assert_eq!(memory.interpret(graph, &tensors(inputs)).unwrap(), tensors(outputs), "for {inputs}");
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(error.to_string().contains(words), "{error:?} lacks {words:?}");
}

fn state_names(graph: &Graph) -> Vec<&str> {
    let mut names: Vec<&str> = graph.states().iter().map(|state| graph.state(state).0).collect();
    names.sort_unstable();
    names
}

/// How many times the usual number of random cases to try.
fn effort() -> usize {
    std::env::var("TENSMITH_EFFORT").map_or(1, |text| text.parse().unwrap())
}

/// A seeded source of numbers.
struct Chance(u64);

impl Chance {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
    }
}
