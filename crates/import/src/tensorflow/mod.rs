//! The importer of TensorFlow's SavedModels and frozen graphs.
//!
//! `entry` finds the signature and the initializers, `program` resolves their names, `alias` and `needs` analyse each
//! function, and `session` has the `importer` build them.

mod alias;
mod attributes;
mod branch;
mod checkpoint;
mod cut;
mod dilation;
mod entry;
mod importer;
mod item;
mod list;
mod names;
mod needs;
mod node;
mod operators;
mod program;
mod proto;
mod repeat;
mod resources;
mod session;
mod tensor;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use prost::encoding::decode_varint;
use tensmith_ir::{Result, ensure};

use self::entry::{Entry, Saved};
pub use self::operators::operator_names;
use self::program::Program;
use crate::extension::Extensions;
use crate::{Folder, Model, Options};

/// Neither format has a signature of its own, so this goes by the first fields.
pub fn recognizes(file: &[u8]) -> bool {
    is_saved_model(file) || is_graph(file)
}

/// The content of the next field, if it has this key and a length. It may be cut short.
fn field(data: &[u8], key: u8) -> Option<&[u8]> {
    let mut rest = data.strip_prefix(&[key])?;
    let length = decode_varint(&mut rest).ok()?;
    Some(&rest[..rest.len().min(length as usize)])
}

/// Version 1 and a graph, which starts with a field of its own. ONNX has its producer's name there.
fn is_saved_model(file: &[u8]) -> bool {
    let graph = field(file.strip_prefix(&[0x08, 0x01]).unwrap_or(file), 0x12);
    graph.is_some_and(|graph| matches!(graph, [0x0a | 0x12, ..]))
}

/// A node, which starts with its name.
fn is_graph(file: &[u8]) -> bool {
    field(file, 0x0a).and_then(|node| field(node, 0x0a)).is_some()
}

pub fn import(file: Bytes, folder: Option<&Folder>, options: &Options) -> Result<Model> {
    let extensions = Extensions::new(options)?;
    let (mut program, mut entry, format);
    if is_saved_model(&file) {
        let saved = Saved::read(&file)?;
        entry = saved.entry(options.signature.as_deref())?;
        let info = saved.meta.info.unwrap_or_default();
        program = Program::new(
            proto::decode(&saved.meta.graph)?,
            info.op_list.unwrap_or_default().ops,
            extensions,
        )?;
        format =
            format!("SavedModel, TensorFlow {}", info.tensorflow_version.escape_debug()).trim_end().into();
    } else {
        ensure!(options.signature.is_none(), "a frozen graph has no signatures");
        program = Program::new(proto::decode(&file)?, Vec::new(), extensions)?;
        (entry, format) = (Entry::of_graph(&program)?, "TensorFlow GraphDef".into());
    }
    if !options.outputs.is_empty() {
        cut::cut(&mut program, &mut entry, &options.outputs)?;
    }
    let graph = session::import(&mut program, &entry, folder, options)?;
    Ok(Model { graph, format, operators: program.operators })
}
