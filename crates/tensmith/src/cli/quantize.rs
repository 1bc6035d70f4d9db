//! The options for quantizing, and its progress bar.

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};
use tensmith_quant::{Budget, Mode, Range, RangeRule, Scheme, Stage};

use super::model::one_of;
use super::notice;
use crate::failure::{Failure, Result};
use crate::quantize::{Audience, Method, Request};

#[derive(clap::Args)]
#[command(next_help_heading = "Quantizing")]
pub struct Quantizing {
    /// `int8` chooses for each layer by error and speed; the others apply to every layer that can take them
    #[arg(long, value_name = "MODE", value_parser = one_of(&Mode::ALL, Mode::name))]
    quantize: Option<Mode>,
    /// Typical inputs: a folder of .npz or .npy files or of pictures, one file whose arrays have a leading
    /// sample axis, or lines of text
    #[arg(long, value_name = "PATH")]
    calibrate: Option<PathBuf>,
    /// A Hugging Face tokenizer, with which --calibrate takes a file with a text on each line
    #[arg(long, value_name = "tokenizer.json", requires = "calibrate")]
    tokenizer: Option<PathBuf>,
    /// How static ranges follow from the samples: least-error (the default), min-max or percentile=99.99
    #[arg(long, value_name = "RULE", value_parser = parse_rule, requires = "calibrate")]
    ranges: Option<RangeRule>,
    /// Declare the range of an input's values
    #[arg(long, value_name = "INPUT=LOW,HIGH", value_parser = parse_range)]
    input_range: Vec<(String, Range)>,
    /// Declare that an input is (byte - MEAN) / STD
    #[arg(long, value_name = "INPUT=MEAN,STD", value_parser = parse_mean_and_deviation)]
    input_mean_std: Vec<(String, Range)>,
    /// Make layers more exact until every float output has this ratio of signal to noise, on samples set aside
    #[arg(long, value_name = "DB", value_parser = parse_sqnr, requires = "calibrate", conflicts_with = "recipe")]
    min_sqnr: Option<Budget>,
    /// The same, until a classifier picks the float model's best class this often
    #[arg(long, value_name = "PERCENT", value_parser = parse_agreement, requires = "calibrate")]
    #[arg(conflicts_with_all = ["recipe", "min_sqnr"])]
    min_agreement: Option<Budget>,
    /// Quantize as the model.recipe.json of an earlier package says, which may have been edited
    #[arg(long, value_name = "FILE", conflicts_with_all = ["quantize", "ranges", "input_range", "input_mean_std"])]
    recipe: Option<PathBuf>,
}

impl Quantizing {
    /// None if the model stays as it is.
    pub fn request(&self) -> Result<Option<Request>> {
        self.request_or(None)
    }

    /// With a mode that holds if neither a mode nor a recipe is given.
    pub fn request_or(&self, default: Option<Mode>) -> Result<Option<Request>> {
        let declared = [&self.input_range[..], &self.input_mean_std].concat();
        let is_informed = self.calibrate.is_some() || !declared.is_empty();
        let method = match (self.quantize.or(default.filter(|_| self.recipe.is_none())), &self.recipe) {
            (Some(Mode::Everywhere(Scheme::Int8Static)), _) if !is_informed => {
                return Err(Failure::usage("int8-static needs samples, or the ranges of inputs")
                    .with_hint("add --calibrate PATH, or use --quantize int8, which works without"));
            }
            (Some(mode), _) => match self.min_sqnr.or(self.min_agreement) {
                Some(budget) => Method::Within(budget, mode),
                None => Method::Mode(mode),
            },
            (None, Some(path)) => Method::Recipe(path.clone()),
            (None, None) if is_informed => {
                return Err(
                    Failure::usage("samples and ranges are for quantizing").with_hint("add --quantize int8")
                );
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Request {
            method,
            samples: self.calibrate.clone(),
            tokenizer: self.tokenizer.clone(),
            ranges: self.ranges.unwrap_or_default(),
            declared,
        }))
    }
}

type Parsed<T> = std::result::Result<T, String>;

fn parse_rule(text: &str) -> Parsed<RangeRule> {
    let rule = match text {
        "least-error" => Some(RangeRule::LeastError),
        "min-max" => Some(RangeRule::MinMax),
        "percentile" => Some(RangeRule::Percentile(99.99)),
        _ => text.strip_prefix("percentile=").and_then(|it| it.parse().ok()).map(RangeRule::Percentile),
    };
    let fault = "write least-error, min-max or percentile=P, with P above 50 and at most 100";
    rule.filter(|rule| rule.is_valid()).ok_or_else(|| fault.into())
}

fn parse_sqnr(text: &str) -> Parsed<Budget> {
    let budget = text.parse().ok().map(Budget::Sqnr).filter(|budget| budget.is_valid());
    budget.ok_or_else(|| "write a number of decibels, such as 30".into())
}

fn parse_agreement(text: &str) -> Parsed<Budget> {
    let budget = text.parse().ok().map(Budget::Agreement).filter(|budget| budget.is_valid());
    budget.ok_or_else(|| "write a number above 0 and at most 100, such as 99".into())
}

/// The last `=` separates, since a name may hold one.
fn parse_pair(text: &str, range: fn(f32, f32) -> Range) -> Option<(String, Range)> {
    let (name, numbers) = text.rsplit_once('=')?;
    let (first, second) = numbers.split_once(',')?;
    let range = range(first.trim().parse().ok()?, second.trim().parse().ok()?);
    (range.is_valid() && range.low < range.high).then(|| (name.into(), range))
}

fn parse_range(text: &str) -> Parsed<(String, Range)> {
    let fault = "write it as INPUT=LOW,HIGH with LOW below HIGH, such as image=-1,1";
    parse_pair(text, |low, high| Range { low, high }).ok_or_else(|| fault.into())
}

fn parse_mean_and_deviation(text: &str) -> Parsed<(String, Range)> {
    let fault = "write it as INPUT=MEAN,STD with STD above 0, such as image=128,128";
    parse_pair(text, Range::of_bytes).ok_or_else(|| fault.into())
}

/// Shows the progress of `work` on standard error, if that is a terminal.
pub fn with_progress<T>(work: impl FnOnce(Audience<'_>) -> T) -> T {
    let style = ProgressStyle::with_template("{msg:12} [{bar:40}] {pos}/{len}").expect("a valid template");
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
    let progress = |stage: Stage, done: usize, total: usize| {
        bar.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
        bar.set_message(stage);
    };
    let result = work(Audience { progress: &progress, notice: &|message| bar.suspend(|| notice(message)) });
    bar.finish_and_clear();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_inputs_follow_the_convention_for_bytes() {
        let (name, range) = parse_mean_and_deviation("a=b=128,128").unwrap();
        assert_eq!((&*name, range.step(), range.zero_point()), ("a=b", 1.0 / 128.0, 128));
        assert_eq!(parse_range("x=-1, 2.5"), Ok(("x".into(), Range { low: -1.0, high: 2.5 })));
        for wrong in ["x", "x=1", "x=1,0", "x=nan,1", "x=inf,1", "x=1,-1"] {
            assert!(parse_range(wrong).is_err() && parse_mean_and_deviation(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_percentile_keeps_most_values() {
        assert_eq!(parse_rule("percentile=99.9"), Ok(RangeRule::Percentile(99.9)));
        for wrong in ["percentile=50", "percentile=101", "percentile=nan", "minmax"] {
            assert!(parse_rule(wrong).is_err(), "{wrong}");
        }
    }
}
