//! The routes of the protocol over HTTP.

mod elements;
mod infer;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, EXPECT, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Response, body, describe};
use crate::fault::{Code, Fault, Result, refuse};
use crate::metrics;
use crate::server::Server;

const JSON: &str = "application/json";

pub async fn answer(server: &Arc<Server>, client: IpAddr, request: Request<Incoming>) -> Response {
    let (head, mut body) = request.into_parts();
    let response =
        route(server, client, &head, &mut body).await.unwrap_or_else(|fault| failure(&head, &fault));
    // To read the body of a client that asked first would tell it to go ahead.
    if !head.headers.contains_key(EXPECT) {
        body::discard(body);
    }
    response
}

async fn route(server: &Arc<Server>, client: IpAddr, head: &Parts, body: &mut Incoming) -> Result<Response> {
    let segments = head.uri.path().trim_matches('/').split('/');
    let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let only = |method: Method| {
        if head.method != method && (&head.method, &method) != (&Method::HEAD, &Method::GET) {
            refuse!(WrongMethod, "{} takes {method}, not {}", head.uri.path(), head.method);
        }
        Ok(())
    };
    let unknown = || {
        let routes = "POST /v2/repository/index lists the models, and /v2/models/NAME has /infer and /ready";
        Code::NotFound.because(format!("there is no route {}; {routes}", head.uri.path()))
    };

    let (name, version, action) = match segments[..] {
        ["v2", "models", name, "versions", version, ref action @ ..] => (name, version, action),
        ["v2", "models", name, ref action @ ..] => (name, "", action),
        ["v2", "repository", "index"] => {
            only(Method::POST)?;
            return index(server, body).await;
        }
        ["v2"] => return only(Method::GET).map(|()| json(&describe::server())),
        ["v2", "health", "live"] => return only(Method::GET).map(|()| json(&json!({ "live": true }))),
        ["v2", "health", "ready"] => return only(Method::GET).map(|()| readiness(server)),
        ["metrics"] => {
            return only(Method::GET).map(|()| respond(metrics::CONTENT_TYPE, server.metrics_text().into()));
        }
        _ => return Err(unknown()),
    };
    match action {
        [] => only(Method::GET).and_then(|()| Ok(json(&describe::model(server, name, version)?))),
        ["ready"] => {
            only(Method::GET)?;
            server.models.find(name)?.version(version)?;
            Ok(json(&json!({ "name": name, "ready": true })))
        }
        ["infer"] => {
            only(Method::POST)?;
            let mut tally = server.metrics.tally("http");
            let target = infer::Target { name, version, client };
            let result = infer::answer(server, target, &head.headers, body, &mut tally).await;
            tally.end(result)
        }
        _ => Err(unknown()),
    }
}

fn readiness(server: &Server) -> Response {
    let is_ready = server.is_ready();
    let mut response = json(&json!({ "ready": is_ready }));
    *response.status_mut() = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    response
}

async fn index(server: &Server, body: &mut Incoming) -> Result<Response> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Query {
        ready: bool,
    }
    let text = body::read(server, body, Instant::now()).await?;
    let query: Query = if text.is_empty() { Query::default() } else { parse(&text)? };
    Ok(json(&describe::index(server, query.ready)))
}

fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    let explain = |error| {
        let has = |word: &[u8]| text.windows(word.len()).any(|part| part == word);
        let hint = if has(b"NaN") || has(b"Infinity") {
            "; NaN and Infinity need quotes, or binary tensors"
        } else {
            ""
        };
        Code::Invalid.because(format!("the request's JSON is not valid: {error}{hint}"))
    };
    body::parse(text.len(), || serde_json::from_slice(text).map_err(explain))
}

fn respond(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body).boxed());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn write_json(text: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(text, value).expect("all keys are strings, and a vector takes any bytes");
}

fn json(value: &impl Serialize) -> Response {
    let mut text = Vec::new();
    write_json(&mut text, value);
    respond(JSON, text.into())
}

fn failure(head: &Parts, fault: &Fault) -> Response {
    let mut response = json(&json!({ "error": fault.message }));
    *response.status_mut() = fault.code.describe().1;
    let (name, value) = match fault.code {
        Code::Busy | Code::Unavailable => (RETRY_AFTER, "1"),
        Code::WrongMethod if ["infer", "index"].iter().any(|end| head.uri.path().ends_with(end)) => {
            (ALLOW, "POST")
        }
        Code::WrongMethod => (ALLOW, "GET, HEAD"),
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
