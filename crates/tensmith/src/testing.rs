//! What the tests need of the compiler that its API does not offer.

use tensmith_ir::{Graph, Result};
use tensmith_package::{Package, Source, Target, native};

use crate::dump::Dump;
use crate::targets::{self, Settings};

/// Compiles a graph as if it had just been imported.
pub fn build(graph: Graph, target: Target, library: native::Options) -> Result<Package> {
    let (settings, dump) = (Settings { library, ..Settings::new(target) }, &mut Dump::default());
    Ok(targets::build_canonical(targets::canonicalize(graph, dump)?, Source::default(), &settings, dump)?)
}
