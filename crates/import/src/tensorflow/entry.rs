//! Finds where a model starts: what initializes it, and the tensors that are its inputs and outputs.

use bytes::Bytes;
use rustc_hash::FxHashSet;
use tensmith_ir::{DType, Error, Result, ensure};

use super::attributes::{Attributes, missing};
use super::names::Reference;
use super::program::{Function, Program};
use super::proto::{CollectionDef, MetaGraphDef, SavedModel, ShapeProto, SignatureDef, TensorInfo, decode};
use super::tensor::{STRING, number_type, partial_shape};
use crate::signature::{Input, Length, list};

const INITIALIZER: &str = "__saved_model_init_op";
const DEFAULT_SIGNATURE: &str = "serving_default";

#[derive(Default)]
pub struct Entry {
    /// With the users' names for them.
    pub inputs: Vec<(String, TensorInfo)>,
    pub outputs: Vec<(String, TensorInfo)>,
    /// Lists of nodes, which run one after another when the model is loaded.
    pub initializers: Vec<Vec<String>>,
    /// The tensors that are fed to those, and the paths that they hold.
    pub paths: Vec<(String, String)>,
}

/// A SavedModel's graph for serving.
pub struct Saved {
    pub meta: MetaGraphDef,
}

impl Saved {
    pub fn read(file: &Bytes) -> Result<Self> {
        let mut graphs = decode::<SavedModel>(file)?.meta_graphs;
        ensure!(!graphs.is_empty(), "the SavedModel has no graph");
        let tags = |graph: &MetaGraphDef| graph.info.as_ref().map_or(Vec::new(), |info| info.tags.clone());
        let plain = graphs.iter().position(|graph| tags(graph) == ["serve"]);
        let serving =
            plain.or_else(|| graphs.iter().position(|graph| tags(graph).iter().any(|tag| tag == "serve")));
        Ok(Self { meta: graphs.swap_remove(serving.unwrap_or(0)) })
    }

    fn collection(&self, name: &str) -> Result<CollectionDef> {
        decode(&self.meta.collections.get(name).cloned().unwrap_or_default().into())
    }

    fn signature(&self, name: Option<&str>) -> Result<&SignatureDef> {
        let all = &self.meta.signatures;
        let names: Vec<&str> =
            all.keys().map(String::as_str).filter(|name| !name.starts_with("__saved_model_")).collect();
        let name = name.unwrap_or(if let [only] = names[..] { only } else { DEFAULT_SIGNATURE });
        ensure!(
            !names.is_empty(),
            "the SavedModel has no signature; give `signatures` to tf.saved_model.save"
        );
        ensure!(
            names.contains(&name),
            "the model has no signature {name:?}; choose one with --signature: {}",
            list(names.iter().copied())
        );
        Ok(&all[name])
    }

    pub fn entry(&self, signature: Option<&str>) -> Result<Entry> {
        let SignatureDef { inputs, outputs } = self.signature(signature)?.clone();
        if let Some((name, _)) = inputs.iter().chain(&outputs).find(|(_, tensor)| tensor.name.is_empty()) {
            return Err(Error::unsupported(format!(
                "{name:?} is sparse or ragged, and only dense tensors are supported"
            )));
        }
        let mut entry =
            Entry { inputs: Vec::from_iter(inputs), outputs: Vec::from_iter(outputs), ..Entry::default() };
        if let Some(saver) = self.meta.saver.as_ref().filter(|saver| !saver.restore_op.is_empty()) {
            entry.initializers.push(vec![saver.restore_op.clone()]);
            entry.paths.push((saver.filename_tensor.clone(), "variables/variables".into()));
        }
        let declared = self.meta.signatures.get(INITIALIZER).and_then(|each| each.outputs.get(INITIALIZER));
        let mut initializers: Vec<String> = declared.map(|tensor| tensor.name.clone()).into_iter().collect();
        for name in ["saved_model_main_op", "legacy_init_op", "table_initializer"] {
            if initializers.is_empty() {
                initializers = self.collection(name)?.nodes.unwrap_or_default().names;
            }
        }
        entry.initializers.push(initializers);
        let collected = self.collection("saved_model_assets")?.assets.unwrap_or_default().entries;
        for asset in collected.into_iter().filter_map(|packed| packed.asset).chain(self.meta.assets.clone()) {
            entry.paths.push((asset.tensor.unwrap_or_default().name, format!("assets/{}", asset.filename)));
        }
        Ok(entry)
    }
}

impl Entry {
    /// A frozen graph's inputs are its placeholders, and its outputs the nodes that give what nothing reads.
    pub fn of_graph(program: &Program) -> Result<Self> {
        let inputs = program.nodes.iter().flat_map(|node| &node.inputs);
        let read: FxHashSet<&str> =
            inputs.filter(|name| !name.starts_with('^')).map(|name| Reference::parse(name).node).collect();
        let awaited: FxHashSet<&str> = program
            .nodes
            .iter()
            .flat_map(|node| &node.inputs)
            .filter_map(|name| name.strip_prefix('^'))
            .collect();
        let (mut entry, mut tables) = (Self::default(), Vec::new());
        for node in &program.nodes {
            let (name, op) = (node.name.clone(), node.op.as_str());
            let is_unread = !read.contains(name.as_str()) && !awaited.contains(name.as_str());
            let mut tensor = TensorInfo { name: name.clone(), ..TensorInfo::default() };
            if op.starts_with("InitializeTable") || op.starts_with("LookupTableImport") {
                tables.push(name);
            } else if matches!(op, "Placeholder" | "PlaceholderV2") && read.contains(name.as_str()) {
                let attributes = Attributes::of(node);
                tensor.dtype = attributes.type_code("dtype")?.ok_or_else(|| missing("dtype"))?;
                tensor.shape = attributes.shape("shape")?;
                entry.inputs.push((name, tensor));
            } else if is_unread
                && !node.inputs.is_empty()
                && !matches!(op, "NoOp" | "Const" | "Assert" | "SaveV2")
                && !op.starts_with("Assign")
            {
                entry.outputs.push((name, tensor));
            }
        }
        entry.initializers.push(tables);
        Ok(entry)
    }

    /// What computes the outputs from the inputs.
    pub fn part(&self, program: &mut Program) -> Result<Function> {
        let [feeds, fetches] = [&self.inputs, &self.outputs]
            .map(|all| all.iter().map(|(_, tensor)| tensor.name.as_str()).collect());
        program.part(feeds, fetches, Vec::new())
    }

    pub fn declared_inputs(&self) -> Result<Vec<Input<'_>>> {
        let inputs = self.inputs.iter().map(|(name, tensor)| {
            input(name, tensor).map_err(|error| Error::new(error.kind, format!("input {name:?}: {error}")))
        });
        inputs.collect()
    }
}

fn input<'a>(name: &'a str, tensor: &TensorInfo) -> Result<Input<'a>> {
    let dtype = if tensor.dtype == STRING { DType::Char } else { number_type(tensor.dtype)? };
    let length = |(axis, length): (usize, Option<usize>)| {
        length.map_or_else(|| Length::anonymous(name, axis), Length::Fixed)
    };
    let shape =
        partial_shape(tensor.shape.as_ref().unwrap_or(&ShapeProto { dims: Vec::new(), unknown_rank: true }))?;
    let shape = shape.map(|shape| shape.into_iter().enumerate().map(length).collect());
    Ok(Input { name, dtype, shape, quantization: None })
}
