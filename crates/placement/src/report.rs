//! What went where, and why, in a form that a package can store. Times are estimates, in nanoseconds.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tensmith_ir::{Graph, NodeId, Op, Value};

use crate::Device;
use crate::choice::{Estimate, Placed};
use crate::marks::Marks;
use crate::outline::Outlined;
use crate::work::kind;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// The profile's description.
    pub profile: String,
    /// The lengths that were taken for the open dimensions.
    pub typical: Vec<(String, i64)>,
    /// In the order in which they run.
    pub clusters: Vec<Cluster>,
    pub transfers: Vec<Transfer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub device: Device,
    /// The branch or loop that it is in. It is then counted once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    pub compute_ns: u64,
    pub conversion_ns: u64,
    /// With the submission.
    pub transfer_ns: u64,
    pub ops: Vec<Operation>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Operation {
    pub name: String,
    pub kind: String,
    pub multiply_adds: u64,
    /// On the CPU, or for a host op that of the call.
    pub cpu_ns: u64,
    pub gpu_ns: Option<u64>,
    /// Whether it is quantized, and the GPU computes it in floats.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_float: bool,
    /// Why it had no choice: the GPU cannot run it, or it was placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced: Option<String>,
}

/// A tensor that changes devices. Its ends are positions among the clusters, or else the model's inputs or outputs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub from: Option<usize>,
    pub to: Option<usize>,
    pub tensor: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub bytes: u64,
}

impl Cluster {
    pub fn time_ns(&self) -> u64 {
        self.compute_ns.saturating_add(self.conversion_ns).saturating_add(self.transfer_ns)
    }

    pub fn sum(&self, part: impl Fn(&Operation) -> u64) -> u64 {
        self.ops.iter().map(part).fold(0, u64::saturating_add)
    }
}

impl Report {
    pub(crate) fn new(marks: &Marks<'_>, stretches: &[Placed<'_>]) -> Self {
        let graph = marks.graph;
        let (mut clusters, mut homes) = (Vec::<Cluster>::new(), FxHashMap::<NodeId, usize>::default());
        for Placed { stretch, stages } in stretches {
            let within = stretch.within.map(|id| name(graph, id));
            for (stage, nodes) in stages.iter().enumerate() {
                let first = clusters.len();
                for &id in nodes {
                    let Some(op) = marks.op(id) else {
                        // A host op's results belong to it.
                        let is_result = matches!(graph[id].op, Op::Wait { .. } | Op::Receive { .. });
                        let call =
                            graph[id].inputs.first().and_then(|&it| homes.get(&graph.producer_id(it)?));
                        homes.extend(call.filter(|_| is_result).map(|&home| (id, home)));
                        continue;
                    };
                    let device = if stage % 2 == 1 { Device::WebGpu } else { op.home };
                    let may_join = clusters.len() > first || device == Device::Cpu;
                    if !clusters
                        .last()
                        .is_some_and(|last| may_join && last.device == device && last.within == within)
                    {
                        let (within, ops) = (within.clone(), Vec::new());
                        clusters.push(Cluster {
                            device,
                            within,
                            compute_ns: 0,
                            conversion_ns: 0,
                            transfer_ns: 0,
                            ops,
                        });
                    }
                    let home = clusters.len() - 1;
                    clusters[home].compute_ns = clusters[home].compute_ns.saturating_add(op.time);
                    clusters[home].ops.push(Operation {
                        name: name(graph, id),
                        kind: kind(&graph[id].op).into(),
                        multiply_adds: op.work.multiply_adds,
                        cpu_ns: op.time,
                        gpu_ns: op.gpu.as_ref().ok().map(|it| it.time()),
                        in_float: device == Device::WebGpu && op.gpu.as_ref().is_ok_and(|it| it.in_float),
                        forced: op.gpu.as_ref().err().cloned().or(op.pin.map(ToString::to_string)),
                    });
                    homes.insert(id, home);
                }
                if let Some(cluster) = clusters.last_mut().filter(|_| stage % 2 == 1) {
                    let Estimate { compute, conversion, transfer, .. } =
                        Estimate::of(marks, &Outlined::new(marks, nodes));
                    (cluster.compute_ns, cluster.conversion_ns, cluster.transfer_ns) =
                        (compute, conversion, transfer);
                }
            }
        }
        let (profile, typical) = (marks.options.profile.description.clone(), marks.typical.lengths());
        Self { profile, typical, transfers: transfers(marks, &clusters, &homes), clusters }
    }

    /// Of all devices, or of one.
    pub fn multiply_adds(&self, device: Option<Device>) -> u64 {
        let clusters = self.clusters.iter().filter(|cluster| device.is_none_or(|it| it == cluster.device));
        clusters.map(|cluster| cluster.sum(|op| op.multiply_adds)).fold(0, u64::saturating_add)
    }
}

fn name(graph: &Graph, id: NodeId) -> String {
    graph[id].location.names().first().map_or_else(|| kind(&graph[id].op).into(), ToString::to_string)
}

fn transfers(marks: &Marks<'_>, clusters: &[Cluster], homes: &FxHashMap<NodeId, usize>) -> Vec<Transfer> {
    let graph = marks.graph;
    let home = |value: Value| homes.get(&graph.producer_id(value)?).copied();
    let mut flows: BTreeSet<(Option<usize>, Option<usize>, Value)> = BTreeSet::new();
    for (id, node) in graph.nodes() {
        let Some(&to) = homes.get(&id) else { continue };
        let results = node.regions.iter().flat_map(|region| &region.results);
        flows.extend(node.inputs.iter().chain(results).map(|&value| (home(value), Some(to), value)));
    }
    flows.extend(graph.outputs().map(|(_, value)| (home(value), None, value)));
    let is_away = |end: Option<usize>| end.is_some_and(|at| clusters[at].device != Device::Cpu);
    let names: FxHashMap<Value, &str> =
        graph.outputs().chain(graph.inputs()).map(|(name, it)| (it, name)).collect();
    let moves = |&(from, to, value): &(_, _, Value)| {
        from != to && (is_away(from) || is_away(to)) && !marks.is_constant(value)
    };
    let describe = |(from, to, value): (_, _, Value)| Transfer {
        from,
        to,
        tensor: match (names.get(&value), graph.producer_id(value)) {
            (Some(&name), _) => name.into(),
            (_, Some(id)) => name(graph, id),
            _ => "a loop's value".into(),
        },
        ty: graph.ty(value).to_string(),
        bytes: marks.bytes(value),
    };
    flows.into_iter().filter(moves).map(describe).collect()
}
