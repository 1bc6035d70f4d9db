//! An inference over HTTP: a JSON object, and then the raw form of those tensors that it leaves out.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::header::CONTENT_ENCODING;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{JSON, elements, parse, respond, write_json};
use crate::engine::{self, Answer, Decoder, SequenceId, SequenceStep};
use crate::fault::{Result, refuse};
use crate::metrics::Tally;
use crate::protocol::describe::TensorMetadata;
use crate::protocol::{Response, body, timeout, unsupported};
use crate::server::Server;

/// The length of the JSON, in a body where more follows.
const HEADER_LENGTH: &str = "inference-header-content-length";

#[derive(Deserialize)]
#[serde(expecting = "an object with \"inputs\"")]
struct Request<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Output>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object of parameters")]
struct Parameters {
    binary_data_output: bool,
    sequence_id: Option<SequenceId>,
    sequence_start: bool,
    sequence_end: bool,
    timeout: u64,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"name\", \"shape\" and \"datatype\"")]
struct Input<'a> {
    name: String,
    shape: Vec<i64>,
    datatype: String,
    parameters: Option<TensorParameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"name\"")]
struct Output {
    name: String,
    parameters: Option<TensorParameters>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object of parameters")]
struct TensorParameters {
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: u64,
    shared_memory_region: Option<IgnoredAny>,
}

fn supported(parameters: Option<TensorParameters>) -> Result<TensorParameters> {
    match parameters.unwrap_or_default() {
        TensorParameters { classification: 1.., .. } => Err(unsupported("classification")),
        TensorParameters { shared_memory_region: Some(_), .. } => Err(unsupported("shared memory")),
        parameters => Ok(parameters),
    }
}

pub struct Target<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub client: IpAddr,
}

pub async fn answer(
    server: &Arc<Server>,
    Target { name, version, client }: Target<'_>,
    headers: &HeaderMap,
    body: &mut Incoming,
    tally: &mut Tally<'_>,
) -> Result<Response> {
    let served = server.models.find(name)?;
    tally.model = served.name.clone();
    // While the queue is full, a request costs no memory and no parsing.
    drop(served.admit()?);
    let body = body::read(server, body, tally.arrived).await?;
    let body = body::decompress(&server.buffers, headers.get(CONTENT_ENCODING), body)?;
    let (text, binary) = split(headers, body)?;

    let Request { id, parameters, inputs, outputs } = parse(&text)?;
    let parameters = parameters.unwrap_or_default();
    let mut layout = Layout { id, are_binary: Vec::new(), others_are_binary: parameters.binary_data_output };
    let mut names = Vec::new();
    for output in outputs.unwrap_or_default() {
        layout.are_binary.push(supported(output.parameters)?.binary_data.unwrap_or(layout.others_are_binary));
        names.push(output.name);
    }
    let Parameters { sequence_id: id, sequence_start: starts, sequence_end: ends, .. } = parameters;
    let request = engine::Request {
        client,
        arrived: tally.arrived,
        timeout: timeout(parameters.timeout),
        version: version.into(),
        sequence: SequenceStep { id, starts, ends },
        inputs: locate(inputs, &text, binary)?,
        outputs: names,
    };

    let (bytes, text_length) =
        engine::infer(server, served, request, move |answer| layout.encode(answer)).await?;
    let content_type = if text_length.is_some() { "application/octet-stream" } else { JSON };
    let mut response = respond(content_type, server.buffers.hold(bytes));
    if let Some(length) = text_length {
        response.headers_mut().insert(HEADER_LENGTH, length.into());
    }
    Ok(response)
}

fn split(headers: &HeaderMap, mut body: Bytes) -> Result<(Bytes, Bytes)> {
    let Some(header) = headers.get(HEADER_LENGTH) else { return Ok((body, Bytes::new())) };
    match header.to_str().ok().and_then(|text| text.parse().ok()).filter(|&length| length <= body.len()) {
        Some(length) => Ok((body.split_to(length), body)),
        None => refuse!(
            Invalid,
            "Inference-Header-Content-Length is {header:?}, and the body has {} bytes",
            body.len()
        ),
    }
}

/// Finds each input's data, without copying it.
fn locate(inputs: Vec<Input<'_>>, text: &Bytes, mut binary: Bytes) -> Result<Vec<engine::Input>> {
    let mut located = Vec::new();
    for Input { name, shape, datatype, parameters, data } in inputs {
        let (data, decoder) = match (data, supported(parameters)?.binary_data_size) {
            (Some(data), None) => (text.slice_ref(data.get().as_bytes()), Some(elements::decode as Decoder)),
            (None, Some(size)) if size <= binary.len() => (binary.split_to(size), None),
            (None, Some(size)) => {
                refuse!(
                    Invalid,
                    "input {name:?} has a binary_data_size of {size}, and {} bytes are left",
                    binary.len()
                )
            }
            _ => refuse!(Invalid, "input {name:?} needs either data or a binary_data_size"),
        };
        located.push(engine::Input { name, datatype, shape, data, decoder });
    }
    if !binary.is_empty() {
        refuse!(Invalid, "{} bytes of binary data belong to no input", binary.len());
    }
    Ok(located)
}

/// How the client wants its answer.
struct Layout {
    id: Option<String>,
    /// For the outputs that it named.
    are_binary: Vec<bool>,
    others_are_binary: bool,
}

#[derive(Serialize)]
struct Head<'a> {
    model_name: &'a str,
    model_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<serde_json::Value>,
}

impl Layout {
    /// The body, and the length of its JSON if any output is binary.
    fn encode(&self, answer: Answer<'_>) -> Result<(Vec<u8>, Option<usize>)> {
        // Writes an object up to the value of one more member.
        fn open(text: &mut Vec<u8>, object: &impl Serialize, key: &str) {
            write_json(text, object);
            text.pop();
            text.extend_from_slice(format!(",\"{key}\":").as_bytes());
        }
        let head = Head {
            model_name: answer.model,
            model_version: answer.version,
            id: self.id.as_deref(),
            parameters: answer.sequence.map(|id| json!({ "sequence_id": id })),
        };
        let (mut body, mut binary) = (Vec::new(), Vec::new());
        open(&mut body, &head, "outputs");
        body.push(b'[');
        for (index, &(name, tensor)) in answer.outputs.iter().enumerate() {
            body.extend((index > 0).then_some(b','));
            let metadata = TensorMetadata::of_output(name, tensor);
            if *self.are_binary.get(index).unwrap_or(&self.others_are_binary) {
                let raw = engine::raw_form(tensor)?;
                open(&mut body, &metadata, "parameters");
                write_json(&mut body, &json!({ "binary_data_size": raw.len() }));
                binary.push(raw);
            } else {
                open(&mut body, &metadata, "data");
                elements::encode(&mut body, tensor)?;
            }
            body.push(b'}');
        }
        body.extend_from_slice(b"]}");
        let text_length = (!binary.is_empty()).then_some(body.len());
        binary.iter().for_each(|raw| body.extend_from_slice(raw));
        Ok((body, text_length))
    }
}
