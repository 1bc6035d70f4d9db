//! A plan as a JavaScript expression. `package/js/webgpu/plan.d.ts` describes it.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tensmith_ir::{Dim, Error, Result};

use crate::plan::{Cluster, Plan, Resource, Step};

/// The expressions of a cluster that depend on its symbols.
#[derive(Default)]
struct Sizes {
    positions: FxHashMap<Dim, usize>,
    list: Vec<Dim>,
}

impl Sizes {
    /// A number, or else its position among the expressions, as a string.
    fn of(&mut self, dim: &Dim) -> Value {
        if let Some(constant) = dim.constant() {
            return json!(constant);
        }
        let position = self.positions.entry(dim.clone()).or_insert_with(|| {
            self.list.push(dim.clone());
            self.list.len() - 1
        });
        json!(position.to_string())
    }

    fn all<'d>(&mut self, dims: impl IntoIterator<Item = &'d Dim>) -> Value {
        dims.into_iter().map(|dim| self.of(dim)).collect()
    }

    fn step(&mut self, step: &Step) -> Value {
        let binding = |resource: &Resource| match *resource {
            Resource::Status => json!(0),
            Resource::Buffer(buffer) => json!(1 + buffer),
            Resource::Weights(buffer) => json!(-1 - buffer as i64),
        };
        let mut object = json!({
            "shader": step.shader,
            "workgroups": self.of(&step.workgroups),
            "bindings": step.bindings.iter().map(binding).collect::<Value>(),
            "sizes": self.all(&step.arguments),
        });
        if let Some(condition) = &step.only_if {
            object["ifAtMost"] = self.all(condition.operands());
        }
        object
    }
}

impl Cluster {
    fn script(&self) -> Result<String> {
        let mut sizes = Sizes::default();
        let output = |it: &crate::plan::Output| json!({ "buffer": 1 + it.buffer, "type": it.dtype.numpy_name(), "count": sizes.of(&it.count) });
        let outputs: Value = self.outputs.iter().map(output).collect();
        let buffers: Value = self.buffers.iter().map(|tensors| sizes.all(tensors)).collect();
        let steps: String = self.steps.iter().map(|step| format!("{},\n", sizes.step(step))).collect();
        if !sizes.list.iter().all(Dim::is_valid) {
            return Err(Error::limit(
                "the arithmetic on the GPU's shapes is too involved; bind dimensions with --dim",
            ));
        }
        let name = |symbol: &tensmith_ir::Symbol| {
            let position = self.symbols.iter().position(|(known, _)| known == symbol);
            format!("s[{}]", position.expect("a cluster takes every symbol that it mentions"))
        };
        let expressions: Vec<String> = sizes.list.iter().map(|dim| dim.to_text(&name)).collect();
        Ok(format!(
            "{{\ntypical: {},\nsizes: (s, {{ div, min, max, broadcast }}) => [{}],\n\
             buffers: {buffers},\ninputs: {},\noutputs: {outputs},\nsteps: [\n{steps}]}},\n",
            self.symbols.iter().map(|(_, typical)| *typical).collect::<Value>(),
            expressions.join(", "),
            self.inputs.iter().map(|buffer| 1 + buffer).collect::<Value>(),
        ))
    }
}

impl Plan {
    /// It holds no text from the model.
    pub fn script(&self) -> Result<String> {
        let shaders: String = self.shaders.iter().map(|text| format!("`{text}`,\n")).collect();
        let parts = |parts: &Vec<crate::plan::Part>| {
            parts.iter().map(|it| json!([it.position, it.bytes])).collect::<Value>()
        };
        let weights: Value = self.weights.iter().map(parts).collect();
        let clusters: String = self.clusters.iter().map(Cluster::script).collect::<Result<_>>()?;
        Ok(format!("{{\nshaders: [\n{shaders}],\nweights: {weights},\nclusters: [\n{clusters}]}}"))
    }
}
