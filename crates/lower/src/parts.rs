//! Has the parts of a concatenation computed where they belong, so that it copies nothing.
//!
//! This serves concatenations along the last axis, as of channels. A part's place is then a matrix with gaps between
//! its rows, which most kernels can write and read. A place is only an offer: the concatenation copies any part that
//! it finds elsewhere.

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{DType, Graph, Node, NodeId, Op, Region, Span, Uses, Value};

use crate::planner::Planner;
use crate::view::View;

/// Shorter rows waste more of each vector than a copy costs.
const FEWEST_COLUMNS: usize = 8;
/// The most nodes from a part to the end of its whole, for the whole to stay in cache meanwhile: about eight layers.
const NEAR: usize = 24;

#[derive(Clone, Copy)]
struct Place {
    /// The result of the outermost concatenation.
    whole: Value,
    column: usize,
}

#[derive(Default)]
pub struct Parts {
    places: FxHashMap<Value, Place>,
    /// Each is made with the first of its parts.
    wholes: FxHashMap<Value, View>,
}

impl Parts {
    pub fn of(graph: &Graph, uses: &Uses) -> Self {
        let mut parts = Self::default();
        let regions = graph.nodes().flat_map(|(_, node)| &node.regions);
        regions.chain([graph.main()]).for_each(|region| parts.find(graph, uses, region));
        parts
    }

    /// A part of several concatenations goes into the last, of which the earlier ones are often slices.
    fn find(&mut self, graph: &Graph, uses: &Uses, region: &Region) {
        // Each is considered once, which keeps this linear.
        let mut candidates: FxHashSet<_> =
            region.nodes.iter().copied().filter(|&id| takes_a_place(&graph[id].op)).collect();
        for node in region.nodes.iter().rev().map(|&id| &graph[id]) {
            let Some(widths) = fixed_widths(graph, node) else { continue };
            let start = self.places.get(&node.output()).copied();
            let start = start.unwrap_or(Place { whole: node.output(), column: 0 });
            let mut place = start;
            for (&part, width) in node.inputs.iter().zip(widths) {
                let suits = width >= FEWEST_COLUMNS
                    && graph.producer_id(part).is_some_and(|id| candidates.remove(&id))
                    && suits_readers(graph, uses, part, start.whole);
                if suits {
                    self.places.extend([(part, place), (node.output(), start)]);
                }
                place.column += width;
            }
        }
    }

    /// Where a value is best computed, if that matters.
    pub fn place(&mut self, graph: &Graph, planner: &mut Planner, value: Value) -> Option<View> {
        let Place { whole, column } = *self.places.get(&value)?;
        let whole = self
            .wholes
            .entry(whole)
            .or_insert_with(|| planner.buffer(graph.dtype(whole), graph.shape(whole)));
        let last = whole.rank() - 1;
        Some(whole.sliced(last, &Span::new(column, &graph.shape(value)[last])))
    }
}

fn takes_a_place(op: &Op) -> bool {
    use Op::{Apply, Cast, Concat, Conv, Map, MatMul, Pool};
    matches!(
        op.unfused(),
        Conv { .. } | MatMul | Pool { .. } | Apply { .. } | Cast { .. } | Map { .. } | Concat { .. }
    )
}

/// The columns of each part, if the node concatenates along the last axis and none is open. The whole's size is then
/// known and checked wherever a part's is.
fn fixed_widths(graph: &Graph, node: &Node) -> Option<Vec<usize>> {
    let Op::Concat { axis } = node.op else { return None };
    let width = |&part: &Value| graph.shape(part)[axis].as_usize();
    (axis > 0 && axis + 1 == graph.rank(node.output())).then(|| node.inputs.iter().map(width).collect())?
}

/// Whether a part's other readers do about as well with the gaps. Wide ones defeat the processor's prefetching,
/// any waste bandwidth outside the cache, and a product reads bytes only if they are dense.
fn suits_readers(graph: &Graph, uses: &Uses, part: Value, whole: Value) -> bool {
    let [width, total] = [part, whole].map(|value| &graph.shape(value)[graph.rank(value) - 1]);
    let [made, joined] = [part, whole].map(|value| graph.producer_id(value).map_or(0, NodeId::index));
    match graph.dtype(part) {
        DType::F32 if total.is_at_most(width * 2) && joined <= made + NEAR => true,
        DType::F32 => uses.readers(part).iter().all(|&reader| matches!(graph[reader].op, Op::Concat { .. })),
        _ => uses.sole_reader(part).is_some(),
    }
}
