//! The lines that end a quantizing compile.

use std::collections::BTreeMap;

use tensmith_quant::{Outcome, Report};

use crate::cli::text::{self, Align};

/// A list shows this many names, and counts the others.
const NAMES: usize = 3;
const OUTPUTS: usize = 8;

/// `weights_bytes` is the size of the package's weights.
pub fn describe(report: &Report, weights_bytes: u64) -> String {
    let (before, after) = (text::bytes(report.float_bytes as u64), text::bytes(weights_bytes));
    let share = 100.0 * weights_bytes as f64 / report.float_bytes.max(1) as f64;
    format!("Weights: {before} before, {after} after ({share:.0}%)\n{}{}", layers(report), errors(report))
        + &report.budget.as_ref().map(budget).unwrap_or_default()
}

fn budget(Outcome { budget, score, trials }: &Outcome) -> String {
    let is_coarse = score
        .decisions
        .is_some_and(|count| (f64::MIN_POSITIVE..100.0).contains(&(count as f64 * (100.0 - budget.least()))));
    let caution = if is_coarse {
        "So few decisions leave room for no miss, and prove little: add samples\n"
    } else {
        ""
    };
    format!("Budget of {budget} met on the samples set aside: {score}. Mixes tried: {trials}\n{caution}")
}

fn layers(report: &Report) -> String {
    if report.layers.is_empty() {
        return "Layers: none has constant float32 weights, so none was quantized\n".into();
    }
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for (name, scheme, reason) in &report.layers {
        groups.entry((std::cmp::Reverse(*scheme), *reason)).or_default().push(name);
    }
    let rows = groups.into_iter().map(|((scheme, reason), names)| {
        let more = if names.len() > NAMES { ", ..." } else { "" };
        let shown = names[..names.len().min(NAMES)].join(", ");
        let why = reason.map_or_else(String::new, |reason| format!("{}: {shown}{more}", reason.describe()));
        [names.len().to_string(), scheme.0.name().into(), why]
    });
    format!("Layers\n{}", text::table([Align::Right, Align::Left, Align::Left], rows))
}

fn errors(report: &Report) -> String {
    if report.outputs.is_empty() {
        return "Signal to noise: not measured, since there are no samples\n".into();
    }
    let mut outputs: Vec<_> =
        report.outputs.iter().map(|(name, deviation)| (name, deviation.sqnr())).collect();
    outputs.sort_by(|a, b| a.1.total_cmp(&b.1));
    let rows = outputs.iter().take(OUTPUTS).map(|&(name, sqnr)| {
        [name.clone(), if sqnr == f64::INFINITY { "exact".into() } else { format!("{sqnr:.1} dB") }]
    });
    let more =
        (outputs.len() > OUTPUTS).then(|| [format!("{} more", outputs.len() - OUTPUTS), "no worse".into()]);
    let table = text::table([Align::Left, Align::Right], rows.chain(more));
    format!("Signal to noise against float, on {} of the samples\n{table}", report.samples)
}
