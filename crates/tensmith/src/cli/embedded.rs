//! `tensmith compile` for the bindings of other languages, which so have every option that it has.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Args, FromArgMatches};
use tensmith_quant::Progress;

use super::compile::{self, Arguments};
use crate::failure::Failure;
pub use crate::files::is_package;
use crate::quantize::Audience;
pub use crate::targets::native::is_available as can_run;
use crate::{Error, Package, Result};

/// How many values an option takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    None,
    One,
    /// One each time that it is given.
    Many,
}

/// The package stays in memory, so its folder is no option here.
fn is_folder(argument: &Arg) -> bool {
    argument.get_short() == Some('o')
}

fn command() -> clap::Command {
    Arguments::augment_args(clap::Command::new("compile")).no_binary_name(true).disable_help_flag(true)
}

/// The options' long names.
pub fn options() -> Vec<(String, Values)> {
    let describe = |argument: &Arg| {
        let values = match argument.get_action() {
            ArgAction::Append => Values::Many,
            action if action.takes_values() => Values::One,
            _ => Values::None,
        };
        Some((argument.get_long()?.into(), values))
    };
    command().get_arguments().filter(|argument| !is_folder(argument)).filter_map(describe).collect()
}

/// Takes the model and the options. The thread needs a stack of [`STACK_BYTES`](crate::STACK_BYTES).
pub fn compile(words: Vec<OsString>, progress: Progress<'_>, notice: &dyn Fn(&str)) -> Result<Package> {
    let matches = command().try_get_matches_from(["-o".into(), ".".into()].into_iter().chain(words));
    let arguments = matches.and_then(|matches| Arguments::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        let fault = text.split("\n\nUsage:").next().unwrap_or_default();
        Error::new(Failure::usage(fault.trim_start_matches("error: ").trim_end()))
    })?;
    let (package, summary) = compile::build(&arguments, Audience { progress, notice }).map_err(Error::new)?;
    Ok(Package(package, Some(summary).filter(|summary| !summary.is_empty())))
}

/// The content of `model.json`.
pub fn manifest(package: &Package) -> String {
    serde_json::json!(package.0.manifest).to_string()
}
