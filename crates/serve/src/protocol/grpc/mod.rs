//! The protocol over gRPC. All its calls are unary, and their framing is done here so that a body is read
//! under the same limits as over HTTP, and its tensors are used in place.

mod infer;
mod messages;

use std::future::ready;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;

use self::messages::{HealthResponse, IndexRequest, IndexResponse, ModelRequest};
use super::{Response, body, describe};
use crate::fault::{Code, Result, refuse};
use crate::server::Server;

const GRPC: &str = "application/grpc";
const SERVICE: &str = "inference.GRPCInferenceService";
/// A message follows a byte that says whether it is compressed, and its length in four more.
const PREFIX: usize = 5;

pub async fn answer(server: &Arc<Server>, client: IpAddr, request: Request<Incoming>) -> Response {
    let (head, mut body) = request.into_parts();
    let is_grpc = head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(GRPC.as_bytes()));
    let mut response = Response::new(Empty::new().boxed());
    if !is_grpc {
        *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
        return response;
    }
    let mut status = HeaderMap::new();
    match route(server, client, &head, &mut body).await {
        Ok(frame) => {
            status.insert("grpc-status", 0.into());
            *response.body_mut() =
                Full::new(server.buffers.hold(frame)).with_trailers(ready(Some(Ok(status)))).boxed();
        }
        Err(fault) => {
            const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
            let message = utf8_percent_encode(fault.message.trim(), ESCAPED).to_string();
            status.insert("grpc-status", fault.code.describe().2.into());
            status.insert("grpc-message", message.try_into().expect("it is printable ASCII"));
            *response.headers_mut() = status;
        }
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity,deflate,gzip"));
    response
}

async fn route(server: &Arc<Server>, client: IpAddr, head: &Parts, body: &mut Incoming) -> Result<Vec<u8>> {
    let message = read(server, &head.headers, body);
    match head.uri.path().trim_start_matches('/').split_once('/').unwrap_or_default() {
        (SERVICE, "ModelInfer") => {
            let mut tally = server.metrics.tally("grpc");
            let result = async {
                let timeout = head.headers.get("grpc-timeout").map(timeout).transpose()?;
                infer::answer(server, client, timeout, message.await?, &mut tally).await
            };
            let result = result.await;
            tally.end(result)
        }
        // Each of these three answers is one flag in field 1, which is how prost encodes a bool.
        (SERVICE, "ServerLive") => message.await.and_then(|_| frame(&true)),
        (SERVICE, "ServerReady") => message.await.and_then(|_| frame(&server.is_ready())),
        (SERVICE, "ModelReady") => {
            let ModelRequest { name, version } = decode(message.await?)?;
            frame(&server.models.find(&name).and_then(|served| served.version(&version)).is_ok())
        }
        (SERVICE, "ServerMetadata") => message.await.and_then(|_| frame(&describe::server())),
        (SERVICE, "ModelMetadata") => {
            let ModelRequest { name, version } = decode(message.await?)?;
            frame(&describe::model(server, &name, &version)?)
        }
        (SERVICE, "RepositoryIndex") => {
            let IndexRequest { ready } = decode(message.await?)?;
            frame(&IndexResponse { models: describe::index(server, ready) })
        }
        ("grpc.health.v1.Health", "Check") => match decode::<String>(message.await?)?.as_str() {
            "" | SERVICE => frame(&HealthResponse::new(server.is_ready())),
            other => refuse!(NotFound, "there is no service {other:?}"),
        },
        _ => refuse!(WrongMethod, "{} is not supported", head.uri.path()),
    }
}

/// The one message of a call.
async fn read(server: &Server, headers: &HeaderMap, body: &mut Incoming) -> Result<Bytes> {
    let body = body::read(server, body, Instant::now()).await?;
    match body.split_first_chunk::<PREFIX>() {
        Some((&[flag @ (0 | 1), ref length @ ..], rest))
            if u32::from_be_bytes(*length) as usize == rest.len() =>
        {
            let encoding = headers.get("grpc-encoding").filter(|_| flag == 1);
            body::decompress(&server.buffers, encoding, body.slice(PREFIX..))
        }
        _ => refuse!(Invalid, "the call does not hold exactly one message"),
    }
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(malformed)
}

fn malformed(error: prost::DecodeError) -> crate::fault::Fault {
    Code::Invalid.because(error.to_string())
}

fn frame(message: &impl Message) -> Result<Vec<u8>> {
    frame_with(message, |_| Ok(()))
}

/// Frames a message, with the further fields that `append` writes.
fn frame_with(message: &impl Message, append: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
    let mut frame = vec![0; PREFIX];
    message.encode(&mut frame).expect("a vector takes any bytes");
    append(&mut frame)?;
    let Ok(length) = u32::try_from(frame.len() - PREFIX) else {
        refuse!(TooLarge, "the answer has 4 GiB or more")
    };
    frame[1..PREFIX].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Reads `grpc-timeout`: a number, and a letter for its unit.
fn timeout(header: &HeaderValue) -> Result<Duration> {
    let units = [
        ('H', 3_600_000_000_000),
        ('M', 60_000_000_000),
        ('S', 1_000_000_000),
        ('m', 1_000_000),
        ('u', 1000),
        ('n', 1),
    ];
    let read = |(letter, nanoseconds)| {
        Some(
            Duration::from_nanos(nanoseconds)
                * header.to_str().ok()?.strip_suffix(letter)?.parse::<u32>().ok()?,
        )
    };
    units
        .into_iter()
        .find_map(read)
        .ok_or_else(|| Code::Invalid.because(format!("grpc-timeout is {header:?}")))
}
