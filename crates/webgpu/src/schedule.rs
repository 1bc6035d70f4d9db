//! Walks a cluster in order, and has a generator add the steps for each node.

use rustc_hash::FxHashMap;
use tensmith_ir::{Error, Expr, Formula, Graph, NodeId, Op, Result, Uses, Value};
use tensmith_lower::shared::{Base, Conv, Decoded, Tail, View, Wanted, is_tied};
use tensmith_placement::Outlined;

use crate::kernels::Arithmetic;
use crate::plan::Output;
use crate::planner::Planner;

struct Scheduler<'s, 'a> {
    graph: &'s Graph,
    uses: &'s Uses,
    cluster: &'s Outlined,
    planner: &'s mut Planner<'a>,
    views: FxHashMap<Value, View>,
}

pub fn cluster(graph: &Graph, uses: &Uses, cluster: &Outlined, planner: &mut Planner<'_>) -> Result<()> {
    let typical =
        |symbol: &tensmith_ir::Symbol| (symbol.clone(), planner.typical(&symbol.clone().into()) as i64);
    planner.cluster.symbols = cluster.symbols.iter().map(typical).collect();
    let mut views = FxHashMap::default();
    for &parameter in &cluster.parameters {
        let view = planner.buffer(graph.dtype(parameter), graph.shape(parameter));
        planner.cluster.inputs.extend(view.buffer().map(|id| id.0));
        views.insert(parameter, view);
    }
    let mut scheduler = Scheduler { graph, uses, cluster, planner, views };
    for &id in &cluster.nodes {
        let view = scheduler.node(id).map_err(|error| error.at(&graph[id].location))?;
        scheduler.views.insert(graph[id].output(), view);
    }
    let mut views = scheduler.views;
    for result in &cluster.results {
        let mut view = views.remove(result).expect("a result is computed in its cluster");
        if view.buffer().is_none() || !view.is_dense() || !view.address.offset.is_zero() {
            view = planner.copy(&view, view.dtype);
        }
        let buffer = view.buffer().expect("a copy is a buffer").0;
        planner.cluster.outputs.push(Output { buffer, dtype: view.dtype, count: view.count() });
    }
    planner.end_cluster();
    Ok(())
}

impl Scheduler<'_, '_> {
    fn node(&mut self, id: NodeId) -> Result<View> {
        let (graph, planner) = (self.graph, &mut *self.planner);
        let (node, in_float) = (&graph[id], self.cluster.in_float.contains(&id));
        let (dtype, shape) = (graph.dtype(node.output()), graph.shape(node.output()));
        if let Op::Decode { .. } = node.op {
            let decoded = Decoded::of(graph, self.uses, node.output()).expect("others have been expanded");
            return Ok(View::dense(Base::Decoded(decoded.into()), dtype, shape.to_vec()));
        }
        let mut inputs: Vec<View> = node.inputs.iter().map(|input| self.views[input].clone()).collect();
        let tail = &match &node.op {
            Op::Fused { arity, epilogue, .. } => {
                Tail { formula: epilogue.clone(), operands: inputs.split_off(*arity) }
            }
            _ => Tail::default(),
        };
        let has_bytes = inputs.first().is_some_and(|first| first.dtype.is_integer());
        let arithmetic = if has_bytes && !in_float { Arithmetic::Bytes } else { Arithmetic::Float };
        let into_buffer = |planner: &mut Planner<'_>, fill: &dyn Fn(&mut Planner<'_>, &View)| {
            let result = planner.buffer(dtype, shape);
            fill(planner, &result);
            result
        };
        Ok(match node.op.unfused() {
            Op::Constant { value } => View::constant(value.clone()),
            Op::RoundBlocks if in_float => inputs[0].clone(),
            Op::RoundBlocks => planner.round_blocks(&inputs[0]),

            Op::Apply { function } => planner.map(&Formula::of(*function), &inputs, dtype, shape),
            Op::Cast { to } => planner.map(
                &Formula { lines: vec![Expr::Operand(0), Expr::Cast(0, *to)] },
                &inputs,
                dtype,
                shape,
            ),
            Op::Map { formula } => planner.map(formula, &inputs, dtype, shape),

            Op::Bitcast { to } => planner.copy(&inputs[0], *to),
            Op::Reshape { .. } => planner.reshape(&inputs[0], shape),
            Op::Transpose { order } => inputs[0].transposed(order),
            Op::Broadcast { .. } => inputs[0].broadcast(shape),
            Op::Slice { spans } => {
                spans.iter().enumerate().fold(inputs[0].clone(), |view, (axis, span)| view.sliced(axis, span))
            }
            Op::Concat { axis } => planner.concat(&inputs, *axis),
            Op::Pad { before, value, .. } => planner.pad(&inputs[0], before, shape, *value),
            Op::Gather { .. } if matches!(inputs[0].address.base, Base::Decoded(_)) => {
                let last = inputs[1].rank();
                let order: Vec<usize> = [last].into_iter().chain(0..last).collect();
                planner.gather_columns(&inputs[0], &inputs[1]).transposed(&order)
            }
            Op::Gather { axis: 0 }
                if dtype.size() == 4 && dtype.is_float() && is_tied(graph, self.uses, node.inputs[0]) =>
            {
                planner.gather_columns(&inputs[0].swapped(0, 1), &inputs[1])
            }
            Op::Gather { axis } => planner.gather(&inputs[0], &inputs[1], *axis, shape),
            Op::Resample { axis } => planner.resample(&inputs, *axis, shape),

            Op::Reduce { reduction, axes } => planner.reduce(*reduction, &inputs[0], axes, shape),
            Op::ArgReduce { reduction, axis, last } => {
                planner.arg_reduce(*reduction, &inputs[0], *axis, *last, shape)
            }
            Op::Softmax { axis } => planner.softmax(&inputs[0], *axis, &Formula::identity()),
            Op::LayerNorm { epsilon } | Op::RmsNorm { epsilon } => planner.normalize(&inputs, epsilon.0),

            Op::Pool { reduction, windows, .. } => into_buffer(planner, &|planner, result| {
                planner.pool(*reduction, &inputs[0], windows, tail, result)
            }),
            Op::MatMul => {
                into_buffer(planner, &|planner, result| planner.matmul(&inputs, tail, arithmetic, result))
            }
            Op::Conv { windows, groups, .. } => {
                let wanted = Wanted { bias: inputs.get(2), tail, shape, place: None };
                let conv = Conv { image: &inputs[0], weights: &inputs[1], windows, groups: *groups, wanted };
                into_buffer(planner, &|planner, result| planner.conv(&conv, arithmetic, result))
            }
            Op::Attention { scores, weights, .. } => {
                into_buffer(planner, &|planner, result| planner.attention(&inputs, scores, weights, result))
            }
            op => {
                return Err(Error::internal(format!(
                    "{} is placed on the GPU, but has no shader",
                    op.name()
                )));
            }
        })
    }
}
