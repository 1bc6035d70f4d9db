//! Packages that are split between WebGPU and the CPU: building them, showing the split, and measuring its costs.

mod measure;
mod page;
mod picture;
mod server;
mod summary;

use std::path::Path;
use std::time::Instant;

use tensmith_ir::Graph;
use tensmith_lower::shared::legalize;
use tensmith_package::{Manifest, Package, Source, Target};
use tensmith_placement::report::Report;
use tensmith_placement::{GPU_OP, Options, Placement};

pub(crate) use self::measure::write_profile;
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::files;
use crate::targets::{self, Settings};

/// Builds a `wasm` package for the devices of the settings, from a graph that has been through the passes.
pub(crate) fn build(graph: &Graph, source: Source, settings: &Settings, dump: &mut Dump) -> Result<Package> {
    let Some(options) = &settings.devices else { return targets::wasm::build(graph, source, settings, dump) };
    // Both back ends must see the same ops, so that they read the same weights.
    let (start, legalized) = (Instant::now(), legalize(graph)?);
    let graph = legalized.as_ref().unwrap_or(graph);
    let uses = graph.uses();
    let Placement { graph: split, clusters, typical, report } =
        tensmith_placement::place(graph, options, &|node| tensmith_webgpu::capability(graph, &uses, node))?;
    dump.graph("placement", start.elapsed(), &split)?;
    let (plan, shared_weights) = tensmith_webgpu::lower(graph, &clusters, &typical)?;
    dump.file("lowering for WebGPU", "wgsl", || Ok(plan.shaders().join("\n").into_bytes()))?;

    let mut package =
        targets::wasm::build(&split, source, &Settings { shared_weights, ..settings.clone() }, dump)?;
    package.manifest.placement = Some(serde_json::to_value(report).map_err(Failure::bug)?);
    tensmith_package::webgpu::add_to(&mut package, GPU_OP, &plan.script()?);
    Ok(package)
}

/// Builds a graph as it is, with every op on the GPU that can run there.
pub fn build_for_gpu(graph: &Graph, mut options: Options) -> tensmith_ir::Result<Package> {
    // A CPU that takes a second for anything.
    (options.profile.cpu.op_us, options.profile.cpu.memory_gbs) = (1e6, 1e-9);
    let settings = Settings { devices: Some(options), ..Settings::new(Target::Wasm) };
    Ok(build(graph, Source::default(), &settings, &mut Dump::default())?)
}

/// What `compile` says of the split, if there is one.
pub(crate) fn headline(manifest: &Manifest) -> Result<String> {
    Ok(report(manifest)?.as_ref().map(summary::headline).unwrap_or_default())
}

/// What `inspect` says of it. It is also drawn in `html`.
pub(crate) fn inspect(manifest: &Manifest, model: &Path, html: Option<&Path>) -> Result<String> {
    // So that no model and no file of a package is replaced by a slip.
    if html.is_some_and(|path| !files::has_extension(path, "html")) {
        return Err(Failure::usage("--html takes the name of a file that ends with .html"));
    }
    match (report(manifest)?, html) {
        (None, None) => Ok(String::new()),
        (None, Some(_)) => {
            Err(Failure::usage("--html draws how a model is split among devices, and this one is not")
                .with_hint("compile it with --devices webgpu,cpu"))
        }
        (Some(report), _) => {
            let write =
                |path| files::write(path, page::page(&model.display().to_string(), &report).as_bytes());
            html.map(write).transpose().map(|_| summary::section(&report))
        }
    }
}

fn report(manifest: &Manifest) -> Result<Option<Report>> {
    let Some(stored) = &manifest.placement else { return Ok(None) };
    let report = serde_json::from_value::<Report>(stored.clone()).ok().filter(|report| {
        report
            .transfers
            .iter()
            .flat_map(|it| [it.from, it.to])
            .flatten()
            .all(|end| end < report.clusters.len())
    });
    let failure = || {
        Failure::refused("the package's placement is damaged, or another version's")
            .with_hint("compile the model again")
    };
    report.map(Some).ok_or_else(failure)
}
