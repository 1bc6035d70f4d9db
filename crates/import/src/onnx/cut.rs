//! `--output`: keeps the nodes and inputs of the main graph that some of its tensors need.

use rustc_hash::FxHashSet;
use tensmith_ir::Result;

use super::plan::Plan;
use super::proto::{GraphProto, NodeProto, ValueInfo};

/// No node may have been marked for its effects yet.
pub fn cut(graph: &mut GraphProto, outputs: &[String]) -> Result<()> {
    let inputs = graph.input.iter().map(|input| input.name.as_str());
    let tensors = || inputs.clone().chain(graph.node.iter().flat_map(NodeProto::outputs));
    let known: FxHashSet<&str> = tensors().chain(graph.output.iter().map(|it| it.name.as_str())).collect();
    if let Some(name) = outputs.iter().find(|name| !known.contains(name.as_str())) {
        return Err(crate::cut::unknown(name, tensors()));
    }
    graph.output = outputs.iter().map(|name| ValueInfo { name: name.clone(), r#type: None }).collect();
    let plan = Plan::of_graph(graph)?;
    let inputs = graph.input.iter().filter(|input| plan.needs(&input.name, 0)).cloned().collect();
    (graph.input, graph.node) = (inputs, plan.steps.iter().map(|step| step.node.clone()).collect());
    Ok(())
}
