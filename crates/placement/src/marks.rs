//! What each op can run on, at which precision, and at what cost.

use std::collections::BTreeSet;

use tensmith_ir::{Error, Graph, Node, NodeId, Op, Result, Uses, Value};

use crate::profile::nanoseconds;
use crate::work::{self, kind};
use crate::{Capability, Device, GPU_OP, Options, Pin, Typical, Work};

/// One way to run an op on the GPU. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Alternative {
    /// Whether a quantized op is computed in floats, which changes its last bits. The converse is never offered.
    pub in_float: bool,
    pub compute: u64,
    pub conversion: u64,
}

impl Alternative {
    pub fn time(self) -> u64 {
        self.compute + self.conversion
    }
}

pub enum Mark<'a> {
    /// A constant or a view of one. Each device has it already.
    Constant,
    /// Arithmetic on shapes, a check, or the second half of a host call.
    Bookkeeping,
    Op(Candidate<'a>),
}

pub struct Candidate<'a> {
    pub work: Work,
    /// The CPU, or the application. `time` is what it takes there.
    pub home: Device,
    pub time: u64,
    /// The cheapest of its alternatives, or why it has none.
    pub gpu: std::result::Result<Alternative, String>,
    pub pin: Option<&'a Pin>,
}

impl Candidate<'_> {
    /// Its time on the GPU or off it, if it may be there.
    pub fn allowed(&self, on_gpu: bool) -> Option<u64> {
        let time = if on_gpu { self.gpu.as_ref().ok()?.time() } else { self.time };
        self.pin.is_none_or(|pin| (pin.device == Device::WebGpu) == on_gpu).then_some(time)
    }
}

pub struct Marks<'a> {
    pub graph: &'a Graph,
    pub uses: Uses,
    pub options: &'a Options,
    pub typical: &'a Typical,
    marks: Vec<Mark<'a>>,
}

impl<'a> Marks<'a> {
    pub fn new(
        graph: &'a Graph,
        options: &'a Options,
        typical: &'a Typical,
        can: Capability<'_>,
    ) -> Result<Self> {
        let mut this = Self { graph, uses: graph.uses(), options, typical, marks: Vec::new() };
        for (_, node) in graph.nodes() {
            let mark = match &node.op {
                Op::Constant { .. } | Op::Decode { .. } => Mark::Constant,
                Op::Transpose { .. } | Op::Slice { .. } | Op::Broadcast { .. }
                    if this.is_constant(node.inputs[0]) =>
                {
                    Mark::Constant
                }
                Op::Guard { .. }
                | Op::Dims { .. }
                | Op::Iota { .. }
                | Op::Wait { .. }
                | Op::Receive { .. } => Mark::Bookkeeping,
                Op::Send { call } if call.op == GPU_OP => {
                    return Err(
                        Error::invalid(format!("no host op may be named {GPU_OP:?}")).at(&node.location)
                    );
                }
                _ => Mark::Op(this.candidate(node, can).map_err(|error| error.at(&node.location))?),
            };
            this.marks.push(mark);
        }
        let covers_any =
            |pin: &Pin| graph.nodes().any(|(id, node)| this.op(id).is_some() && pin.covers(node));
        match options.pins.iter().find(|pin| !covers_any(pin)) {
            Some(pin) => {
                let placed = graph.nodes().filter(|&(id, _)| this.op(id).is_some());
                let kinds =
                    Vec::from_iter(BTreeSet::from_iter(placed.map(|(_, node)| kind(&node.op)))).join(", ");
                Err(Error::invalid(format!(
                    "{pin} matches no op; their kinds are {kinds}, and `inspect --html` lists their names"
                )))
            }
            None => Ok(this),
        }
    }

    fn candidate(&self, node: &Node, can: Capability<'_>) -> Result<Candidate<'a>> {
        let (Options { profile, pins, .. }, work) = (self.options, Work::of(self.graph, self.typical, node));
        let (home, time, gpu) = match node.op {
            Op::Send { .. } => {
                (Device::Host, profile.host_call(work.bytes), Err("the application computes it".into()))
            }
            // Even a reshape takes a nanosecond, so that it stays with its neighbours.
            _ => (Device::Cpu, work.time(&profile.cpu).max(1), can(node).map(|()| self.cheapest(node, work))),
        };
        let pin = pins.iter().rfind(|pin| pin.covers(node));
        let obstacle = match (pin.map(|pin| pin.device), &gpu) {
            (Some(Device::WebGpu), Err(reason)) => Some(reason.as_str()),
            (Some(Device::Cpu), Err(reason)) if home == Device::Host => Some(reason.as_str()),
            (Some(Device::Host), _) if home != Device::Host => {
                Some("only --host-op leaves an op to the application")
            }
            _ => None,
        };
        if let Some((pin, reason)) = pin.zip(obstacle) {
            let (kind, home) = (kind(&node.op), home.name());
            return Err(Error::invalid(format!(
                "{pin} is impossible for this {kind}: {reason}. Narrow the pattern, or follow it with one for {home}"
            )));
        }
        Ok(Candidate { work, home, time, gpu, pin })
    }

    fn cheapest(&self, node: &Node, work: Work) -> Alternative {
        let rates = &self.options.profile.webgpu;
        let own = Alternative { in_float: false, compute: work.time(rates), conversion: 0 };
        let float = match work.codes {
            _ if self.options.keep_quantized => None,
            Some(bytes) => {
                let compute = Work { codes: None, ..work }.time(rates);
                Some(Alternative {
                    in_float: true,
                    compute,
                    conversion: nanoseconds(bytes as f64 / rates.memory_gbs),
                })
            }
            // Rounding only serves the CPU's integer arithmetic.
            None => (node.op == Op::RoundBlocks).then_some(Alternative {
                in_float: true,
                compute: 0,
                conversion: 0,
            }),
        };
        float.filter(|float| float.time() < own.time()).unwrap_or(own)
    }

    pub fn op(&self, id: NodeId) -> Option<&Candidate<'a>> {
        if let Mark::Op(candidate) = &self.marks[id.index()] { Some(candidate) } else { None }
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.graph.producer_id(value).is_some_and(|id| matches!(self.marks[id.index()], Mark::Constant))
    }

    pub fn bytes(&self, value: Value) -> u64 {
        work::bytes(self.graph, self.typical, value)
    }
}
