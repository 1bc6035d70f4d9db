//! Tensors as the protocol carries them. Their raw form is little-endian elements in row-major order, where a
//! string is its length in four bytes and then its bytes.

use std::borrow::Cow;

use bytes::Bytes;
use tensmith::{ElementType, Tensor, TensorInfo};

use crate::fault::{Code, Result, refuse};

/// The protocol's name for each type, and the least memory that an element takes here.
const TYPES: [(ElementType, &str, usize); 13] = [
    (ElementType::Bool, "BOOL", 1),
    (ElementType::I8, "INT8", 1),
    (ElementType::I16, "INT16", 2),
    (ElementType::I32, "INT32", 4),
    (ElementType::I64, "INT64", 8),
    (ElementType::U8, "UINT8", 1),
    (ElementType::U16, "UINT16", 2),
    (ElementType::U32, "UINT32", 4),
    (ElementType::U64, "UINT64", 8),
    (ElementType::F16, "FP16", 2),
    (ElementType::F32, "FP32", 4),
    (ElementType::F64, "FP64", 8),
    (ElementType::String, "BYTES", size_of::<&str>()),
];

fn describe(element_type: ElementType) -> (&'static str, usize) {
    let row = TYPES.iter().find(|row| row.0 == element_type);
    row.map_or(("INVALID", 1), |&(_, name, size)| (name, size))
}

pub fn datatype(element_type: ElementType) -> &'static str {
    describe(element_type).0
}

/// Turns a protocol's own encoding of a tensor with this type and shape into the raw form.
pub type Decoder = fn(&Bytes, ElementType, &[usize]) -> Result<Vec<u8>>;

/// An input as it arrived. It is decoded by a worker, so that a waiting request takes no more than its own
/// size.
pub struct Input {
    pub name: String,
    pub datatype: String,
    pub shape: Vec<i64>,
    pub data: Bytes,
    /// None if the data is raw.
    pub decoder: Option<Decoder>,
}

/// An input whose name, type and shape suit the model.
pub struct Checked {
    input: Input,
    element_type: ElementType,
    shape: Vec<usize>,
    count: usize,
    /// The most memory that it may take.
    limit: usize,
}

pub fn position(kind: &str, name: &str, among: &[TensorInfo]) -> Result<usize> {
    among.iter().position(|info| info.name == name).ok_or_else(|| {
        let names = Vec::from_iter(among.iter().map(|info| &info.name));
        Code::Invalid.because(format!("the model's {kind}s are {names:?}, and it has no {kind} {name:?}"))
    })
}

/// Checks the inputs, and puts them in the model's order.
pub fn arrange(inputs: Vec<Input>, expected: &[TensorInfo], limit: usize) -> Result<Vec<Checked>> {
    let mut places: Vec<Option<Checked>> = expected.iter().map(|_| None).collect();
    for input in inputs {
        let index = position("input", &input.name, expected)?;
        let info = &expected[index];
        let checked = check(input, info, limit).map_err(|fault| fault.of_input(&info.name))?;
        if places[index].replace(checked).is_some() {
            refuse!(Invalid, "input {:?} is given twice", info.name);
        }
    }
    let missing = |info: &TensorInfo| Code::Invalid.because(format!("input {:?} is missing", info.name));
    places.into_iter().zip(expected).map(|(place, info)| place.ok_or_else(|| missing(info))).collect()
}

fn check(input: Input, info: &TensorInfo, limit: usize) -> Result<Checked> {
    let (name, size) = describe(info.element_type);
    if input.datatype != name {
        refuse!(Invalid, "the datatype must be {name}, not {:?}", input.datatype);
    }
    if input.shape.len() != info.shape.len() {
        refuse!(Invalid, "the shape must have {} axes, not {}", info.shape.len(), input.shape.len());
    }
    let mut shape = Vec::new();
    for (axis, (&given, fixed)) in input.shape.iter().zip(&info.shape).enumerate() {
        match (usize::try_from(given), *fixed) {
            (Err(_), _) => refuse!(Invalid, "the shape {:?} has a negative length", input.shape),
            (Ok(length), Some(fixed)) if length != fixed => {
                refuse!(Invalid, "axis {axis} of the shape must be {fixed}, not {length}")
            }
            (Ok(length), _) => shape.push(length),
        }
    }
    // An empty axis does not excuse the others, which may size an output or a loop.
    if shape.iter().fold(size, |bytes, &length| bytes.saturating_mul(length.max(1))) > limit {
        refuse!(TooLarge, "{name}{shape:?} is over the limit of {limit} bytes");
    }
    Ok(Checked { input, element_type: info.element_type, count: shape.iter().product(), shape, limit })
}

impl Checked {
    /// The raw form.
    pub fn elements(&self) -> Result<Cow<'_, [u8]>> {
        let Input { name, data, decoder, .. } = &self.input;
        let Some(decode) = decoder else { return Ok(Cow::Borrowed(data)) };
        decode(data, self.element_type, &self.shape).map(Cow::Owned).map_err(|fault| fault.of_input(name))
    }

    pub fn tensor<'a>(&self, raw: &'a [u8]) -> Result<Tensor<'a>> {
        let tensor = match self.element_type {
            ElementType::String => self.strings(raw),
            other => Tensor::from_bytes(other, &self.shape, raw).map_err(Into::into),
        };
        tensor.map_err(|fault| fault.of_input(&self.input.name))
    }

    fn strings<'a>(&self, mut raw: &[u8]) -> Result<Tensor<'a>> {
        let mut strings = Vec::new();
        while strings.len() < self.count {
            let head = raw.split_first_chunk();
            let string =
                head.and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
            let Some((string, rest)) = string else {
                refuse!(Invalid, "the data ends after {} of {} strings", strings.len(), self.count);
            };
            let Ok(text) = str::from_utf8(string) else {
                refuse!(Invalid, "string {} is not UTF-8", strings.len());
            };
            let length = text.len();
            // The model pads each to the length of the longest.
            if length.saturating_mul(self.count) > self.limit {
                refuse!(
                    TooLarge,
                    "{} strings of up to {length} bytes are over the limit of {}",
                    self.count,
                    self.limit
                );
            }
            strings.push(text);
            raw = rest;
        }
        if !raw.is_empty() {
            refuse!(Invalid, "{} bytes are left after {} strings", raw.len(), self.count);
        }
        Ok(Tensor::from_strings(&self.shape, &strings)?)
    }
}

pub fn append_string(raw: &mut Vec<u8>, string: &[u8]) -> Result<()> {
    let Ok(length) = u32::try_from(string.len()) else { refuse!(TooLarge, "a string has 4 GiB or more") };
    raw.extend(length.to_le_bytes());
    raw.extend_from_slice(string);
    Ok(())
}

pub fn raw_form<'a>(tensor: &'a Tensor<'_>) -> Result<Cow<'a, [u8]>> {
    if tensor.element_type() != ElementType::String {
        return Ok(Cow::Borrowed(tensor.bytes()));
    }
    let mut raw = Vec::new();
    tensor.strings()?.iter().try_for_each(|string| append_string(&mut raw, string.as_bytes()))?;
    Ok(Cow::Owned(raw))
}
