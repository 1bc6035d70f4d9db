//! `tensmith-operator` keeps a Deployment, a Service and a DestinationRule in step with each
//! `ModelDeployment`.
//!
//! [`resource`], [`validate`], [`children`] and [`locality`] are pure. [`control`] and [`explain`] talk to a
//! cluster.

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
macro_rules! log {
    ($($text:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

mod children;
mod control;
mod explain;
mod locality;
mod resource;
mod validate;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Runs tensmith-serve on Kubernetes, with routing by locality.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Reconciles ModelDeployments until it is stopped
    Run(control::Options),
    /// Shows which replicas a client in some locality would reach, tier by tier
    Explain(explain::Options),
    /// Prints the CustomResourceDefinition
    Crd,
}

#[derive(Args)]
struct Cluster {
    /// The cluster to use [default: as for kubectl, or else the one that this runs in]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    async fn connect(&self) -> Result<Client> {
        let config = match &self.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                    .await?
            }
            None => Config::infer().await?,
        };
        Ok(config.try_into()?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let print = |text: String| match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    };
    let outcome = match Command::parse() {
        Command::Run(options) => control::run(options).await,
        Command::Explain(options) => explain::explain(options).await.and_then(print),
        Command::Crd => print(resource::definition()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log!("error: {}", describe(&*error));
            ExitCode::FAILURE
        }
    }
}

/// The API server's own words, or else an error with its causes.
fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| (*error).source()) {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            return status.message.trim().into();
        }
        if !text.contains(&cause.to_string()) {
            text = if text.is_empty() { cause.to_string() } else { format!("{text}: {cause}") };
        }
    }
    text
}
