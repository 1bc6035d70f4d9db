//! How much there is to do in an op, and how long that takes a device.

use tensmith_ir::{DType, Dim, Graph, Node, Op, Value};

use crate::profile::nanoseconds;
use crate::{Rates, Typical};

#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub multiply_adds: u64,
    /// That it reads and writes.
    pub bytes: u64,
    /// The kernels that it takes. A view takes none.
    pub(crate) starts: u8,
    pub(crate) is_depthwise: bool,
    /// The bytes of an integer product's operands, as floats.
    pub(crate) codes: Option<u64>,
}

/// What `inspect` calls an op.
pub fn kind(op: &Op) -> &'static str {
    match op.unfused() {
        Op::Apply { .. } => "map",
        Op::Send { .. } => "host_op",
        op => op.name(),
    }
}

pub fn bytes(graph: &Graph, typical: &Typical, value: Value) -> u64 {
    typical.of(&graph.ty(value).count()).saturating_mul(graph.dtype(value).size() as u64)
}

impl Work {
    pub fn of(graph: &Graph, typical: &Typical, node: &Node) -> Self {
        let stored = |value: &Value| match graph.producer(*value) {
            Some(Node { op: Op::Decode { four_bits, .. }, inputs, .. }) => {
                bytes(graph, typical, inputs[0]) >> u8::from(*four_bits)
            }
            _ => bytes(graph, typical, *value),
        };
        let [read, written] =
            [&node.inputs[..], &node.outputs].map(|it| it.iter().map(stored).fold(0, u64::saturating_add));
        let plain = Self { bytes: read.saturating_add(written), starts: 1, ..Self::default() };
        let shape = |operand: usize| graph.shape(node.inputs[operand]);
        let last = |operand: usize| &shape(operand)[shape(operand).len() - 1];
        let product = |depth: &Dim| Self {
            multiply_adds: typical.of(&graph.ty(node.output()).count()).saturating_mul(typical.of(depth)),
            codes: (graph.dtype(node.inputs[0]) == DType::U8).then(|| read.saturating_mul(4)),
            ..plain
        };
        match node.op.unfused() {
            Op::Reshape { .. } | Op::If | Op::While => Self::default(),
            // Their reader pays, for elements that are far apart.
            Op::Transpose { .. } | Op::Slice { .. } | Op::Broadcast { .. } => {
                Self { bytes: written, ..Self::default() }
            }
            Op::Gather { .. } => Self { bytes: written.saturating_mul(2), ..plain },
            Op::MatMul => product(last(0)),
            Op::Conv { groups, .. } => Self {
                is_depthwise: *groups > 1 && shape(1)[1].is_one(),
                ..product(&Dim::product(&shape(1)[1..]))
            },
            Op::Attention { .. } => {
                let rank = shape(0).len();
                let scores = Dim::product(&shape(0)[..rank - 1]) * &shape(1)[rank - 2];
                Self { multiply_adds: typical.of(&(scores * (last(0) + last(2)))), ..plain }
            }
            _ => plain,
        }
    }

    /// In nanoseconds.
    pub fn time(&self, rates: &Rates) -> u64 {
        let rate = match self {
            Self { is_depthwise: true, .. } => rates.depthwise_gmacs,
            Self { codes: Some(_), .. } => rates.integer_product_gmacs,
            _ => rates.product_gmacs,
        };
        let start = f64::from(self.starts) * 1e3 * rates.op_us;
        nanoseconds(start + self.multiply_adds as f64 / rate + self.bytes as f64 / rates.memory_gbs)
    }
}
