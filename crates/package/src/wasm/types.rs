//! `model.d.ts`: the API's declarations, with the model's own names.

use serde_json::json;

use super::{BANNER, literal};
use crate::{Manifest, TensorInfo};

const API: &str = include_str!("../../js/api.d.ts");

pub fn declarations(manifest: &Manifest) -> String {
    let lines = API.lines().map(|line| match line {
        "export type Inputs = Record<string, Tensor>;" => tensors("Inputs", &manifest.inputs, is_picture),
        "export type Outputs = Record<string, Tensor>;" => tensors("Outputs", &manifest.outputs, |_| false),
        "export type State = Record<string, Tensor>;" => tensors("State", &manifest.state, |_| false),
        "export type HostOps = Record<string, HostOp>;" => {
            object("HostOps", manifest.host_ops.iter().map(|op| member(op, "HostOp")))
        }
        _ => line.to_owned(),
    });
    format!("{BANNER}{}\n", lines.collect::<Vec<_>>().join("\n"))
}

/// Whether rows of pixels fit it.
fn is_picture(input: &TensorInfo) -> bool {
    input.element_type == "uint8" && input.dims.len() == 3
}

/// An editor shows each tensor's dims, from its comment.
fn tensors(name: &str, tensors: &[TensorInfo], is_picture: fn(&TensorInfo) -> bool) -> String {
    let members = tensors.iter().map(|tensor| {
        let dims = literal(&json!(tensor.dims)).replace(',', ", ").replace("*/", "*\\/");
        let picture = if is_picture(tensor) { " | Picture" } else { "" };
        let ty = format!("Tensor<\"{}\">{picture}", tensor.element_type);
        format!("  /** Its dims are {dims}. */\n{}", member(&tensor.name, &ty))
    });
    object(name, members)
}

fn member(name: &str, ty: &str) -> String {
    format!("  {}: {ty};\n", literal(&json!(name)))
}

fn object(name: &str, members: impl Iterator<Item = String>) -> String {
    format!("export type {name} = {{\n{}}};", members.collect::<String>())
}
