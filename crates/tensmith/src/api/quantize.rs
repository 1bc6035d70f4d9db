//! Quantizing, in the public API.

use tensmith_quant::{Mode, Range, RangeRule, Scheme};

use super::{CompileOptions, Error, Result};
use crate::quantize::{Method, Request};

/// How a model's layers are quantized. All but `Int8` apply to every layer that can take them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantization {
    /// Each layer gets what suits it, by error and by speed on the target. Samples help, but are not needed.
    Int8,
    /// Integer arithmetic with fixed ranges, which need samples or the ranges of inputs.
    Int8Static,
    /// Integer arithmetic with ranges that are found on each run.
    Int8Dynamic,
    /// Weights of eight bits, and float arithmetic.
    Int8Weights,
    /// Weights of four bits in blocks of 32, and float arithmetic.
    Int4Weights,
    /// Weights in half precision, and float arithmetic.
    F16Weights,
}

/// How static ranges follow from the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Ranges {
    /// The least error from rounding and clipping together.
    #[default]
    LeastError,
    /// From the lowest value to the highest.
    MinMax,
    /// Each end leaves this many per cent of the values unclipped: above 50, and at most 100.
    Percentile(f64),
}

/// A bound on the error, which is met on samples that are set aside by making layers more exact.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// Every float output has at least this ratio of signal to noise, in decibels.
    MinSqnr(f64),
    /// A classifier picks the float model's best class in at least this many per cent of the cases.
    MinAgreement(f64),
}

impl Budget {
    fn within(self, method: Method) -> Result<Method> {
        let budget = match self {
            Self::MinSqnr(decibels) => tensmith_quant::Budget::Sqnr(decibels),
            Self::MinAgreement(percent) => tensmith_quant::Budget::Agreement(percent),
        };
        match method {
            Method::Mode(mode) if budget.is_valid() => Ok(Method::Within(budget, mode)),
            Method::Mode(_) => {
                Err(Error::invalid("a budget is finite, and a percentage above 0 and at most 100".into()))
            }
            _ => Err(Error::invalid("a recipe leaves no room for a budget".into())),
        }
    }
}

impl Quantization {
    fn mode(self) -> Mode {
        Mode::Everywhere(match self {
            Self::Int8 => return Mode::Int8,
            Self::Int8Static => Scheme::Int8Static,
            Self::Int8Dynamic => Scheme::Int8Dynamic,
            Self::Int8Weights => Scheme::Int8Weights,
            Self::Int4Weights => Scheme::Int4Weights,
            Self::F16Weights => Scheme::F16Weights,
        })
    }
}

/// None if the model stays as it is.
pub(super) fn request(options: &CompileOptions) -> Result<Option<Request>> {
    let ranges = match options.ranges {
        Ranges::LeastError => RangeRule::LeastError,
        Ranges::MinMax => RangeRule::MinMax,
        Ranges::Percentile(percent) => RangeRule::Percentile(percent),
    };
    let declare = |&(ref name, low, high): &(String, f32, f32)| (name.clone(), Range { low, high });
    let declared: Vec<_> = options.input_ranges.iter().map(declare).collect();
    let method = match (options.quantize, &options.recipe) {
        _ if !ranges.is_valid() => Err("a percentile must be above 50, and at most 100"),
        _ if options.tokenizer.is_some() && options.calibrate.is_none() => {
            Err("a tokenizer is for the lines of `calibrate`")
        }
        (Some(quantization), None) => Ok(Method::Mode(quantization.mode())),
        (None, Some(path)) if declared.is_empty() => Ok(Method::Recipe(path.clone())),
        (_, Some(_)) => Err("a recipe leaves no room for `quantize` or `input_ranges`"),
        (None, None) if options.calibrate.is_none() && options.budget.is_none() && declared.is_empty() => {
            return Ok(None);
        }
        (None, None) => Err("samples, ranges and budgets are for quantizing: set `quantize` too"),
    };
    let mut method = method.map_err(|fault| Error::invalid(fault.into()))?;
    if let Some(budget) = options.budget {
        method = budget.within(method)?;
    }
    Ok(Some(Request {
        method,
        samples: options.calibrate.clone(),
        tokenizer: options.tokenizer.clone(),
        ranges,
        declared,
    }))
}
