//! The command line. Each command is a module with its arguments, and returns what goes to standard output.

mod bench;
mod compile;
mod completions;
mod debug;
mod demo;
mod devices;
pub mod embedded;
mod examples;
mod inspect;
mod model;
mod picture;
mod quantize;
mod run;
pub(crate) mod text;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, panic, thread};

use clap::Parser;
use clap::error::ErrorKind;
use tensmith_package::Signals;

use crate::STACK_BYTES;
use crate::failure::{Failure, Result, Status};

/// Compiles neural networks ahead of time, into small programs that need no runtime.
#[derive(Parser)]
#[command(name = "tensmith", bin_name = "tensmith", version, after_help = examples::FIRST_STEPS)]
enum Command {
    /// Compile a model to a package
    #[command(after_help = examples::COMPILE)]
    Compile(compile::Arguments),
    /// Run a model or a package on inputs from numpy files, or on pictures
    #[command(after_help = examples::RUN)]
    Run(run::Arguments),
    /// Time a model or a package
    #[command(after_help = examples::BENCH)]
    Bench(bench::Arguments),
    /// Show the inputs, outputs, operators, work and memory of a model or a package
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Arguments),
    /// Rank a model's layers by the error that quantizing gives them
    #[command(after_help = examples::DEBUG)]
    Debug(debug::Arguments),
    /// Compile and run a small built-in model
    #[command(after_help = examples::DEMO)]
    Demo(demo::Arguments),
    /// Print a script that lets a shell complete these commands
    #[command(after_help = examples::COMPLETIONS)]
    Completions(completions::Arguments),
}

pub fn main() -> ExitCode {
    main_with(env::args_os()).into()
}

/// Gives the exit status. The first argument is the program's name.
pub fn main_with(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    let command = match Command::try_parse_from(&arguments) {
        Ok(command) => command,
        Err(message) => {
            let _ = message.print();
            let lacks_out = message.kind() == ErrorKind::MissingRequiredArgument
                && message.to_string().contains("--out ");
            if lacks_out && arguments.iter().any(|word| word.as_encoded_bytes().starts_with(b"--output")) {
                notice("Note that --output names a tensor of the model. Where to write is -o, or --out.");
            }
            return if message.use_stderr() { Status::Usage as u8 } else { 0 };
        }
    };
    panic::set_hook(Box::new(|panic| report(&Failure::bug(panic))));
    let outcome = match thread::Builder::new().stack_size(STACK_BYTES).spawn(|| execute(command)) {
        Ok(worker) => {
            // Signals go to the worker, which knows when they must wait.
            let _signals = Signals::hold();
            let Ok(outcome) = worker.join() else { return Status::Bug as u8 };
            outcome
        }
        Err(error) => Err(Failure::no_thread(error)),
    };
    outcome.inspect_err(report).map_or_else(|failure| failure.status as u8, |()| 0)
}

fn execute(command: Command) -> Result<()> {
    let output = match command {
        Command::Compile(arguments) => compile::execute(&arguments),
        Command::Run(arguments) => run::execute(&arguments),
        Command::Bench(arguments) => bench::execute(&arguments),
        Command::Inspect(arguments) => inspect::execute(&arguments),
        Command::Debug(arguments) => debug::execute(&arguments),
        Command::Demo(arguments) => demo::execute(&arguments),
        Command::Completions(arguments) => completions::execute(&arguments),
    }?;
    let mut stdout = io::stdout();
    match stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Failure::io("write to", "standard output".as_ref())),
    }
}

fn report(failure: &Failure) {
    notice(&format!("error: {}", failure.message));
    if failure.status == Status::Bug {
        let version = env!("CARGO_PKG_VERSION");
        notice(&format!(
            "This is a bug in tensmith {version}. Please report it, with the model and this command."
        ));
    }
}

/// Writes to standard error, unless that is closed.
fn notice(message: &str) {
    for line in message.lines() {
        let _ = writeln!(io::stderr(), "{}", text::printable(line));
    }
}
