//! Splits a graph among devices by cost. Internal to tensmith: nothing here is a stable API.
//!
//! 1. `marks` gives each op its alternatives: the devices and precisions that can run it, and their times.
//! 2. `choice` finds the cheapest assignment over compute, conversion and transfer, as a minimum cut.
//! 3. `stages` groups neighbours into clusters, without a cycle and with effects in their order.
//! 4. `outline` makes a function of each of the GPU's clusters, and calls it with the CPU's code as the fallback.

mod choice;
mod cut;
mod marks;
mod outline;
mod pin;
mod profile;
pub mod report;
mod stages;
#[cfg(test)]
mod tests;
mod typical;
mod work;

use serde::{Deserialize, Serialize};
use tensmith_ir::{Graph, Node, Result};

pub use outline::{GPU_OP, Outlined};
pub use pin::Pin;
pub use profile::{Profile, Rates, Transfers};
pub use typical::Typical;
pub use work::Work;

use crate::marks::Marks;
use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    WebGpu,
    Cpu,
    /// The application, which computes the host ops. It shares the CPU's memory.
    Host,
}

impl Device {
    pub const ALL: [Self; 3] = [Self::WebGpu, Self::Cpu, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::WebGpu => "webgpu",
            Self::Cpu => "cpu",
            Self::Host => "host",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub profile: Profile,
    /// A later one overrides an earlier.
    pub pins: Vec<Pin>,
    /// The names of open dimensions, and the lengths to estimate for.
    pub typical: Vec<(String, usize)>,
    /// Offers no float alternative for a quantized op.
    pub keep_quantized: bool,
}

/// Whether the GPU can run a node, or else the reason.
pub type Capability<'a> = &'a dyn Fn(&Node) -> std::result::Result<(), String>;

pub struct Placement {
    /// What the CPU runs. It calls [`GPU_OP`] for each cluster, and computes those that are declined.
    pub graph: Graph,
    /// In the numbering of those calls. They refer to the graph that was placed.
    pub clusters: Vec<Outlined>,
    pub typical: Typical,
    pub report: Report,
}

pub fn place(graph: &Graph, options: &Options, capability: Capability<'_>) -> Result<Placement> {
    let typical = Typical::new(graph, &options.typical)?;
    let marks = Marks::new(graph, options, &typical, capability)?;
    let stretches: Vec<_> =
        stages::stretches(graph).into_iter().map(|it| choice::choose(&marks, it)).collect();
    let (split, clusters) = outline::outline(&marks, &stretches)?;
    let report = Report::new(&marks, &stretches);
    Ok(Placement { graph: split, clusters, typical, report })
}
