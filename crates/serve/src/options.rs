//! The command line.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use clap::builder::RangedU64ValueParser;

/// Serves models over the Open Inference Protocol, and swaps in new versions as their files change.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Options {
    /// A model, a folder of models, or a .json manifest
    #[arg(value_name = "MODEL|FOLDER|MANIFEST")]
    pub source: PathBuf,
    /// Where to serve HTTP: HOST:PORT, or a port on loopback [without either address: 8000]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    http: Option<SocketAddr>,
    /// Where to serve gRPC [without either address: 8001]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    grpc: Option<SocketAddr>,
    /// Inferences at a time [default: the cores, divided by --threads]
    #[arg(long, value_name = "N", value_parser = count(1, 4096))]
    workers: Option<usize>,
    /// Threads that share each inference
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1, 1024))]
    pub threads: usize,
    /// Requests to one model that may wait for a worker
    #[arg(long, value_name = "N", default_value = "64", value_parser = count(0, 1 << 20))]
    pub queue: usize,
    /// The largest request, in bytes or with K, M or G
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size)]
    pub max_request_size: usize,
    /// The longest that a request may take. It can ask for less
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = duration)]
    pub timeout: Duration,
    /// Open sequences, each of which has its own state
    #[arg(long, value_name = "N", default_value = "256", value_parser = count(0, 1 << 20))]
    pub sequences: usize,
    /// Ignores the ids that clients choose for sequences, and issues ones that cannot be guessed
    #[arg(long)]
    pub issue_sequence_ids: bool,
    /// How long an unused sequence lasts
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = duration)]
    pub sequence_timeout: Duration,
    /// How long to go on accepting requests after SIGTERM, while not ready
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = delay)]
    pub drain_delay: Duration,
    /// How often to look for changed files
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = duration)]
    pub poll: Duration,
    /// Where compiled models are kept [default: tensmith in $XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// The size past which the least recently loaded ones are removed
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = size)]
    pub cache_size: usize,
}

impl Options {
    /// The addresses for HTTP and for gRPC.
    pub fn addresses(&self) -> [Option<SocketAddr>; 2] {
        match [self.http, self.grpc] {
            [None, None] => [8000, 8001].map(|port| Some((Ipv4Addr::LOCALHOST, port).into())),
            given => given,
        }
    }

    pub fn workers(&self) -> usize {
        self.workers.unwrap_or((cores() / self.threads).max(1))
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = match text.parse::<u16>() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        // A name such as localhost may have both kinds of address, and more clients reach IPv4.
        Err(_) => text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)),
    };
    found.ok_or("expected a port, or HOST:PORT such as 0.0.0.0:8000")
}

fn size(text: &str) -> Result<usize, &'static str> {
    let mut units = [("K", 10), ("M", 20), ("G", 30), ("", 0)].into_iter();
    units
        .find_map(|(unit, shift)| text.strip_suffix(unit)?.parse::<usize>().ok()?.checked_mul(1 << shift))
        .filter(|&bytes| bytes > 0)
        .ok_or("expected a positive size, such as 4096 or 64M")
}

fn delay(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, up to a million")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    Some(delay(text)?).filter(|duration| !duration.is_zero()).ok_or("it must be more than 0")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(
            ["tensmith-serve", "model.onnx"].into_iter().chain(arguments.split_whitespace()),
        )
    }

    #[test]
    fn it_listens_on_loopback_unless_told_otherwise() {
        let addresses = |arguments| parse(arguments).unwrap().addresses();
        assert_eq!(addresses(""), ["127.0.0.1:8000".parse().ok(), "127.0.0.1:8001".parse().ok()]);
        assert_eq!(addresses("--grpc 9"), [None, "127.0.0.1:9".parse().ok()]);
        assert_eq!(addresses("--http [::]:80"), ["[::]:80".parse().ok(), None]);
    }

    #[test]
    fn sizes_have_units_and_nonsense_is_refused() {
        assert_eq!(parse("--max-request-size 3K").unwrap().max_request_size, 3072);
        for bad in
            ["--http 70000", "--workers 0", "--timeout 0", "--poll NaN", "--cache-size 99999999999999G"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
