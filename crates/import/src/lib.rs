//! Readers of model files. Internal to tensmith: nothing here is a stable API.

mod checks;
mod compose;
mod cut;
mod extension;
mod feedback;
mod folder;
mod format;
mod loops;
mod onnx;
mod picture;
mod recurrent;
mod refusals;
mod signature;
mod tensorflow;
mod term;
mod tflite;

use std::collections::BTreeMap;

use bytes::Bytes;
use tensmith_ir::{Graph, Op, Result, Tensor, ensure};

pub use self::tensorflow::operator_names as tensorflow_operators;
pub use self::tflite::operator_names as tflite_operators;

pub use self::extension::HostOp;
pub use self::folder::{Folder, with_files_read};
pub use self::picture::{ChannelOrder, Filter, Fit, Picture};

/// What the user binds before the model is compiled.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `--dim`: lengths of named dimensions.
    pub dims: Vec<(String, usize)>,
    /// `--shape`: whole shapes of inputs.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// `--const`: values of inputs.
    pub constants: Vec<(String, Tensor)>,
    /// `--state`: patterns for outputs, and for the inputs that they feed.
    pub states: Vec<(String, String)>,
    /// `--signature`: which of a model's entry points to compile.
    pub signature: Option<String>,
    /// `--exact`: quantized TFLite operators round as its reference kernels do.
    pub exact: bool,
    /// `--op-library`: the names and contents of files.
    pub op_libraries: Vec<(String, Bytes)>,
    pub host_ops: Vec<HostOp>,
    /// `--image`: inputs that take pictures.
    pub pictures: Vec<Picture>,
    /// `--output`: the tensors to give, in place of the model's own outputs.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub graph: Graph,
    /// The file's format, for people: "ONNX, opset 17".
    pub format: String,
    /// The file's own operators, counted.
    pub operators: BTreeMap<String, usize>,
}

/// Reads a model in any known format. Its weights share the memory of `file`. External data is read only from
/// `folder`.
pub fn import(file: Bytes, folder: Option<&Folder>, options: &Options) -> Result<Model> {
    let mut model = if tflite::is_tflite(&file) {
        tflite::import(&file, options)?
    } else {
        format::refuse_foreign(&file)?;
        ensure!(!options.exact, "--exact is for TFLite models");
        if tensorflow::recognizes(&file) {
            tensorflow::import(file, folder, options)?
        } else {
            ensure!(options.signature.is_none(), "an ONNX model has no signatures; leave out --signature");
            onnx::import(file, folder, options)?
        }
    };
    for HostOp { name, .. } in &options.host_ops {
        // An op library may call what the model's file does not name.
        let calls = |op: &Op| matches!(op, Op::Send { call } if call.op == *name);
        let is_used =
            model.operators.contains_key(name) || model.graph.nodes().any(|(_, node)| calls(&node.op));
        ensure!(is_used, "--host-op names {name:?}, and the model has no such operator");
    }
    feedback::feed_back(&mut model.graph, &options.states).map_err(|mut error| {
        if !options.outputs.is_empty() {
            error.message += "; --output keeps only what it names, so name the state's outputs there too";
        }
        error
    })?;
    Ok(model)
}
