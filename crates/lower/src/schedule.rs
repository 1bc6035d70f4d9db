//! Walks a graph in order, and has a generator add the steps for each node.

use rustc_hash::FxHashMap;
use tensmith_ir::{DType, Dim, Error, Expr, Formula, Graph, Layout, Node, Op, Region, Result, Uses, Value};

use crate::host::Ticket;
use crate::kernels::{Conv, Decoded, Tail, Wanted};
use crate::parts::Parts;
use crate::planner::Planner;
use crate::view::{Base, View};

/// A node with the views of its operands, and with any epilogue set apart.
struct Call<'g> {
    node: &'g Node,
    op: &'g Op,
    inputs: Vec<View>,
    tail: Tail,
    shape: &'g [Dim],
    place: Option<View>,
}

impl<'g> Call<'g> {
    fn new(graph: &'g Graph, node: &'g Node, mut inputs: Vec<View>, place: Option<View>) -> Self {
        let tail = match &node.op {
            Op::Fused { arity, epilogue, .. } => {
                Tail { formula: epilogue.clone(), operands: inputs.split_off(*arity) }
            }
            _ => Tail::default(),
        };
        Self { node, op: node.op.unfused(), inputs, tail, shape: graph.shape(node.output()), place }
    }

    /// For a product, a convolution or a pooling.
    fn wanted(&self) -> Wanted<'_> {
        Wanted { bias: self.inputs.get(2), tail: &self.tail, shape: self.shape, place: self.place.as_ref() }
    }

    fn as_conv(&self) -> Option<Conv<'_>> {
        let Op::Conv { windows, groups, layout: Layout::ChannelsLast } = self.op else { return None };
        let (image, weights) = (&self.inputs[0], &self.inputs[1]);
        Some(Conv { image, weights, windows, groups: *groups, wanted: self.wanted() })
    }
}

pub struct Scheduler<'g> {
    pub graph: &'g Graph,
    pub planner: Planner,
    uses: Uses,
    parts: Parts,
    views: Vec<Option<View>>,
    /// Convolutions that wait for their reader.
    postponed: FxHashMap<Value, Call<'g>>,
    tickets: FxHashMap<Value, Ticket>,
}

impl<'g> Scheduler<'g> {
    pub fn new(graph: &'g Graph, planner: Planner) -> Self {
        let uses = graph.uses();
        Self {
            graph,
            planner,
            parts: Parts::of(graph, &uses),
            uses,
            views: vec![None; graph.value_count()],
            postponed: FxHashMap::default(),
            tickets: FxHashMap::default(),
        }
    }

    pub fn set(&mut self, value: Value, view: View) {
        self.views[value.index()] = Some(view);
    }

    pub fn views(&self, values: &[Value]) -> Vec<View> {
        values
            .iter()
            .map(|value| self.views[value.index()].clone().expect("definitions come before uses"))
            .collect()
    }

    /// Adds the steps of a region, and returns its results.
    pub fn region(&mut self, region: &Region) -> Result<Vec<View>> {
        let graph = self.graph;
        let mut nodes = region.nodes.iter().map(|&id| &graph[id]).peekable();
        while let Some(node) = nodes.next() {
            self.planner.location = node.location.clone();
            match nodes.next_if(|next| reduce_same_rows(graph, node, next)) {
                Some(next) => self.reduce_together([node, next]),
                None => self.node(node).map_err(|error| error.at(&node.location))?,
            }
        }
        Ok(self.views(&region.results))
    }

    fn reduce_together(&mut self, nodes: [&Node; 2]) {
        let [(first, axes), (second, _)] = nodes.map(|node| match &node.op {
            Op::Reduce { reduction, axes } => (*reduction, axes),
            _ => unreachable!("both are reductions"),
        });
        self.planner.location = nodes[0].location.merge(&nodes[1].location);
        let operand = &self.views(&nodes[0].inputs)[0];
        let results = self.planner.reduce_last_axes([first, second], operand, axes[0]);
        nodes.into_iter().zip(results).for_each(|(node, view)| self.set(node.output(), view));
    }

    fn node(&mut self, node: &'g Node) -> Result<()> {
        if matches!(node.op, Op::Send { .. } | Op::Wait { .. } | Op::Receive { .. }) {
            return self.host_call(node);
        }
        let inputs = self.views(&node.inputs);
        match &node.op {
            Op::Guard { check } => self.planner.guard(check.clone()),
            Op::Bind { .. } => self.planner.bind(&inputs[0], &node.defines[0]),
            Op::If => self.branch(node, &inputs[0])?,
            Op::While => self.repeat(node, &inputs)?,
            _ => {
                let place = self.parts.place(self.graph, &mut self.planner, node.output());
                let call = Call::new(self.graph, node, inputs, place);
                let view = if self.is_expansion(&call) {
                    // Its one reader looks at nothing but the shape of this.
                    let stand_in = self.planner.buffer(DType::F32, call.shape);
                    self.postponed.insert(node.output(), call);
                    stand_in
                } else if let Some(first) = node.inputs.first().and_then(|input| self.postponed.remove(input))
                {
                    self.pair(&first, call)?
                } else {
                    self.compute(&call)?
                };
                self.set(node.output(), view);
            }
        }
        Ok(())
    }

    fn host_call(&mut self, node: &Node) -> Result<()> {
        let earlier = node.inputs.first().and_then(|input| self.tickets.get(input)).cloned();
        let ticket = match (&node.op, earlier) {
            (Op::Send { call }, _) => self.planner.send(call, &self.views(&node.inputs)),
            (Op::Wait { results }, Some(ticket)) => self.planner.wait(ticket, results),
            (Op::Receive { position, .. }, Some(ticket)) => {
                let view = self.planner.receive(&ticket, *position, self.graph.shape(node.output()));
                self.set(node.output(), view);
                return Ok(());
            }
            _ => return Err(Error::internal("a call to the application has not been sent")),
        };
        self.tickets.insert(node.output(), ticket);
        Ok(())
    }

    /// Whether it is a pointwise convolution that only a grouped one reads, so that they might run together.
    fn is_expansion(&self, call: &Call<'_>) -> bool {
        let output = call.node.output();
        let &[reader] = self.uses.readers(output) else { return false };
        let reader = &self.graph[reader];
        call.as_conv().is_some_and(|conv| conv.is_pointwise())
            && self.graph.dtype(output) == DType::F32
            && !self.uses.is_yielded(output)
            && reader.inputs[0] == output
            && matches!(reader.op.unfused(), Op::Conv { groups: 2.., .. })
    }

    /// Runs a postponed convolution and its reader, together if that is better.
    fn pair(&mut self, first: &Call<'_>, mut second: Call<'_>) -> Result<View> {
        self.planner.location = first.node.location.clone();
        if let (Some(pointwise), Some(depthwise)) = (first.as_conv(), second.as_conv())
            && let Some(rows) = self.planner.band_rows(&pointwise, &depthwise)
        {
            self.planner.location = first.node.location.merge(&second.node.location);
            return Ok(self.planner.expansion(&pointwise, &depthwise, rows));
        }
        second.inputs[0] = self.compute(first)?;
        self.planner.location = second.node.location.clone();
        self.compute(&second)
    }

    fn compute(&mut self, call: &Call<'_>) -> Result<View> {
        let &Call { node, op, ref inputs, shape, .. } = call;
        let (planner, ty) = (&mut self.planner, self.graph.ty(node.output()));
        let place = call.place.as_ref();
        if let Some(conv) = call.as_conv() {
            return Ok(planner.conv(&conv));
        }
        Ok(match op {
            Op::Constant { value } => View::constant(value.clone()),
            Op::Decode { .. } => {
                let decoded =
                    Decoded::of(self.graph, &self.uses, node.output()).expect("others have been expanded");
                View::dense(Base::Decoded(decoded.into()), ty.dtype, ty.shape.clone())
            }
            Op::RoundBlocks => planner.round_blocks(&inputs[0]),
            Op::Dims { values, .. } => planner.dims(ty, values),
            Op::Iota { length } => planner.iota(length),

            Op::Apply { function } => planner.map(&Formula::of(*function), inputs, ty, place),
            Op::Cast { to } => {
                planner.map(&Formula { lines: vec![Expr::Operand(0), Expr::Cast(0, *to)] }, inputs, ty, place)
            }
            Op::Map { formula } => planner.map(formula, inputs, ty, place),

            Op::Bitcast { to } => planner.bitcast(&inputs[0], *to),
            Op::Reshape { .. } => planner.reshape(&inputs[0], shape),
            Op::Transpose { order } => inputs[0].transposed(order),
            Op::Broadcast { .. } => inputs[0].broadcast(shape),
            Op::Slice { spans } => {
                spans.iter().enumerate().fold(inputs[0].clone(), |view, (axis, span)| view.sliced(axis, span))
            }
            Op::Concat { axis } => planner.concat(inputs, *axis, shape, place),
            Op::Pad { before, value, .. } => planner.pad(&inputs[0], before, shape, *value),
            Op::Gather { .. } if matches!(inputs[0].address.base, Base::Decoded(_)) => {
                planner.gather_columns(&inputs[0], &inputs[1])
            }
            Op::Gather { axis } => {
                let is_tied = *axis == 0 && is_tied(self.graph, &self.uses, node.inputs[0]);
                planner.gather(&inputs[0], &inputs[1], *axis, is_tied, shape)
            }
            Op::Scatter { axis, combine } => planner.scatter(inputs, *axis, combine),
            Op::NonZero => planner.non_zero(&inputs[0], &node.defines[0]),

            Op::Reduce { reduction, axes } => planner.reduce(*reduction, &inputs[0], axes),
            Op::ArgReduce { reduction, axis, last } => {
                planner.arg_reduce(*reduction, &inputs[0], *axis, *last, shape)
            }
            Op::Pool { reduction, windows, layout: Layout::ChannelsLast } => {
                planner.pool(*reduction, &inputs[0], windows, call.wanted())
            }

            Op::Scan { axis, combine } => planner.scan(&inputs[0], *axis, combine),
            Op::Sort { descending, .. } => planner.sort(&inputs[0], *descending, shape),
            Op::Suppress => planner.suppress(inputs),

            Op::MatMul if inputs[0].dtype == inputs[1].dtype && inputs[0].dtype != DType::F32 => {
                planner.plain_product(&inputs[0], &inputs[1], shape)
            }
            Op::MatMul => planner.matmul(&inputs[0], &inputs[1], call.wanted()),

            Op::Resample { axis } => planner.resample(inputs, *axis, shape),
            Op::ResamplePixels { axis } => planner.resample_pixels(inputs, *axis),

            Op::Softmax { axis } => planner.softmax(&inputs[0], *axis),
            Op::LayerNorm { epsilon } => planner.layer_norm(inputs, epsilon.0),
            Op::RmsNorm { epsilon } => planner.rms_norm(inputs, epsilon.0),
            Op::Attention { scores, weights, rounded } => {
                planner.attention(inputs, [scores, weights], *rounded, shape)
            }
            _ => {
                return Err(Error::internal(format!(
                    "{} has no kernel, and a pass should have replaced it",
                    op.name()
                )));
            }
        })
    }
}

/// Whether two nodes reduce one tensor along the same last axes, as the two ends of a range do.
fn reduce_same_rows(graph: &Graph, a: &Node, b: &Node) -> bool {
    let (Op::Reduce { axes, .. }, Op::Reduce { axes: others, .. }) = (&a.op, &b.op) else { return false };
    let are_last = |&first: &usize| axes.iter().copied().eq(first..graph.rank(a.inputs[0]));
    a.inputs == b.inputs && axes == others && axes.first().is_some_and(are_last)
}

/// Whether a table is also, transposed, the weights of a matrix product, as tied embeddings are.
pub fn is_tied(graph: &Graph, uses: &Uses, table: Value) -> bool {
    let multiplies_by = |weights: Value| {
        uses.readers(weights)
            .iter()
            .map(|&reader| &graph[reader])
            .any(|reader| *reader.op.unfused() == Op::MatMul && reader.inputs[1] == weights)
    };
    let mut readers = uses.readers(table).iter().map(|&reader| &graph[reader]);
    graph.rank(table) == 2
        && graph.as_constant(table).is_some()
        && readers.any(|reader| matches!(reader.op, Op::Transpose { .. }) && multiplies_by(reader.output()))
}
