//! A placement as one page, which has no scripts and loads nothing.

use tensmith_placement::report::{Operation, Report};

use super::picture::picture;
use super::summary::{self, counted, milliseconds};
use crate::cli::text;
use crate::debugger::page::escape;

const STYLE: &str = concat!(include_str!("../debugger/page.css"), include_str!("page.css"));

pub fn page(model: &str, report: &Report) -> String {
    let [split, alone] = summary::times(report).map(milliseconds);
    let moved = report.transfers.iter().map(|transfer| transfer.bytes).fold(0, u64::saturating_add);
    let totals = [
        ("Multiply-adds on the GPU", summary::gpu_share(report)),
        ("Estimated time", split),
        ("On the CPU alone", alone),
        ("Transferred", text::bytes(moved)),
    ];
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Placement of {model}</title>
<style>
{STYLE}</style>
<main>
<h1>Placement of <bdi>{model}</bdi></h1>
<p>Times are estimates. The costs are {assumptions}.</p>
<dl>{totals}</dl>
<h2>Clusters, in the order in which they run</h2>
<p>A bar is a cluster's time, and its pale part the submission and the transfers. A box leads to its ops.</p>
<figure><div class="wide">{picture}</div></figure>
<h2>Why each is where it is</h2>
{sections}</main>
</html>
"#,
        model = escape(model),
        assumptions = escape(&summary::assumptions(report)),
        totals = totals.map(|(name, value)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>")).concat(),
        picture = picture(report),
        sections = (0..report.clusters.len()).map(|number| section(report, number)).collect::<String>(),
    )
}

fn section(report: &Report, number: usize) -> String {
    let (cluster, [entering, leaving]) = (&report.clusters[number], summary::transfers(report, number));
    let facts = [("why", summary::reasons(cluster)), ("in", entering), ("out", leaving)];
    let facts = facts
        .iter()
        .flat_map(|(label, lines)| lines.iter().map(move |it| format!("<dt>{label}<dd>{}", escape(it))));
    format!(
        r#"<section id="cluster{number}" class="sheet {device}">
<h3><span class="scheme">Cluster {number} on {device}</span><small>{title}</small></h3>
<dl class="facts">{facts}</dl>
<details><summary>{count}</summary><div class="wide"><table>
<thead><tr><th>Node<th>Op<th class="number">Multiply-adds<th class="number">CPU<th class="number">GPU<th></thead>
<tbody>
{rows}</tbody></table></div></details></section>
"#,
        number = number + 1,
        device = cluster.device.name(),
        title = escape(&summary::title(cluster)),
        facts = facts.collect::<String>(),
        count = counted(cluster.ops.len(), "op"),
        rows = cluster.ops.iter().map(row).collect::<String>(),
    )
}

fn row(op: &Operation) -> String {
    format!(
        "<tr><td class=\"name\"><bdi>{}</bdi><td>{}<td class=\"number\">{}<td class=\"number\">{}<td class=\"number\">{}<td class=\"faint\">{}\n",
        escape(&op.name),
        escape(&op.kind),
        if op.multiply_adds == 0 { String::new() } else { text::scaled(op.multiply_adds) },
        milliseconds(op.cpu_ns),
        op.gpu_ns.map(milliseconds).unwrap_or_default(),
        if op.in_float { "in floats".into() } else { escape(op.forced.as_deref().unwrap_or_default()) },
    )
}
