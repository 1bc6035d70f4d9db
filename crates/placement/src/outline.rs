//! Makes a function of each of the GPU's clusters, and a graph for the CPU that calls them.
//!
//! ```text
//!                              t = wait(send([cluster, symbols…], x))
//! a = conv(x, w)       =>      b = if receive(t, 0) { reshape(receive(t, 1)) }
//! b = pool(a)                      else { pool(conv(x, w)) }
//! ```
//!
//! The binding may decline any call, also after it has tried. The CPU then computes just that cluster, so effects
//! before it are not repeated.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{
    DType, Dim, Graph, HostCall, HostResult, NodeId, Op, Result, Rewriter, Symbol, Value, rewrite,
};

use crate::choice::Placed;
use crate::marks::Marks;
use crate::stages::for_each_symbol;

/// The host op that runs a cluster. Its results are whether it has, and then the cluster's, as vectors.
pub const GPU_OP: &str = "tensmith:webgpu";

/// A cluster as a function.
pub struct Outlined {
    pub symbols: Vec<Symbol>,
    pub parameters: Vec<Value>,
    /// In order, with the constants that they read.
    pub nodes: Vec<NodeId>,
    pub results: Vec<Value>,
    /// The quantized ops that take their float alternative.
    pub in_float: FxHashSet<NodeId>,
}

impl Outlined {
    pub(crate) fn new(marks: &Marks<'_>, ops: &[NodeId]) -> Self {
        let (graph, mut nodes) = (marks.graph, BTreeSet::from_iter(ops.iter().copied()));
        let (mut parameters, mut symbols, mut pending) = (BTreeSet::new(), BTreeSet::new(), ops.to_vec());
        while let Some(id) = pending.pop() {
            for_each_symbol(graph, &graph[id], &mut |symbol| _ = symbols.insert(symbol.clone()));
            for &input in &graph[id].inputs {
                match graph.producer_id(input) {
                    Some(producer) if nodes.contains(&producer) => {}
                    Some(producer) if marks.is_constant(input) => {
                        nodes.insert(producer);
                        pending.push(producer);
                    }
                    _ => _ = parameters.insert(input),
                }
            }
        }
        let leaves = |value: &Value| {
            marks.uses.is_yielded(*value) || marks.uses.readers(*value).iter().any(|it| !nodes.contains(it))
        };
        let is_in_float =
            |id: &NodeId| marks.op(*id).is_some_and(|op| op.gpu.as_ref().is_ok_and(|it| it.in_float));
        Self {
            symbols: symbols.into_iter().collect(),
            parameters: parameters.into_iter().collect(),
            results: ops.iter().map(|&id| graph[id].output()).filter(leaves).collect(),
            in_float: ops.iter().copied().filter(is_in_float).collect(),
            nodes: nodes.into_iter().collect(),
        }
    }
}

/// What to build in the turn of a stretch's last node.
enum Part<'p> {
    Cpu(&'p [NodeId]),
    Gpu(&'p [NodeId], usize),
}

pub fn outline(marks: &Marks<'_>, stretches: &[Placed<'_>]) -> Result<(Graph, Vec<Outlined>)> {
    let (graph, mut clusters) = (marks.graph, Vec::new());
    let mut turns: FxHashMap<NodeId, Vec<Part<'_>>> = FxHashMap::default();
    for Placed { stretch, stages } in stretches {
        let parts = turns.entry(stretch.nodes[stretch.nodes.len() - 1]).or_default();
        for (stage, nodes) in stages.iter().enumerate() {
            parts.push(if stage % 2 == 1 { Part::Gpu(nodes, clusters.len()) } else { Part::Cpu(nodes) });
            clusters.extend((stage % 2 == 1).then(|| Outlined::new(marks, nodes)));
        }
    }
    let split = rewrite(graph, &mut |rewriter: &mut Rewriter<'_>, id: NodeId| {
        turns.get(&id).into_iter().flatten().try_for_each(|part| match *part {
            Part::Cpu(nodes) => nodes.iter().try_for_each(|&each| {
                rewriter.set_location(graph[each].location.clone());
                rewriter.copy(each)
            }),
            Part::Gpu(ops, number) => call(rewriter, ops, number, &clusters[number]),
        })
    })?;
    Ok((split, clusters))
}

fn call(rewriter: &mut Rewriter<'_>, ops: &[NodeId], number: usize, cluster: &Outlined) -> Result<()> {
    let graph = rewriter.old;
    rewriter.set_location(graph[ops[0]].location.clone());
    let symbols = cluster.symbols.iter().map(|symbol| rewriter.map_dim(&symbol.clone().into()));
    let header: Vec<Dim> = [number.into()].into_iter().chain(symbols).collect();
    let operands = [vec![rewriter.dims(header)?], rewriter.get_all(&cluster.parameters)?].concat();

    let vectors =
        cluster.results.iter().map(|&value| HostResult { dtype: graph.dtype(value), shape: vec![-1] });
    let results: Vec<_> =
        [HostResult { dtype: DType::Bool, shape: Vec::new() }].into_iter().chain(vectors).collect();
    let call = HostCall { op: GPU_OP.into(), attributes: "{}".into(), results: results.len() };
    let ticket = rewriter.push(Op::Send { call }, &operands)?;
    let ticket = rewriter.push(Op::Wait { results: results.clone() }, &[ticket])?;
    let receive = |(position, result)| rewriter.push(Op::Receive { position, result }, &[ticket]);
    let received = results.into_iter().enumerate().map(receive).collect::<Result<Vec<_>>>()?;

    // Inside a branch there is only the builder, so all is mapped to the new graph first.
    let shapes: Vec<_> =
        cluster.results.iter().map(|&value| rewriter.map_shape(graph.shape(value))).collect();
    let mapped: Vec<Op> = ops.iter().map(|&id| rewriter.map_op(&graph[id].op)).collect();
    let is_outside =
        |value: &Value| graph.producer_id(*value).is_none_or(|id| ops.binary_search(&id).is_err());
    let outside = ops.iter().flat_map(|&id| &graph[id].inputs).copied().filter(is_outside);
    let mut values = outside.map(|old| Ok((old, rewriter.get(old)?))).collect::<Result<FxHashMap<_, _>>>()?;
    let joined = rewriter.branch(received[0], |builder, has_run| {
        if has_run {
            return received[1..]
                .iter()
                .zip(&shapes)
                .map(|(&it, shape)| builder.reshape(it, shape.clone()))
                .collect();
        }
        for (node, op) in ops.iter().map(|&id| &graph[id]).zip(&mapped) {
            builder.set_location(node.location.clone());
            let inputs: Vec<Value> = node.inputs.iter().map(|input| values[input]).collect();
            values.insert(node.output(), builder.push(op.clone(), &inputs)?);
        }
        Ok(cluster.results.iter().map(|result| values[result]).collect())
    })?;
    cluster.results.iter().zip(joined).for_each(|(&old, new)| rewriter.set(old, new));
    Ok(())
}
