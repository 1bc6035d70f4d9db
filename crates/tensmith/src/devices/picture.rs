//! A placement as a picture: a lane for each device, the clusters from top to bottom, and the transfers as arrows.

use std::collections::BTreeMap;
use std::fmt::Write;

use tensmith_placement::Device;
use tensmith_placement::report::{Cluster, Report};

use super::summary::{counted, milliseconds};
use crate::cli::text;
use crate::debugger::page::escape;

const BOX: (usize, usize) = (250, 58);
const GUTTER: usize = 190;
const ROW: usize = 92;
const TOP: usize = 44;
const MARGIN: usize = 16;

/// The CPU is in the middle, since all passes through its memory.
fn lanes(report: &Report) -> Vec<Device> {
    let has_host = report.clusters.iter().any(|cluster| cluster.device == Device::Host);
    has_host.then_some(Device::Host).into_iter().chain([Device::Cpu, Device::WebGpu]).collect()
}

pub fn picture(report: &Report) -> String {
    let (lanes, rows) = (lanes(report), report.clusters.len() + 2);
    let left =
        |device: Device| MARGIN + lanes.iter().position(|&it| it == device).unwrap_or(0) * (BOX.0 + GUTTER);
    let (width, height) = (left(Device::WebGpu) + BOX.0 + MARGIN, TOP + rows * ROW - (ROW - BOX.1) + MARGIN);
    let top = |row: usize| TOP + row * ROW;
    let mut svg = format!(
        r#"<svg width="{width}" height="{height}" role="img" aria-label="The clusters and their transfers">
<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="9" markerHeight="9" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0 8 4 0 8z"/></marker>
"#
    );
    for &device in &lanes {
        let (x, name) = (left(device), device.name());
        let _ = writeln!(
            svg,
            r#"<g class="{name}"><rect class="lane" x="{}" width="{}" height="{height}" rx="8"/><text class="device" x="{}" y="26">{name}</text></g>"#,
            x - MARGIN / 2,
            BOX.0 + MARGIN,
            x + BOX.0 / 2,
        );
    }

    let device = |row: usize| report.clusters.get(row.wrapping_sub(1)).map_or(Device::Cpu, |it| it.device);
    let mut arrows: BTreeMap<(usize, usize), (usize, u64)> = BTreeMap::new();
    for transfer in &report.transfers {
        let arrow = arrows
            .entry((transfer.from.map_or(0, |at| at + 1), transfer.to.map_or(rows - 1, |at| at + 1)))
            .or_default();
        *arrow = (arrow.0 + 1, arrow.1.saturating_add(transfer.bytes));
    }
    for (&(from, to), &(count, bytes)) in &arrows {
        // The gutter that it crosses is beside the device that is not the CPU.
        let away = if device(to) == Device::Cpu { device(from) } else { device(to) };
        let middle =
            if away == Device::Host { left(away) + BOX.0 + GUTTER / 2 } else { left(away) - GUTTER / 2 };
        let side = |row: usize| left(device(row)) + if left(device(row)) < middle { BOX.0 } else { 0 };
        let (y1, y2) = (top(from) + BOX.1 * 3 / 4, top(to) + BOX.1 / 4);
        let _ = writeln!(
            svg,
            r#"<path class="arrow" d="M{} {y1}C{middle} {y1} {middle} {y2} {} {y2}"/><text class="load" x="{middle}" y="{}">{}, {}</text>"#,
            side(from),
            side(to),
            // Arrows that share a middle differ in their length.
            (y1 + y2) / 2 + 4 + 14 * ((to.abs_diff(from) - 1) / 2 % 3),
            counted(count, "tensor"),
            text::bytes(bytes),
        );
    }

    for (row, label) in [(0, "inputs"), (rows - 1, "outputs")] {
        let (x, y) = (left(Device::Cpu), top(row));
        let _ = writeln!(
            svg,
            r#"<rect class="end" x="{x}" y="{y}" width="{}" height="{}" rx="8"/><text class="device" x="{}" y="{}">{label}</text>"#,
            BOX.0,
            BOX.1,
            x + BOX.0 / 2,
            y + BOX.1 / 2 + 4,
        );
    }
    let longest = report.clusters.iter().map(Cluster::time_ns).max().unwrap_or(0).max(1);
    for (cluster, number) in report.clusters.iter().zip(1..) {
        svg += &cluster_box(cluster, number, (left(cluster.device), top(number)), longest);
    }
    svg + "</svg>"
}

/// Its bar is its time, of which the paler part is transfer.
fn cluster_box(cluster: &Cluster, number: usize, (x, y): (usize, usize), longest: u64) -> String {
    let length = |time: u64| (time as f64 / longest as f64 * (BOX.0 - 24) as f64).ceil();
    let work = cluster.sum(|op| op.multiply_adds);
    format!(
        r##"<a href="#cluster{number}" class="{}"><g transform="translate({x} {y})"><title>{}</title>
<rect class="box" width="{}" height="{}" rx="8"/><text class="heading" x="12" y="20">Cluster {number}</text>
<text class="time" x="{}" y="20">{}</text><text x="12" y="37">{}{}</text>
<rect class="waiting" x="12" y="45" width="{}" height="5"/><rect class="busy" x="12" y="45" width="{}" height="5"/></g></a>
"##,
        cluster.device.name(),
        escape(&super::summary::title(cluster)),
        BOX.0,
        BOX.1,
        BOX.0 - 12,
        milliseconds(cluster.time_ns()),
        counted(cluster.ops.len(), "op"),
        if work == 0 { String::new() } else { format!(", {}MAC", text::scaled(work)) },
        length(cluster.time_ns()),
        length(cluster.time_ns().saturating_sub(cluster.transfer_ns)),
    )
}
