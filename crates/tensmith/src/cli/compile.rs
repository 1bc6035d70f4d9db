//! `tensmith compile`

use std::path::PathBuf;
use std::time::Instant;

use tensmith_package::native::{self, Name, Os};
use tensmith_package::{Package, Target, wasm};

use super::model::{Arithmetic, Bindings, one_of};
use super::quantize::{Quantizing, with_progress};
use super::text::{self, Align};
use super::{inspect, notice};
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::quantize::{self, Audience};
use crate::targets::Settings;
use crate::targets::combinations::require;

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX, TFLite or GraphDef file, or a SavedModel's folder
    model: PathBuf,
    /// The package's folder; an earlier package there is replaced
    #[arg(short, long = "out", value_name = "DIR")]
    output: PathBuf,
    /// `native` is for this processor, `x86-64` and `aarch64` for any of their kind, `c` for any with a C compiler, and the slow `reference` for checking the others
    #[arg(long, default_value = Target::Wasm.name(), value_parser = one_of(&Target::ALL, Target::name))]
    target: Target,
    /// The operating system that x86-64 or aarch64 code is for [default: linux]
    #[arg(long, value_parser = one_of(&Os::ALL, Os::name))]
    os: Option<Os>,
    #[command(flatten)]
    arithmetic: Arithmetic,
    /// The prefix of a native library's files and symbols [default: model]
    #[arg(long)]
    name: Option<Name>,
    /// Put the weights inside a native library
    #[arg(long)]
    embed_weights: bool,
    /// Add WebAssembly that shares a run among workers, where the host allows that
    #[arg(long)]
    wasm_threads: bool,
    /// Split a wasm package's weights into files of at most this size, such as 25MiB
    #[arg(long, value_name = "SIZE")]
    split_weights: Option<wasm::FileSize>,
    /// Write the IR after each pass to a folder, as a diagnostic
    #[arg(long, value_name = "DIR")]
    dump_ir: Option<PathBuf>,
    #[command(flatten)]
    bindings: Bindings,
    #[command(flatten)]
    quantizing: Quantizing,
    #[command(flatten)]
    devices: super::devices::Devices,
}

/// The package, and a few lines on what quantizing did. Python compiles through this too.
pub fn build(arguments: &Arguments, audience: Audience<'_>) -> Result<(Package, String)> {
    let Arguments { model, target, arithmetic, name, embed_weights, dump_ir, bindings, quantizing, .. } =
        arguments;
    require("--name", name.is_some(), *target, Target::has_c_api)?;
    require("--embed-weights", *embed_weights, *target, Target::has_c_api)?;
    let library =
        native::Options { name: name.clone().unwrap_or_default(), embed_weights: *embed_weights, os: None };
    let settings = arithmetic.apply(Settings { library, ..Settings::new(*target) })?;
    let wasm =
        wasm::Options { threads: arguments.wasm_threads, largest_weights_file: arguments.split_weights };
    let settings = settings.with_wasm(wasm)?.with_os(arguments.os)?;
    let settings = arguments.devices.apply(settings, bindings.exact)?;
    let dump = &mut Dump::new(dump_ir.clone());
    match quantizing.request()? {
        None => Ok((bindings.compile(model, &settings, dump)?, String::new())),
        Some(_) if bindings.exact => Err(Failure::usage("--exact and quantizing exclude each other")),
        Some(request) => quantize::build(bindings.read(model, dump)?, &request, &settings, audience, dump),
    }
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    let (Arguments { model, output, target, .. }, start) = (arguments, Instant::now());
    let (package, summary) = with_progress(|audience| build(arguments, audience))?;
    package.write(output)?;
    let summary = summary + &crate::devices::headline(&package.manifest)?;
    notice(&format!(
        "Compiled {} for {} in {:.2} s.\n{}Files in {}\n{}{summary}",
        model.display(),
        target.name(),
        start.elapsed().as_secs_f64(),
        inspect::signature(&package.manifest),
        output.display(),
        sizes(&package),
    ));
    Ok(String::new())
}

/// The files that are needed to run the package.
pub fn sizes(package: &Package) -> String {
    use tensmith_package::{RECIPE, RECIPE_DATA, STEPS};
    let needed = package.files.iter().filter(|(name, _)| {
        ![STEPS, RECIPE, RECIPE_DATA, wasm::TYPES, wasm::PACKAGE_JSON].contains(&name.as_str())
    });
    text::table([Align::Left, Align::Right], needed.map(|(name, it)| [name.clone(), text::bytes(it.size())]))
}
