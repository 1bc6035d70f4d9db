//! All that quantizing a model took from its samples, in a form that can be stored and edited.

mod data;
mod text;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::Layer;
use crate::rounding::Rounded;

/// How one layer is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scheme {
    #[default]
    Float,
    F16Weights,
    /// Weights of eight bits in the file, which are widened when the model is loaded.
    Int8Storage,
    /// Weights of eight bits in memory too, and float arithmetic.
    Int8Weights,
    Int4Weights,
    /// Integer arithmetic, with a range that is found on each run: for each row, or else for each picture.
    Int8Dynamic,
    /// Integer arithmetic, with a fixed range.
    Int8Static,
}

impl Scheme {
    pub const ALL: [Self; 7] = [
        Self::Float,
        Self::F16Weights,
        Self::Int8Storage,
        Self::Int8Weights,
        Self::Int4Weights,
        Self::Int8Dynamic,
        Self::Int8Static,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Float => "float",
            Self::F16Weights => "f16-weights",
            Self::Int8Storage => "int8-storage",
            Self::Int8Weights => "int8-weights",
            Self::Int4Weights => "int4-weights",
            Self::Int8Dynamic => "int8-dynamic",
            Self::Int8Static => "int8-static",
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int8Dynamic | Self::Int8Static)
    }

    /// The scheme that stands for all whose weights are rounded alike, if they are rounded to integers.
    pub(crate) fn rounding(self) -> Option<Self> {
        match self {
            Self::Float | Self::F16Weights => None,
            Self::Int8Storage => Some(Self::Int8Weights),
            other => Some(other),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f32; 2]", into = "[f32; 2]")]
pub struct Range {
    pub low: f32,
    pub high: f32,
}

impl From<[f32; 2]> for Range {
    fn from([low, high]: [f32; 2]) -> Self {
        Self { low, high }
    }
}

impl From<Range> for [f32; 2] {
    fn from(range: Range) -> Self {
        [range.low, range.high]
    }
}

impl Range {
    /// The finest step between codes. It keeps a tensor of zeros from dividing by 0.
    pub(crate) const FINEST_STEP: f32 = 1e-18;

    /// The values of `(q - mean) / deviation` for the bytes `q`.
    pub fn of_bytes(mean: f32, deviation: f32) -> Self {
        Self { low: -mean / deviation, high: (255.0 - mean) / deviation }
    }

    pub fn is_valid(self) -> bool {
        self.low <= self.high && self.union(Self::default()).width().is_finite()
    }

    pub fn width(self) -> f32 {
        self.high - self.low
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The scale of the bytes that cover this range and 0.
    pub fn step(self) -> f32 {
        (self.union(Self::default()).width() / 255.0).max(Self::FINEST_STEP)
    }

    pub fn zero_point(self) -> u8 {
        (-self.low / self.step()).round_ties_even() as u8
    }
}

/// What is done to one layer. By default it stays in float.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Treatment {
    pub scheme: Scheme,
    /// Of its input. Only a static layer uses it.
    pub range: Option<Range>,
    /// Whether the additions that read a static layer's input get its quantized form too.
    pub residual: bool,
    /// Weights that were tuned for this scheme and range. Without them each is rounded to its nearest code.
    pub(crate) tuned: Option<Arc<Rounded>>,
}

impl Treatment {
    /// One that owes nothing to samples.
    pub fn plain(scheme: Scheme, range: Option<Range>) -> Self {
        Self { scheme, range, ..Self::default() }
    }
}

/// A treatment for each of a model's layers, in their order.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub treatments: Vec<Treatment>,
}

/// Tells a layer from those of other models. Stored recipes hold it, so it must never change.
fn fingerprint(layer: &Layer) -> u64 {
    let mut hasher = Xxh3::new();
    hasher.update(layer.name.as_bytes());
    layer.weights.shape().iter().for_each(|&length| hasher.update(&(length as u64).to_le_bytes()));
    hasher.update(layer.weights.bytes());
    hasher.digest()
}
