//! Presents where a quantized model's error arises: as text, as JSON, as a page, and as tensors.

mod charts;
pub mod page;

use std::path::Path;

use serde_json::{Value, json};
use tensmith_quant::{Comparison, Deviation, Finding, Kind, Layer, Snapshot, Spread};

use crate::cli::text::{self, Align};
use crate::failure::Result;
use crate::files;
use crate::numpy::npy;

const JSON_VERSION: u32 = 1;

/// Stands for a result that is all noise, or is not finite.
const LEAST_SQNR: f64 = -200.0;

pub struct Diagnosis<'a> {
    /// The model file's name.
    pub model: String,
    pub comparison: Comparison,
    pub samples: usize,
    /// Of the whole quantized model, whatever the comparison.
    pub outputs: Vec<(&'a str, Deviation)>,
    /// In the graph's order.
    pub layers: Vec<Row<'a>>,
}

pub struct Row<'a> {
    pub position: usize,
    pub layer: &'a Layer,
    pub finding: Finding,
}

/// None if there is no error.
fn sqnr(deviation: &Deviation) -> Option<f64> {
    Some(deviation.sqnr().max(LEAST_SQNR)).filter(|sqnr| sqnr.is_finite())
}

fn decibels(deviation: &Deviation) -> String {
    sqnr(deviation).map_or_else(|| "exact".into(), |sqnr| format!("{sqnr:.1} dB"))
}

/// About three significant digits, whatever the size.
fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        0.001..1e5 => format!("{}{}", if value < 0.0 { "-" } else { "" }, text::digits(value.abs())),
        _ => format!("{value:.1e}"),
    }
}

impl Row<'_> {
    fn sqnr(&self) -> Option<f64> {
        sqnr(&self.finding.deviation)
    }

    fn kind(&self) -> &'static str {
        match self.layer.kind {
            Kind::MatMul => "matmul",
            Kind::Conv => "conv",
            Kind::Depthwise => "depthwise-conv",
            Kind::TransposedConv => "transposed-conv",
            Kind::Table => "table",
        }
    }

    /// None if it is a table, or no sample reached it.
    fn input(&self) -> Option<&Spread> {
        self.finding.input.as_ref().filter(|_| self.finding.elements > 0)
    }

    fn verdict(&self) -> String {
        if self.finding.elements == 0 { "not reached".into() } else { decibels(&self.finding.deviation) }
    }

    fn largest_error(&self) -> String {
        self.sqnr().map_or_else(String::new, |_| number(self.finding.largest_error.into()))
    }

    fn clipped(&self) -> String {
        let spread = self.input().filter(|spread| spread.kept.is_some());
        spread.map_or_else(String::new, |spread| match 100.0 * spread.clipped() {
            0.0 => "none".into(),
            ..0.01 => "<0.01%".into(),
            percent => format!("{percent:.2}%"),
        })
    }

    fn json(&self) -> Value {
        let input = |it: &Spread| {
            let clipped = it.kept.map(|_| it.clipped());
            json!({ "seen": it.seen, "range": it.kept, "clipped": clipped, "balanced": it.is_balanced() })
        };
        json!({
            "name": self.layer.name,
            "position": self.position,
            "kind": self.kind(),
            "scheme": self.finding.scheme,
            "elements": self.finding.elements,
            "sqnr_db": self.sqnr(),
            "largest_error": self.finding.largest_error.min(f32::MAX),
            "input": self.input().map(input),
        })
    }
}

impl Diagnosis<'_> {
    /// The worst comes first.
    fn ranking(&self) -> Vec<&Row<'_>> {
        let mut rows: Vec<_> = self.layers.iter().collect();
        let key = |row: &Row<'_>| row.sqnr().unwrap_or(f64::INFINITY);
        rows.sort_by(|a, b| key(a).total_cmp(&key(b)));
        rows
    }

    fn explanation(&self) -> &'static str {
        match self.comparison {
            Comparison::Whole => "The error accumulated up to each layer, against the float model",
            Comparison::Int => "Each layer's own error, on the input that the quantized model gives it",
            Comparison::Float => "Each layer's own error, on the input that the float model gives it",
        }
    }

    pub fn text(&self) -> String {
        use Align::{Left, Right};
        let heading = ["SQNR", "largest error", "clipped", "scheme", "kind", "layer"].map(String::from);
        let line = |row: &Row<'_>| {
            let (scheme, name) = (row.finding.scheme.name().into(), row.layer.name.clone());
            [row.verdict(), row.largest_error(), row.clipped(), scheme, row.kind().into(), name]
        };
        let lines = [heading].into_iter().chain(self.ranking().into_iter().map(line));
        let layers = match self.layers.is_empty() {
            true => "  No layer has constant float32 weights, so none was quantized.\n".into(),
            false => text::table([Right, Right, Right, Left, Left, Left], lines),
        };
        let outputs = self.outputs.iter().map(|(name, deviation)| [decibels(deviation), (*name).into()]);
        format!(
            "{}; the worst first\n{layers}The quantized model's outputs against float, on {}\n{}",
            self.explanation(),
            self.sample_count(),
            text::table([Right, Left], outputs),
        )
    }

    fn sample_count(&self) -> String {
        format!("{} sample{}", self.samples, if self.samples == 1 { "" } else { "s" })
    }

    pub fn json(&self) -> String {
        let outputs = self.outputs.iter().map(|(name, it)| json!({ "name": name, "sqnr_db": sqnr(it) }));
        let whole = json!({
            "format_version": JSON_VERSION,
            "mode": self.comparison.name(),
            "samples": self.samples,
            "outputs": outputs.collect::<Vec<_>>(),
            "layers": self.ranking().into_iter().map(Row::json).collect::<Vec<_>>(),
        });
        format!("{whole}\n")
    }
}

/// Writes a layer's tensors. Its position tells the files apart, and only plain characters of its name are kept.
pub fn dump(folder: &Path, position: usize, layer: &Layer, snapshot: Snapshot) -> Result<()> {
    const LONGEST: usize = 100;
    let plain = |it: char| if it.is_ascii_alphanumeric() { it } else { '_' };
    let name: String = layer.name.chars().take(LONGEST).map(plain).collect();
    let Snapshot { input, float, quantized } = snapshot;
    for (role, tensor) in [("input", input), ("float", Some(float)), ("quantized", Some(quantized))] {
        let Some(tensor) = tensor else { continue };
        files::write(&folder.join(format!("{position:04}-{name}.{role}.npy")), &npy::encode(&tensor))?;
    }
    Ok(())
}
