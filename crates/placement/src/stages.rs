//! Orders the nodes so that the GPU's form as few clusters as can be.

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{Dim, Graph, Node, NodeId, Op, Region, Symbol};

/// Nodes of one region with no `if` or `while` among them, or one of those alone.
pub struct Stretch<'g> {
    pub nodes: &'g [NodeId],
    /// The `if` or `while` whose region it is in.
    pub within: Option<NodeId>,
}

/// The nodes that run together, in their order. The GPU has the odd stages, and each is one submission.
pub type Stages = Vec<Vec<NodeId>>;

/// All of a graph's, in the order in which they begin.
pub fn stretches(graph: &Graph) -> Vec<Stretch<'_>> {
    fn visit<'g>(graph: &'g Graph, region: &'g Region, within: Option<NodeId>, all: &mut Vec<Stretch<'g>>) {
        let is_plain = |id: &NodeId| graph[*id].regions.is_empty();
        for nodes in region.nodes.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            all.push(Stretch { nodes, within });
            graph[nodes[0]].regions.iter().for_each(|inner| visit(graph, inner, Some(nodes[0]), all));
        }
    }
    let mut all = Vec::new();
    visit(graph, graph.main(), None, &mut all);
    all
}

/// Visits the symbols in a node's attributes and types.
pub fn for_each_symbol(graph: &Graph, node: &Node, visit: &mut dyn FnMut(&Symbol)) {
    let shapes = node.inputs.iter().chain(&node.outputs).flat_map(|&value| graph.shape(value));
    node.op.dims().iter().chain(shapes).for_each(|dim: &Dim| dim.for_each_symbol(visit));
}

/// Gives each node the first stage of its device in which all that it needs is there: its operands, its symbols, the
/// guards on those, and any earlier effect. So no two clusters need each other.
pub fn stages(graph: &Graph, nodes: &[NodeId], on_gpu: &FxHashSet<NodeId>) -> Stages {
    let (mut of_node, mut of_symbol) =
        (FxHashMap::<NodeId, usize>::default(), FxHashMap::<u32, usize>::default());
    let (mut stages, mut effects) = (Stages::new(), 0);
    for &id in nodes {
        let (node, mut symbols) = (&graph[id], Vec::new());
        for_each_symbol(graph, node, &mut |symbol| symbols.push(symbol.id()));
        let operands = node.inputs.iter().filter_map(|&input| of_node.get(&graph.producer_id(input)?));
        let mut stage =
            operands.chain(symbols.iter().filter_map(|it| of_symbol.get(it))).copied().max().unwrap_or(0);
        stage += usize::from((stage % 2 == 1) != on_gpu.contains(&id));
        // A `wait` stays with its `send`, since no other call may come between them.
        if node.op.has_effects() && !matches!(node.op, Op::Wait { .. }) {
            stage = stage.max(effects);
            effects = stage;
        }
        let guarded = symbols.into_iter().filter(|_| matches!(node.op, Op::Guard { .. }));
        of_symbol.extend(guarded.chain(node.defines.iter().map(Symbol::id)).map(|symbol| (symbol, stage)));
        of_node.insert(id, stage);
        stages.resize(stages.len().max(stage + 1), Vec::new());
        stages[stage].push(id);
    }
    stages
}
