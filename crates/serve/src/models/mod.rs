//! From files to loaded models.

mod cache;
pub mod compiler;
mod external;
mod files;
mod reconcile;
mod registry;
mod source;
mod spec;

pub use reconcile::Reconciler;
pub use registry::{Registry, Served, Version};
