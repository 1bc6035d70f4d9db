//! Chooses the ops of a stretch that go to the GPU.
//!
//! The cost is a sum of terms, each of which is paid if some op is on the GPU while some other is not. So the
//! cheapest choice is a minimum cut, with the GPU as the source.

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{NodeId, Op, Value};

use crate::cut::{Network, SINK, SOURCE, UNCUTTABLE};
use crate::marks::Marks;
use crate::outline::Outlined;
use crate::stages::{Stages, Stretch, stages};

/// Rounded blocks are no tensor that the CPU's kernels store, so they stay with their readers if they can.
pub const ROUNDED_TRANSFER: u64 = 1 << 40;

pub struct Placed<'g> {
    pub stretch: Stretch<'g>,
    pub stages: Stages,
}

/// A cluster's times, in nanoseconds. Its transfers are all paid, since it may have to run on the CPU by itself.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub compute: u64,
    pub conversion: u64,
    pub transfer: u64,
    pub on_cpu: u64,
}

impl Estimate {
    pub fn of(marks: &Marks<'_>, cluster: &Outlined) -> Self {
        let profile = &marks.options.profile;
        let uploads = cluster.parameters.iter().map(|&value| profile.upload(marks.bytes(value)));
        let downloads = cluster.results.iter().map(|&value| profile.download(marks.bytes(value)));
        let transfer = uploads.chain(downloads).fold(profile.submission(), u64::saturating_add);
        let ops = cluster.nodes.iter().filter_map(|&id| marks.op(id));
        ops.filter_map(|op| Some((op.time, op.gpu.as_ref().ok()?))).fold(
            Self { transfer, ..Self::default() },
            |sum, (on_cpu, gpu)| Self {
                compute: sum.compute.saturating_add(gpu.compute),
                conversion: sum.conversion.saturating_add(gpu.conversion),
                on_cpu: sum.on_cpu.saturating_add(on_cpu),
                transfer,
            },
        )
    }

    pub fn on_gpu(self) -> u64 {
        self.compute.saturating_add(self.conversion).saturating_add(self.transfer)
    }
}

pub fn choose<'g>(marks: &Marks<'_>, stretch: Stretch<'g>) -> Placed<'g> {
    let mut on_gpu = cheapest(marks, stretch.nodes);
    // The cut cannot count clusters. One that does not pay for its own submission and transfers goes back, which
    // changes no other's cost.
    loop {
        let stages = stages(marks.graph, stretch.nodes, &on_gpu);
        let is_loss = |nodes: &&Vec<NodeId>| {
            let estimate = Estimate::of(marks, &Outlined::new(marks, nodes));
            estimate.on_gpu() > estimate.on_cpu
                && nodes.iter().all(|&id| marks.op(id).is_none_or(|op| op.pin.is_none()))
        };
        let losses: Vec<NodeId> =
            stages.iter().skip(1).step_by(2).filter(is_loss).flatten().copied().collect();
        if losses.is_empty() {
            return Placed { stretch, stages };
        }
        losses.iter().for_each(|id| _ = on_gpu.remove(id));
    }
}

/// The ops on the GPU in the cheapest choice. It pays for
///
/// - each op, in its cheapest alternative on its device;
/// - each tensor that the other device reads, once however many ops read it there;
/// - a submission if the GPU is used, and one more for each tensor that leaves it on the way to another product.
pub fn cheapest(marks: &Marks<'_>, nodes: &[NodeId]) -> FxHashSet<NodeId> {
    let (graph, profile, mut network) = (marks.graph, &marks.options.profile, Network::new());
    let cost = |time: Option<u64>| time.map_or(UNCUTTABLE, u128::from);
    let (mut vertices, is_used) = (FxHashMap::default(), network.vertex());
    network.edge(is_used, SINK, profile.submission().into());
    for (id, op) in nodes.iter().filter_map(|&id| Some((id, marks.op(id)?))) {
        let vertex = *vertices.entry(id).or_insert_with(|| network.vertex());
        network.edge(SOURCE, vertex, cost(op.allowed(false)));
        network.edge(vertex, SINK, cost(op.allowed(true)));
        network.edge(vertex, is_used, UNCUTTABLE);
    }
    // All else is on the CPU.
    let vertex = |id: NodeId| vertices.get(&id).copied().unwrap_or(SINK);
    let leads_on = leading_to_products(marks, nodes);

    let mut readers: FxHashMap<Value, Vec<usize>> = FxHashMap::default();
    for &id in nodes {
        let operands = graph[id].inputs.iter().filter(|&&input| !marks.is_constant(input));
        operands.for_each(|&input| readers.entry(input).or_default().push(vertex(id)));
    }
    let or_rounded = |value: Value, time: u64| match graph.producer(value) {
        Some(node) if node.op == Op::RoundBlocks => ROUNDED_TRANSFER,
        _ => time,
    };
    for (value, readers) in readers {
        let wanted = network.vertex();
        readers.into_iter().for_each(|reader| network.edge(reader, wanted, UNCUTTABLE));
        let time = or_rounded(value, profile.upload(marks.bytes(value)));
        network.edge(wanted, graph.producer_id(value).map_or(SINK, vertex), time.into());
    }
    for (&id, &producer) in &vertices {
        for &value in &graph[id].outputs {
            let mut pay = |time: u64, readers: &mut dyn Iterator<Item = usize>| {
                let kept = network.vertex();
                network.edge(producer, kept, time.into());
                readers.for_each(|reader| network.edge(kept, reader, UNCUTTABLE));
            };
            let readers = marks.uses.readers(value).iter().copied();
            let time = or_rounded(value, profile.download(marks.bytes(value)));
            pay(time, &mut readers.clone().map(vertex).chain(marks.uses.is_yielded(value).then_some(SINK)));
            pay(profile.submission(), &mut readers.filter(|reader| leads_on.contains(reader)).map(vertex));
        }
    }
    let sides = network.cut();
    vertices.into_iter().filter(|&(_, vertex)| sides[vertex]).map(|(id, _)| id).collect()
}

/// The nodes whose results some op with multiply-adds depends on.
pub fn leading_to_products(marks: &Marks<'_>, nodes: &[NodeId]) -> FxHashSet<NodeId> {
    let mut found = FxHashSet::default();
    for id in nodes.iter().rev() {
        if found.contains(id) || marks.op(*id).is_some_and(|op| op.work.multiply_adds > 0) {
            found.extend(marks.graph[*id].inputs.iter().filter_map(|&input| marks.graph.producer_id(input)));
        }
    }
    found
}
