//! A placement in words.

use std::collections::BTreeMap;
use std::fmt::Write;

use tensmith_placement::Device;
use tensmith_placement::report::{Cluster, Operation, Report, Transfer};

use crate::cli::text::{self, Align};

/// A cluster's other transfers and reasons are only counted.
const MOST_LISTED: usize = 6;

pub fn milliseconds(nanoseconds: u64) -> String {
    format!("{} ms", if nanoseconds < 10 { "0".into() } else { text::digits(nanoseconds as f64 / 1e6) })
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Of the multiply-adds, in percent. It is rounded down, so that 100 means all.
pub fn gpu_share(report: &Report) -> String {
    let [gpu, all] = [Some(Device::WebGpu), None].map(|device| u128::from(report.multiply_adds(device)));
    format!("{}%", (1000 * gpu / all.max(1)) as f64 / 10.0)
}

/// The time of a run with the GPU, and without.
pub fn times(report: &Report) -> [u64; 2] {
    let sum = |part: fn(&Cluster) -> u64| report.clusters.iter().map(part).fold(0, u64::saturating_add);
    [sum(Cluster::time_ns), sum(|cluster| cluster.sum(|op| op.cpu_ns))]
}

/// What the estimates rest on.
pub fn assumptions(report: &Report) -> String {
    let lengths: Vec<String> =
        report.typical.iter().map(|(name, length)| format!("{name}={length}")).collect();
    let lengths = if lengths.is_empty() { String::new() } else { format!("; for {}", lengths.join(", ")) };
    format!("{}{lengths}", report.profile)
}

/// One line, for `compile`.
pub fn headline(report: &Report) -> String {
    let on_gpu = || report.clusters.iter().filter(|cluster| cluster.device == Device::WebGpu);
    if on_gpu().count() == 0 {
        return "No op is worth the GPU, so all run on the CPU; `inspect` says why.\n".into();
    }
    let in_float = on_gpu().flat_map(|cluster| &cluster.ops).filter(|op| op.in_float).count();
    let floats = format!(
        "It takes floats for {}, unlike the CPU; --keep-quantized forbids that.\n",
        counted(in_float, "quantized op")
    );
    let [split, alone] = times(report);
    let slower = format!(
        "By estimate that is slower than the CPU alone: {} against {}.\n",
        milliseconds(split),
        milliseconds(alone)
    );
    format!(
        "The GPU has {} of the multiply-adds, in {}.\n{}{}",
        gpu_share(report),
        counted(on_gpu().count(), "cluster"),
        if split > alone { &slower } else { "" },
        if in_float > 0 { &floats } else { "" },
    )
}

/// Why a cluster is where it is.
pub fn reasons(cluster: &Cluster) -> Vec<String> {
    let mut forced: BTreeMap<&str, Vec<&Operation>> = BTreeMap::new();
    for op in &cluster.ops {
        op.forced.iter().for_each(|reason| forced.entry(reason).or_default().push(op));
    }
    let mut reasons = Vec::new();
    let free: Vec<&Operation> = cluster.ops.iter().filter(|op| op.forced.is_none()).collect();
    if cluster.device == Device::WebGpu {
        let conversion = format!(" + {} conversion", milliseconds(cluster.conversion_ns));
        reasons.push(format!(
            "{} compute{} + {} transfer, against {} on the CPU",
            milliseconds(cluster.compute_ns),
            if cluster.conversion_ns > 0 { &conversion } else { "" },
            milliseconds(cluster.transfer_ns),
            milliseconds(cluster.sum(|op| op.cpu_ns)),
        ));
        let in_float: Vec<&Operation> = cluster.ops.iter().filter(|op| op.in_float).collect();
        reasons.extend(
            (!in_float.is_empty()).then(|| format!("{}: quantized, but faster in floats", named(&in_float))),
        );
    } else if !free.is_empty() {
        let sum = |part: fn(&Operation) -> u64| free.iter().copied().map(part).fold(0, u64::saturating_add);
        let (here, there) = (sum(|op| op.cpu_ns), sum(|op| op.gpu_ns.unwrap_or(0)));
        let verdict = if here <= there { "no faster on the GPU" } else { "not worth the transfers" };
        reasons.push(format!(
            "{}: {verdict} ({} here, {} there)",
            named(&free),
            milliseconds(here),
            milliseconds(there)
        ));
    }
    reasons.extend(forced.iter().map(|(reason, ops)| format!("{}: {reason}", named(ops))));
    reasons
}

fn named(ops: &[&Operation]) -> String {
    let first = format!("{} {:?}", ops[0].kind, ops[0].name);
    if ops.len() == 1 { first } else { format!("{first} and {} more", ops.len() - 1) }
}

pub fn title(cluster: &Cluster) -> String {
    let work = cluster.sum(|op| op.multiply_adds);
    let work = if work == 0 { String::new() } else { format!(", {}MAC", text::scaled(work)) };
    let within = cluster.within.as_ref().map_or(String::new(), |name| format!(", inside {name:?}"));
    format!("{}{work}, {}{within}", counted(cluster.ops.len(), "op"), milliseconds(cluster.time_ns()))
}

/// The tensors that enter a cluster of the GPU or the host, and then those that leave it.
pub fn transfers(report: &Report, number: usize) -> [Vec<String>; 2] {
    let describe = |transfer: &Transfer, end: String| {
        format!("{:?} {}, {}, {end}", transfer.tensor, transfer.ty, text::bytes(transfer.bytes))
    };
    let end = |word: &str, at: Option<usize>, outside: &str| {
        at.map_or(format!("{word} {outside}"), |at| format!("{word} cluster {}", at + 1))
    };
    let all = || report.transfers.iter().filter(|_| report.clusters[number].device != Device::Cpu);
    [
        all()
            .filter(|it| it.to == Some(number))
            .map(|it| describe(it, end("from", it.from, "the inputs")))
            .collect(),
        all()
            .filter(|it| it.from == Some(number))
            .map(|it| describe(it, end("to", it.to, "the outputs")))
            .collect(),
    ]
}

/// The section of `inspect`.
pub fn section(report: &Report) -> String {
    let [split, alone] = times(report).map(milliseconds);
    let totals = [
        ["on the GPU".into(), format!("{} of the multiply-adds", gpu_share(report))],
        ["estimated time".into(), format!("{split}, against {alone} on the CPU alone")],
        ["costs".into(), assumptions(report)],
    ];
    let mut section = format!("Placement\n{}", text::table([Align::Left; 2], totals));
    for (number, cluster) in report.clusters.iter().enumerate() {
        let [entering, leaving] = transfers(report, number);
        let rows = [("why", reasons(cluster)), ("in", entering), ("out", leaving)].into_iter().flat_map(
            |(label, mut lines)| {
                if lines.len() > MOST_LISTED + 1 {
                    let more = lines.drain(MOST_LISTED..).count();
                    lines.push(format!("and {more} more"));
                }
                lines.into_iter().map(move |line| [label.into(), line])
            },
        );
        let _ = writeln!(section, "Cluster {} on {}: {}", number + 1, cluster.device.name(), title(cluster));
        section += &text::table([Align::Left; 2], rows);
    }
    section
}
