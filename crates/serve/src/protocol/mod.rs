//! The Open Inference Protocol, over HTTP and over gRPC.

mod body;
mod describe;
mod grpc;
mod http;
mod listen;

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;

pub use self::body::Buffers;
pub use self::listen::{Listener, Protocol};
use crate::fault::{Code, Fault};

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

/// The parameter `timeout` is in microseconds, and 0 sets none.
fn timeout(microseconds: u64) -> Option<Duration> {
    (microseconds > 0).then(|| Duration::from_micros(microseconds))
}

/// To ignore one of these parameters would give an answer that the client then misreads.
fn unsupported(extension: &str) -> Fault {
    Code::Invalid.because(format!("the {extension} extension is not supported"))
}
