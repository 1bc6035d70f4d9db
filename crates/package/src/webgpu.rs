//! What `--devices webgpu,cpu` adds to a WebAssembly package. No other package carries any of it.

use serde_json::json;

use crate::Package;
use crate::wasm::script::link;
use crate::wasm::{SCRIPT, TYPES};

/// They follow the modules that every package has.
const MODULES: &[&str] = &[
    include_str!("../js/webgpu/context.js"),
    include_str!("../js/webgpu/cluster.js"),
    include_str!("../js/webgpu/accelerator.js"),
];
const API: &str = include_str!("../js/webgpu/api.d.ts");

/// `op` is the host op by which the package's code offers a cluster, and `plan` an expression for what the GPU does.
pub fn add_to(package: &mut Package, op: &str, plan: &str) {
    let script = format!("const GPU_OP = {};\nconst GPU_PLAN = {plan};\n{}", json!(op), link(MODULES));
    for (name, content) in &mut package.files {
        let addition = match name.as_str() {
            SCRIPT => script.clone(),
            TYPES => format!("\n{API}"),
            _ => continue,
        };
        let before = content.clone();
        *content = crate::Content::streamed(before.size() + addition.len() as u64, move |file| {
            before.write_to(file)?;
            file.write_all(addition.as_bytes())
        });
    }
}
