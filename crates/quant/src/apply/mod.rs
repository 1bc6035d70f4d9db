//! Builds the quantized graph that a recipe describes.
//!
//! Activations are quantized only where an integer product reads them. So every other op, every model output
//! and every bias stays in float, and no parameters need to agree across a concatenation or a reshape.
//!
//! ```text
//!                             a = dequantize(quantize(x, s, z), s, z)
//! y = conv(x, w, b)    =>     y = conv(a, dequantize(codes, scales, 0), b + correction)
//! ```

mod activations;
mod rough;
mod weights;

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{Function, Graph, NodeId, Op, Result, Rewriter, Rule, Value, rewrite};

pub use self::activations::is_quantized_already;
use self::activations::{Activations, Operand, Reading};
use self::rough::rough;
use crate::{Kind, Layer, Recipe, Scheme, Treatment, Watch};

/// Which of a layer's two results the layers after it get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Quantized,
    Float,
}

/// A layer computed in both ways from the same input. Each is a node of the new graph with its result, as
/// [`probe`](crate::probe) takes them. The two are the same if the layer stays in float.
#[derive(Clone, Copy, Debug)]
pub struct Twin {
    pub float: (NodeId, Watch),
    pub quantized: (NodeId, Watch),
}

/// The result is canonical, but may hold dead code.
pub fn apply(graph: &Graph, layers: &[Layer], recipe: &Recipe) -> Result<Graph> {
    apply_with_twins(graph, layers, recipe, Flow::Quantized).map(|(graph, _)| graph)
}

/// Also gives each layer's twin. The one whose result does not flow on is dead code until it is probed. A layer
/// has none if it turns out to be unreachable.
pub fn apply_with_twins(
    graph: &Graph,
    layers: &[Layer],
    recipe: &Recipe,
    flow: Flow,
) -> Result<(Graph, Vec<Option<Twin>>)> {
    let mut rule = Applier {
        positions: layers.iter().map(|layer| layer.node).zip(0..).collect(),
        first_readers: FxHashMap::default(),
        become_bytes: FxHashSet::default(),
        activations: Activations::default(),
        twins: vec![None; layers.len()],
        layers,
        treatments: &recipe.treatments,
        flow,
    };
    for (layer, treatment) in layers.iter().zip(&recipe.treatments).filter(|(_, it)| it.scheme.is_integer()) {
        rule.first_readers.entry(layer.input.value).or_insert((layer, treatment));
        let viewed = |&value: &Value| {
            let view = graph
                .producer(value)
                .filter(|node| matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. }));
            view.map(|node| node.inputs[0])
        };
        if flow == Flow::Quantized {
            rule.become_bytes.extend(std::iter::successors(Some(layer.input.value), viewed).last());
        }
    }
    Ok((rewrite(graph, &mut rule)?, rule.twins))
}

struct Applier<'a> {
    layers: &'a [Layer],
    treatments: &'a [Treatment],
    flow: Flow,
    positions: FxHashMap<NodeId, usize>,
    /// The first integer layer that reads a value.
    first_readers: FxHashMap<Value, (&'a Layer, &'a Treatment)>,
    /// What integer layers read, seen through reshapes and transposes.
    become_bytes: FxHashSet<Value>,
    activations: Activations<'a>,
    twins: Vec<Option<Twin>>,
}

impl<'a> Applier<'a> {
    fn layer(&mut self, rewriter: &mut Rewriter<'_>, position: usize) -> Result<()> {
        let (layer, treatment) = (&self.layers[position], &self.treatments[position]);
        rewriter.copy(layer.node)?;
        let float = rewriter.get(layer.output.value)?;
        let quantized = match (treatment.scheme, layer.kind) {
            (Scheme::Float, _) => float,
            (scheme, Kind::Table) => match layer.partner {
                Some(product)
                    if scheme == Scheme::Int4Weights || scheme == self.treatments[product].scheme =>
                {
                    weights::look_up_in(rewriter, layer, &self.layers[product], scheme)?
                }
                _ => weights::look_up(rewriter, layer, scheme)?,
            },
            (scheme, _) => {
                let input = match scheme.is_integer() {
                    true => self.activations.for_product(rewriter, Reading::new(layer, treatment))?,
                    false => Operand::Plain(rewriter.get(layer.input.value)?),
                };
                weights::multiply(rewriter, layer, treatment, input)?
            }
        };
        let watch = |value| Some((rewriter.producer_id(value)?, Watch { value, ..layer.output }));
        self.twins[position] =
            watch(float).zip(watch(quantized)).map(|(float, quantized)| Twin { float, quantized });
        if self.flow == Flow::Quantized {
            rewriter.set(layer.output.value, quantized);
        }
        Ok(())
    }

    fn first_reading(&self, value: Value) -> Option<(Reading<'a>, &'a Treatment)> {
        let &(layer, treatment) = self.first_readers.get(&value).filter(|_| self.flow == Flow::Quantized)?;
        Some((Reading::new(layer, treatment), treatment))
    }

    fn add(&mut self, rewriter: &mut Rewriter<'_>, id: NodeId) -> Result<()> {
        let old = rewriter.old;
        let operand = |&input: &Value| match self.first_reading(input) {
            Some((reading, Treatment { scheme: Scheme::Int8Static, residual: true, .. }))
                if !reading.is_shifted() =>
            {
                self.activations.for_addition(rewriter, reading)
            }
            _ => rewriter.get(input),
        };
        let inputs = old[id].inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        rewriter.copy_with(id, &inputs)
    }
}

impl Rule for Applier<'_> {
    fn node(&mut self, rewriter: &mut Rewriter<'_>, id: NodeId) -> Result<()> {
        if let Some(&position) = self.positions.get(&id) {
            return self.layer(rewriter, position);
        }
        let node = &rewriter.old[id];
        match node.op {
            Op::Apply { function: Function::Add } => self.add(rewriter, id),
            Op::Attention { .. } | Op::Gelu { .. } if self.become_bytes.contains(&node.output()) => {
                rough(rewriter, id)
            }
            Op::LayerNorm { .. } => match self.first_reading(node.output()) {
                Some((reading, _)) => self.activations.normalize(rewriter, id, reading),
                None => rewriter.copy(id),
            },
            _ => rewriter.copy(id),
        }
    }

    fn enter(&mut self) {
        self.activations.enter();
    }

    fn leave(&mut self) {
        self.activations.leave();
    }
}
