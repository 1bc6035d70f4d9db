//! What the server says of itself and of its models. These are messages both in JSON and in protobuf.

use prost::Message;
use serde::Serialize;
use tensmith::TensorInfo;

use crate::engine::datatype;
use crate::fault::Result;
use crate::server::Server;

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct ServerMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
    #[prost(string, repeated, tag = "3")]
    extensions: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct ModelMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, repeated, tag = "2")]
    versions: Vec<String>,
    #[prost(string, tag = "3")]
    platform: String,
    #[prost(message, repeated, tag = "4")]
    inputs: Vec<TensorMetadata>,
    #[prost(message, repeated, tag = "5")]
    outputs: Vec<TensorMetadata>,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct TensorMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    datatype: String,
    #[prost(int64, repeated, tag = "3")]
    shape: Vec<i64>,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct ModelIndex {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
    #[prost(string, tag = "3")]
    state: String,
    #[prost(string, tag = "4")]
    reason: String,
}

impl TensorMetadata {
    pub fn of_output(name: &str, tensor: &tensmith::Tensor<'_>) -> Self {
        let shape = tensor.shape().iter().map(|&length| length as i64).collect();
        Self { name: name.into(), datatype: datatype(tensor.element_type()).into(), shape }
    }

    fn of(info: &TensorInfo) -> Self {
        let shape = info.shape.iter().map(|length| length.map_or(-1, |length| length as i64)).collect();
        Self { name: info.name.clone(), datatype: datatype(info.element_type).into(), shape }
    }
}

pub fn server() -> ServerMetadata {
    ServerMetadata {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        extensions: ["binary_tensor_data", "sequence", "sequence(string_id)"].map(String::from).into(),
    }
}

pub fn model(server: &Server, name: &str, version: &str) -> Result<ModelMetadata> {
    let version = server.models.find(name)?.version(version)?;
    Ok(ModelMetadata {
        name: name.into(),
        versions: vec![version.id.clone()],
        platform: "tensmith".into(),
        inputs: version.model.inputs().iter().map(TensorMetadata::of).collect(),
        outputs: version.model.outputs().iter().map(TensorMetadata::of).collect(),
    })
}

pub fn index(server: &Server, only_ready: bool) -> Vec<ModelIndex> {
    let rows = server.models.all().into_iter().filter_map(|served| {
        let found = served.state();
        let state = match (&found.version, &found.failure) {
            (Some(_), _) => "READY",
            _ if only_ready => return None,
            (None, Some(_)) => "UNAVAILABLE",
            (None, None) => "LOADING",
        };
        Some(ModelIndex {
            name: served.name.clone(),
            version: found.version.map(|version| version.id.clone()).unwrap_or_default(),
            state: state.into(),
            reason: found.failure.unwrap_or_default(),
        })
    });
    rows.collect()
}
