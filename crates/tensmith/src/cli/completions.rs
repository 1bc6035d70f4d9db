//! `tensmith completions`

use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub fn execute(arguments: &Arguments) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Command::command(), "tensmith", &mut script);
    String::from_utf8(script).map_err(Failure::bug)
}
