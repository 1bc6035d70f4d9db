//! Finds attention: two matrix products with a softmax between them.
//!
//! Needs `simplify`. Afterwards it is one op, provided that nothing else reads the scores or the weights. Any
//! elementwise ops on either side of the softmax become its formulas, and so do factors on the queries and
//! keys.
//!
//! ```text
//! s = add(mul(matmul(q, transpose(k)), 0.125), mask)
//! p = softmax(s)                                          =>      y = attention(q, k, v, mask)
//! y = matmul(p, v)
//! ```

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tensmith_ir::{Builder, DType, Dim, Function, Graph, NodeId, Op, Result, Rewriter, Uses, Value};

use crate::dead_code::transform;
use crate::draft::Draft;
use crate::pattern::{Regions, merged_location, scalar, with_number};

/// How many nodes may lie on each side of the softmax.
const NODES: usize = 24;
/// How many views and factors are looked through, before the queries and the keys.
const FACTOR_DEPTH: usize = 4;

pub fn recognize_attention(graph: &Graph) -> Result<Graph> {
    let finder = Finder { graph, uses: graph.uses(), regions: Regions::of(graph) };
    let found: FxHashMap<NodeId, Attention> = graph
        .nodes()
        .filter_map(|(id, _)| finder.attention(id))
        .map(|found| (found.weights.end, found))
        .collect();
    transform(graph, &mut |rewriter: &mut Rewriter<'_>, id: NodeId| match found.get(&id) {
        Some(attention) => attention.build(rewriter),
        None => rewriter.copy(id),
    })
}

/// Elementwise nodes and reshapes that lead from one matrix to another, which only the node `end` reads.
struct Path {
    start: NodeId,
    nodes: Vec<NodeId>,
    end: NodeId,
}

struct Attention {
    /// From the first product to the softmax.
    scores: Path,
    /// From the softmax to the second product.
    weights: Path,
}

struct Finder<'a> {
    graph: &'a Graph,
    uses: Uses,
    regions: Regions,
}

impl Finder<'_> {
    /// The attention whose first product is this node.
    fn attention(&self, first: NodeId) -> Option<Attention> {
        let graph = self.graph;
        let is_product = |id: NodeId| graph[id].op == Op::MatMul && graph[id].inputs.len() == 2;
        // A product with constant weights is faster on its own, because they are packed.
        if !is_product(first) || graph.as_constant(graph[first].inputs[1]).is_some() {
            return None;
        }
        let matrix = matrix(graph.shape(graph[first].output()))?;
        let scores = self.path(first, &|site| self::matrix(site) == Some(matrix))?;
        let softmax = &graph[scores.end];
        if softmax.op != (Op::Softmax { axis: graph.rank(softmax.inputs[0]) - 1 }) {
            return None;
        }
        let weights = self.path(scores.end, &|_| false).filter(|weights| is_product(weights.end))?;
        // An operand that is read at two shapes may mean different elements at each.
        let sites =
            scores.nodes.iter().flat_map(|&id| graph[id].inputs.iter().map(move |&input| (input, id)));
        let mut shapes = FxHashMap::default();
        for (input, id) in sites.filter(|&(input, id)| graph.rank(input) > 0 && Draft::accepts(&graph[id].op))
        {
            let shape = graph.shape(graph[id].output());
            if *shapes.entry(input).or_insert(shape) != shape {
                return None;
            }
        }
        let (shares, result) =
            (graph.shape(graph[weights.end].inputs[0]), graph.shape(graph[weights.end].output()));
        (self::matrix(shares) == Some(matrix) && batch(shares) == batch(result))
            .then_some(Attention { scores, weights })
    }

    /// Follows all that reads a node's result. `allows` says at which shapes a node may read other tensors
    /// too.
    fn path(&self, start: NodeId, allows: &dyn Fn(&[Dim]) -> bool) -> Option<Path> {
        let graph = self.graph;
        let mut value = graph[start].output();
        let row = graph.shape(value).last();
        let (mut values, mut nodes, mut pending) = (Vec::new(), Vec::new(), BTreeSet::new());
        loop {
            let readers = self.uses.readers(value);
            if self.uses.is_yielded(value)
                || nodes.len() + readers.len() > NODES
                || graph.shape(value).last() != row
            {
                return None;
            }
            values.push(value);
            pending.extend(readers.iter().copied());
            let id = pending.pop_first().filter(|&id| self.regions.same(start, id))?;
            let node = &graph[id];
            if !Draft::accepts(&node.op) && !matches!(node.op, Op::Reshape { .. }) {
                let floats =
                    [graph[start].output(), value].iter().all(|&each| graph.dtype(each) == DType::F32);
                let alone =
                    node.inputs[0] == value && !node.inputs[1..].iter().any(|input| values.contains(input));
                return (pending.is_empty() && alone && floats).then_some(Path { start, nodes, end: id });
            }
            let shape = graph.shape(node.output());
            let fits = |input: &Value| match values.contains(input) {
                true => graph.shape(*input) == shape,
                false => scalar(graph, *input).is_some() || allows(shape),
            };
            if Draft::accepts(&node.op) && !node.inputs.iter().all(fits) {
                return None;
            }
            nodes.push(id);
            value = node.output();
        }
    }
}

fn matrix(shape: &[Dim]) -> Option<&[Dim; 2]> {
    shape.last_chunk()
}

fn batch(shape: &[Dim]) -> &[Dim] {
    &shape[..shape.len() - 2]
}

impl Attention {
    fn build(&self, rewriter: &mut Rewriter<'_>) -> Result<()> {
        let graph = rewriter.old;
        let (first, last) = (&graph[self.scores.start], &graph[self.weights.end]);
        let nodes = [self.scores.start, self.scores.end, self.weights.end].into_iter();
        rewriter.set_location(merged_location(
            graph,
            nodes.chain(self.scores.nodes.iter().chain(&self.weights.nodes).copied()),
        ));

        let mut factor = 1.0;
        let queries = without_factors(rewriter, first.inputs[0], &mut factor, FACTOR_DEPTH)?;
        let keys = without_factors(rewriter, first.inputs[1], &mut factor, FACTOR_DEPTH)?;
        let keys = rewriter.transpose_matrices(keys)?;
        let (scores, weights) = (self.scores.draft(graph, factor), self.weights.draft(graph, 1.0));

        // Each operand comes with the result of the node that reads it, whose leading axes it is broadcast
        // to.
        let mut operands = vec![
            (queries, first.output()),
            (keys, first.output()),
            (rewriter.get(last.inputs[1])?, last.output()),
        ];
        for (old, new) in scores.operands().skip(1).zip(scores.build_operands(rewriter, 1)?) {
            let mut readers =
                self.scores.nodes.iter().map(|&id| &graph[id]).filter(|node| node.inputs.contains(&old));
            operands.extend(readers.next().map(|reader| (new, reader.output())));
        }
        // The first mask chooses the leading axes, so that it need not be expanded.
        let leading = |rewriter: &Rewriter<'_>, site: Value| rewriter.map_shape(batch(graph.shape(site)));
        let common = leading(rewriter, operands.get(3).unwrap_or(&operands[0]).1);
        let mut inputs = Vec::new();
        for (operand, site) in operands {
            let own = leading(rewriter, site);
            inputs.push(regroup(rewriter, operand, &own, &common)?);
        }
        let all_queries = with_batch(&common, rewriter.shape(inputs[0]));
        inputs[0] = rewriter.broadcast(inputs[0], all_queries)?;

        let op = Op::Attention {
            scores: scores.formula(self.scores.result(graph)),
            weights: weights.formula(self.weights.result(graph)),
            rounded: false,
        };
        let (result, shape) = (rewriter.push(op, &inputs)?, rewriter.map_shape(graph.shape(last.output())));
        let result = rewriter.reshape(result, shape)?;
        rewriter.set(last.output(), result);
        Ok(())
    }
}

impl Path {
    fn result(&self, graph: &Graph) -> Value {
        graph[self.end].inputs[0]
    }

    /// Its work, on `factor` times its first matrix.
    fn draft(&self, graph: &Graph, factor: f32) -> Draft {
        let start = graph[self.start].output();
        let mut draft = Draft::of(graph, start);
        if factor != 1.0 {
            draft.scale(start, factor.into());
        }
        self.nodes.iter().for_each(|&id| draft.add(graph, &graph[id]));
        draft
    }
}

/// The new value for an old one, but for the numbers that it is multiplied by, which join `factor`.
fn without_factors(rewriter: &mut Rewriter<'_>, old: Value, factor: &mut f32, depth: usize) -> Result<Value> {
    let graph = rewriter.old;
    let Some(node) = graph.producer(old).filter(|_| depth > 0) else { return rewriter.get(old) };
    if let Some((inner, number)) = with_number(graph, old, Function::Mul)
        && (*factor * number as f32).is_normal()
    {
        *factor *= number as f32;
        return without_factors(rewriter, inner, factor, depth - 1);
    }
    if matches!(node.op, Op::Transpose { .. } | Op::Reshape { .. }) {
        let inner = without_factors(rewriter, node.inputs[0], factor, depth - 1)?;
        if inner != rewriter.get(node.inputs[0])? {
            let view = rewriter.map_op(&node.op);
            return rewriter.push(view, &[inner]);
        }
    }
    rewriter.get(old)
}

fn with_batch(leading: &[Dim], matrices: &[Dim]) -> Vec<Dim> {
    [leading, &matrices[matrices.len() - 2..]].concat()
}

/// Takes matrices that broadcast to the leading axes `from`, and gives ones that broadcast to `to`.
fn regroup(builder: &mut Builder, value: Value, from: &[Dim], to: &[Dim]) -> Result<Value> {
    let value = builder.with_rank(value, from.len() + 2)?;
    let shape = builder.shape(value).to_vec();
    if from == to {
        Ok(value)
    } else if batch(&shape).iter().all(Dim::is_one) {
        builder.reshape(value, with_batch(&vec![Dim::ONE; to.len()], &shape))
    } else {
        let all = builder.broadcast(value, with_batch(from, &shape))?;
        builder.reshape(all, with_batch(to, &shape))
    }
}
