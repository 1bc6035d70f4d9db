//! `tensmith-serve` keeps models compiled as their files change ([`models`]), runs them within limits
//! ([`engine`]), and speaks the Open Inference Protocol ([`protocol`]).

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
macro_rules! log {
    ($($text:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all((format!($($text)*) + "\n").as_bytes());
    }};
}

mod engine;
mod fault;
mod metrics;
mod models;
mod options;
mod protocol;
mod server;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let outcome = if models::compiler::is_this_process() {
        models::compiler::main()
    } else {
        server::run(options::Options::parse()).map_err(|message| format!("error: {message}"))
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            log!("{message}");
            ExitCode::FAILURE
        }
    }
}
