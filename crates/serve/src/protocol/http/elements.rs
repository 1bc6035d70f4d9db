//! A tensor's elements in JSON. That has no numbers for NaN and the infinities, so they are the strings that
//! protobuf's JSON uses, which numpy and JavaScript both convert.

use std::fmt;

use bytes::Bytes;
use half::f16;
use serde::de::{DeserializeSeed, Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tensmith::{ElementType, Tensor};

use super::write_json;
use crate::engine::{append_string, datatype};
use crate::fault::{Code, Result, refuse};

/// Reads a flat array, or arrays that are nested as the shape says.
pub fn decode(text: &Bytes, element_type: ElementType, shape: &[usize]) -> Result<Vec<u8>> {
    let flat = [shape.iter().product()];
    let depth =
        text.iter().filter(|byte| !byte.is_ascii_whitespace()).take_while(|&&byte| byte == b'[').count();
    let mut raw = Vec::new();
    let level = Level { shape: if depth == 1 { &flat } else { shape }, element_type, raw: &mut raw };
    match level.deserialize(&mut serde_json::Deserializer::from_slice(text)) {
        Ok(()) => Ok(raw),
        Err(error) => Err(Code::Invalid.because(format!("{error} of its data"))),
    }
}

struct Level<'a> {
    shape: &'a [usize],
    element_type: ElementType,
    raw: &'a mut Vec<u8>,
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<(), D::Error> {
        if !self.shape.is_empty() {
            return deserializer.deserialize_seq(self);
        }
        let token = <&RawValue>::deserialize(deserializer)?.get();
        append(self.raw, self.element_type, token)
            .ok_or_else(|| Error::custom(format!("{token:.40} is no {}", datatype(self.element_type))))
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of {}", self.shape[0])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<(), A::Error> {
        let Self { shape, element_type, raw } = self;
        let mut count = 0;
        while count < shape[0]
            && items.next_element_seed(Level { shape: &shape[1..], element_type, raw })?.is_some()
        {
            count += 1;
        }
        if count == shape[0] {
            while items.next_element::<IgnoredAny>()?.is_some() {
                count += 1;
            }
        }
        if count != shape[0] {
            return Err(Error::custom(format!("the shape needs {} elements and finds {count}", shape[0])));
        }
        Ok(())
    }
}

/// A number is read from its text, so that it is rounded once. One that is out of range is refused.
fn append(raw: &mut Vec<u8>, element_type: ElementType, token: &str) -> Option<()> {
    macro_rules! integer {
        ($type:ty) => {
            raw.extend(token.parse::<$type>().ok()?.to_le_bytes())
        };
    }
    macro_rules! float {
        ($type:ty, $convert:expr) => {{
            let (text, is_finite) = match token {
                "\"NaN\"" | "\"Infinity\"" | "\"-Infinity\"" => (token.trim_matches('"'), false),
                _ => (token, true),
            };
            let value =
                text.parse::<$type>().ok().map($convert).filter(|value| value.is_finite() == is_finite)?;
            raw.extend(value.to_le_bytes());
        }};
    }
    match element_type {
        ElementType::Bool => raw.push(token.parse::<bool>().ok()?.into()),
        ElementType::I8 => integer!(i8),
        ElementType::I16 => integer!(i16),
        ElementType::I32 => integer!(i32),
        ElementType::I64 => integer!(i64),
        ElementType::U8 => integer!(u8),
        ElementType::U16 => integer!(u16),
        ElementType::U32 => integer!(u32),
        ElementType::U64 => integer!(u64),
        ElementType::F16 => float!(f64, f16::from_f64),
        ElementType::F32 => float!(f32, f32::from),
        ElementType::F64 => float!(f64, f64::from),
        ElementType::String => {
            append_string(raw, serde_json::from_str::<String>(token).ok()?.as_bytes()).ok()?
        }
        _ => return None,
    }
    Some(())
}

/// Writes a flat array.
pub fn encode(text: &mut Vec<u8>, tensor: &Tensor<'_>) -> Result<()> {
    fn each<const N: usize, T: Serialize>(text: &mut Vec<u8>, bytes: &[u8], read: impl Fn([u8; N]) -> T) {
        let elements = bytes.as_chunks().0.iter().map(|&element| read(element));
        serde::Serializer::collect_seq(&mut serde_json::Serializer::new(text), elements)
            .expect("a vector takes any bytes");
    }
    let bytes = tensor.bytes();
    match tensor.element_type() {
        ElementType::Bool => each(text, bytes, |[byte]| byte != 0),
        ElementType::I8 => each(text, bytes, i8::from_le_bytes),
        ElementType::I16 => each(text, bytes, i16::from_le_bytes),
        ElementType::I32 => each(text, bytes, i32::from_le_bytes),
        ElementType::I64 => each(text, bytes, i64::from_le_bytes),
        ElementType::U8 => each(text, bytes, u8::from_le_bytes),
        ElementType::U16 => each(text, bytes, u16::from_le_bytes),
        ElementType::U32 => each(text, bytes, u32::from_le_bytes),
        ElementType::U64 => each(text, bytes, u64::from_le_bytes),
        ElementType::F16 => each(text, bytes, |it| Float::new(f16::from_le_bytes(it).to_f32())),
        ElementType::F32 => each(text, bytes, |it| Float::new(f32::from_le_bytes(it))),
        ElementType::F64 => each(text, bytes, |it| Float::new(f64::from_le_bytes(it))),
        ElementType::String => write_json(text, &tensor.strings()?),
        other => refuse!(Invalid, "{other} has no form in JSON; ask for binary_data"),
    }
    Ok(())
}

#[derive(Serialize)]
#[serde(untagged)]
enum Float<T> {
    Finite(T),
    Named(&'static str),
}

impl<T: Copy + Into<f64>> Float<T> {
    fn new(value: T) -> Self {
        match value.into() {
            f64::INFINITY => Self::Named("Infinity"),
            f64::NEG_INFINITY => Self::Named("-Infinity"),
            wide if wide.is_nan() => Self::Named("NaN"),
            _ => Self::Finite(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &'static str, element_type: ElementType, shape: &[usize]) -> Result<Vec<u8>> {
        decode(&text.into(), element_type, shape)
    }

    #[test]
    fn values_come_back_as_they_were() {
        for (element_type, text) in [
            (ElementType::Bool, "[true,false,true]"),
            (ElementType::I64, "[-9223372036854775808,9007199254740993,0]"),
            (ElementType::U64, "[18446744073709551615,1,0]"),
            (ElementType::F16, "[65504.0,-0.5,\"NaN\"]"),
            (ElementType::F32, "[0.1,\"Infinity\",\"-Infinity\"]"),
            (ElementType::F64, "[0.30000000000000004,-0.0,5e-324]"),
        ] {
            let (raw, mut written) = (read(text, element_type, &[3]).unwrap(), Vec::new());
            encode(&mut written, &Tensor::from_bytes(element_type, &[3], &raw).unwrap()).unwrap();
            assert_eq!(str::from_utf8(&written), Ok(text));
        }
    }

    #[test]
    fn arrays_are_flat_or_follow_the_shape() {
        assert_eq!(read(" [ [1, 2], [3, 4]]", ElementType::U8, &[2, 2]).unwrap(), [1, 2, 3, 4]);
        assert_eq!(read("[1, 2, 3, 4]", ElementType::U8, &[2, 2]).unwrap(), [1, 2, 3, 4]);
        assert_eq!(read("[[], []]", ElementType::U8, &[2, 0]).unwrap(), [0_u8; 0]);
        assert_eq!(read("7", ElementType::U8, &[]).unwrap(), read("[7]", ElementType::U8, &[]).unwrap());
        for (text, element_type, cause) in [
            ("[1, 2, 3]", ElementType::U8, "needs 4 elements and finds 3"),
            ("[1, 2, 3, 4, 5]", ElementType::U8, "needs 4 elements and finds 5"),
            ("[[1, 2, 3], [4]]", ElementType::U8, "needs 2 elements and finds 3"),
            ("[1, 2, 3, 256]", ElementType::U8, "256 is no UINT8"),
            ("[1, 2, 3, 4.5]", ElementType::I32, "4.5 is no INT32"),
            ("[1, 2, 3, 1e39]", ElementType::F32, "1e39 is no FP32"),
            ("[1, 2, 3, 70000]", ElementType::F16, "70000 is no FP16"),
            ("[1, 2, 3, null]", ElementType::F32, "null is no FP32"),
            ("{}", ElementType::F32, "expected an array of 2"),
        ] {
            let message = read(text, element_type, &[2, 2]).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
