//! The WebGPU back end: from the clusters of a graph to WGSL and a plan of dispatches. Internal to tensmith: nothing
//! here is a stable API.
//!
//! Its shaders keep to the limits that every WebGPU device has, and read the weights as the CPU's kernels do.

mod access;
mod capability;
mod formula;
mod kernels;
mod plan;
mod planner;
mod schedule;
mod script;
mod shader;

use tensmith_ir::{Graph, Result};
use tensmith_lower::Weights;
use tensmith_placement::{Outlined, Typical};

pub use capability::capability;
pub use plan::Plan;

/// Compiles the clusters of a legalized graph. The CPU's code must be lowered onto the weights that this returns.
pub fn lower(graph: &Graph, clusters: &[Outlined], typical: &Typical) -> Result<(Plan, Weights)> {
    let (uses, mut planner) = (graph.uses(), planner::Planner::new(typical));
    for cluster in clusters {
        schedule::cluster(graph, &uses, cluster, &mut planner)?;
    }
    Ok((planner.plan, planner.weights))
}
