//! An inference over gRPC.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, encode_key, encode_varint, skip_field};
use tensmith::ElementType;

use super::messages::{
    Choice, Contents, Entry, InferRequest, InferResponse, Input, Output, Parameter, RAW_OUTPUT_CONTENTS,
};
use super::{decode, frame_with, malformed};
use crate::engine::{self, Answer, Decoder, SequenceId, SequenceStep, append_string, datatype};
use crate::fault::{Code, Result, refuse};
use crate::metrics::Tally;
use crate::protocol::describe::TensorMetadata;
use crate::protocol::{body, timeout, unsupported};
use crate::server::Server;

const FIELDS_IN_REQUEST: usize = 1 << 14;
const FIELDS_IN_TENSOR: usize = 256;

pub async fn answer(
    server: &Arc<Server>,
    client: IpAddr,
    call_timeout: Option<Duration>,
    message: Bytes,
    tally: &mut Tally<'_>,
) -> Result<Vec<u8>> {
    let length = message.len();
    let InferRequest { model_name, model_version, id, parameters, inputs, outputs, raw_input_contents } =
        decode_bounded(message, FIELDS_IN_REQUEST)?;
    let served = server.models.find(&model_name)?;
    tally.model = served.name.clone();
    drop(served.admit()?);

    let (sequence, timeout) = interpret(parameters)?;
    let (inputs, outputs) = body::parse(length, || (locate(inputs, raw_input_contents), names(outputs)));
    let request = engine::Request {
        client,
        arrived: tally.arrived,
        timeout: timeout.into_iter().chain(call_timeout).min(),
        version: model_version,
        sequence,
        inputs: inputs?,
        outputs: outputs?,
    };
    engine::infer(server, served, request, |answer| encode(id, &answer)).await
}

/// Two bytes of a repeated field can become a hundred in memory, so the fields are counted first.
fn decode_bounded<M: Message + Default>(bytes: Bytes, most: usize) -> Result<M> {
    let mut rest = &bytes[..];
    for _ in 0..=most {
        if rest.is_empty() {
            return decode(bytes);
        }
        let (tag, wire_type) = decode_key(&mut rest).map_err(malformed)?;
        skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
    }
    refuse!(Invalid, "a message has more than {most} fields")
}

fn interpret(parameters: Vec<Entry>) -> Result<(SequenceStep, Option<Duration>)> {
    let (mut sequence, mut limit) = (SequenceStep::default(), None);
    for Entry { key, value } in parameters {
        let value = match value.choice {
            Some(Choice::Signed(number @ 0..)) => Some(Choice::Unsigned(number.unsigned_abs())),
            other => other,
        };
        match (key.as_str(), value) {
            ("sequence_id", Some(Choice::Unsigned(number))) => sequence.id = Some(SequenceId::Number(number)),
            ("sequence_id", Some(Choice::Text(text))) => sequence.id = Some(SequenceId::Text(text)),
            ("sequence_start", Some(Choice::Flag(flag))) => sequence.starts = flag,
            ("sequence_end", Some(Choice::Flag(flag))) => sequence.ends = flag,
            ("timeout", Some(Choice::Unsigned(microseconds))) => limit = timeout(microseconds),
            ("sequence_id" | "sequence_start" | "sequence_end" | "timeout", _) => {
                refuse!(Invalid, "the parameter {key} is negative or has the wrong type")
            }
            _ => {}
        }
    }
    Ok((sequence, limit))
}

fn check_supported(parameters: &[Entry]) -> Result<()> {
    parameters.iter().try_for_each(|entry| match entry.key.as_str() {
        "classification" => Err(unsupported("classification")),
        "shared_memory_region" => Err(unsupported("shared memory")),
        _ => Ok(()),
    })
}

fn names(outputs: Vec<Bytes>) -> Result<Vec<String>> {
    let name = |output| {
        let Output { name, parameters } = decode_bounded(output, FIELDS_IN_TENSOR)?;
        check_supported(&parameters).map(|()| name)
    };
    outputs.into_iter().map(name).collect()
}

/// Finds each input's data, without copying it.
fn locate(inputs: Vec<Bytes>, raw: Vec<Bytes>) -> Result<Vec<engine::Input>> {
    if !raw.is_empty() && raw.len() != inputs.len() {
        refuse!(Invalid, "there are {} inputs and {} raw_input_contents", inputs.len(), raw.len());
    }
    let mut raw = raw.into_iter();
    let locate = |input| {
        let Input { name, datatype, shape, parameters, contents } = decode_bounded(input, FIELDS_IN_TENSOR)?;
        check_supported(&parameters)?;
        let (data, decoder) = match raw.next() {
            None => (contents, Some(decode_contents as Decoder)),
            Some(raw) if contents.is_empty() => (raw, None),
            Some(_) => refuse!(Invalid, "input {name:?} has both contents and raw_input_contents"),
        };
        Ok(engine::Input { name, datatype, shape, data, decoder })
    };
    inputs.into_iter().map(locate).collect()
}

fn decode_contents(bytes: &Bytes, element_type: ElementType, shape: &[usize]) -> Result<Vec<u8>> {
    let (count, name): (usize, _) = (shape.iter().product(), datatype(element_type));
    let contents: Contents = decode_bounded(bytes.clone(), count + FIELDS_IN_TENSOR)?;
    let mut raw = Vec::new();
    macro_rules! convert {
        ($field:ident, $type:ty) => {{
            for &value in &contents.$field {
                let wrong = |_| Code::Invalid.because(format!("{value} is no {name}"));
                raw.extend(<$type>::try_from(value).map_err(wrong)?.to_le_bytes());
            }
            contents.$field.len()
        }};
    }
    let found = match element_type {
        ElementType::Bool => convert!(bools, u8),
        ElementType::I8 => convert!(ints, i8),
        ElementType::I16 => convert!(ints, i16),
        ElementType::I32 => convert!(ints, i32),
        ElementType::I64 => convert!(int64s, i64),
        ElementType::U8 => convert!(uints, u8),
        ElementType::U16 => convert!(uints, u16),
        ElementType::U32 => convert!(uints, u32),
        ElementType::U64 => convert!(uint64s, u64),
        ElementType::F32 => convert!(fp32s, f32),
        ElementType::F64 => convert!(fp64s, f64),
        ElementType::String => {
            contents.strings.iter().try_for_each(|string| append_string(&mut raw, string))?;
            contents.strings.len()
        }
        _ => refuse!(Invalid, "{name} must be in raw_input_contents"),
    };
    if found != count {
        refuse!(Invalid, "the shape needs {count} elements, and the contents hold {found} of {name}");
    }
    Ok(raw)
}

fn encode(id: String, answer: &Answer<'_>) -> Result<Vec<u8>> {
    let sequence = answer.sequence.map(|id| match id {
        SequenceId::Number(number) => {
            i64::try_from(*number).map_or(Choice::Unsigned(*number), Choice::Signed)
        }
        SequenceId::Text(text) => Choice::Text(text.clone()),
    });
    let entry = |choice| Entry { key: "sequence_id".into(), value: Parameter { choice: Some(choice) } };
    let response = InferResponse {
        model_name: answer.model.into(),
        model_version: answer.version.into(),
        id,
        parameters: sequence.map(entry).into_iter().collect(),
        outputs: answer
            .outputs
            .iter()
            .map(|(name, tensor)| TensorMetadata::of_output(name, tensor))
            .collect(),
    };
    frame_with(&response, |frame| {
        for (_, tensor) in &answer.outputs {
            let raw = engine::raw_form(tensor)?;
            encode_key(RAW_OUTPUT_CONTENTS, WireType::LengthDelimited, frame);
            encode_varint(raw.len() as u64, frame);
            frame.extend_from_slice(&raw);
        }
        Ok(())
    })
}
