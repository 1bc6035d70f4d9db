//! `tensmith bench --write-profile`: times small packages in a browser, and fits the cost model to them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;
use tensmith_ir::{Graph, text};
use tensmith_package::{Source, Target};
use tensmith_placement::{Options, Profile, Rates, Typical, Work};

use super::server::{Files, Server};
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::files;
use crate::targets::{self, Settings};

const PAGE: &str =
    "<!doctype html><title>tensmith</title><script type=module src=measure.js></script><body>Measuring…";
const PATIENCE: Duration = Duration::from_secs(600);
const BROWSERS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const VARIABLE: &str = "CHROMIUM";

/// The ops of the probes that time an op's start and a tensor's transfer.
const MANY: usize = 256;

/// A graph whose work grows with its dimension `n`.
struct Probe {
    name: &'static str,
    most_rows: usize,
    /// The others time transfers.
    on_cpu: bool,
    graph: Graph,
}

/// `first` makes `%v0` from a small input, `step` makes `%next` from `%last`, and only a corner of the result is kept.
fn chain(
    name: &'static str,
    most_rows: usize,
    first: &str,
    step: &str,
    steps: usize,
    corner: &str,
) -> Result<Probe> {
    let line = |at: usize| {
        step.replace("%last", &format!("%v{at}")).replace("%next", &format!("%v{}", at + 1)) + "\n"
    };
    let lines: String = (0..steps).map(line).collect();
    let source = format!("{first}\n{lines}%y = slice %v{steps} spans=[{{length=n}}{corner}]\noutput %y");
    Ok(Probe { name, most_rows, on_cpu: true, graph: text::parse(&source)? })
}

fn probes() -> Result<Vec<Probe>> {
    let spread = |ty: &str, ones: &str, shape: &str| {
        format!("input %x: {ty}[n, {ones}]\n%v0 = broadcast %x shape=[n, {shape}]")
    };
    let corner = |axes: usize| ", {length=1}".repeat(axes);
    let matrices = |ty: &str| spread(ty, "1, 1", "16, 512");
    let integers =
        "%next = fused %last, i8[512, 512]{1} producer=matmul arity=2 epilogue=cast(operand(0), u8)";
    let window = "{size=3, before=1, after=1}";
    let depthwise = format!(
        "%next = conv %last, f32[64, 1, 3, 3]{{0.1}} windows=[{window}, {window}] groups=64 layout=channels_last"
    );
    let transfer = |name, most_rows, source: &str| {
        Ok::<_, Failure>(Probe { name, most_rows, on_cpu: false, graph: text::parse(source)? })
    };
    let inputs: String = (0..MANY / 8).map(|at| format!("input %x{at}: f32[n]\n")).collect();
    let operands: Vec<String> = (0..MANY / 8).map(|at| format!("%x{at}")).collect();
    Ok(vec![
        chain("nothing", 1, "input %v0: f32[n]", "%next = neg %last", 1, "")?,
        chain("ops", 1, "input %v0: f32[n]", "%next = neg %last", 1 + MANY, "")?,
        chain("memory", 1024, &spread("f32", "1", "16384"), "%next = neg %last", 16, &corner(1))?,
        chain(
            "product",
            1024,
            &matrices("f32"),
            "%next = matmul %last, f32[512, 512]{0.002}",
            4,
            &corner(2),
        )?,
        chain("integers", 1024, &matrices("u8"), integers, 4, &corner(2))?,
        chain("depthwise", 256, &spread("f32", "1, 1, 1", "32, 32, 64"), &depthwise, 8, &corner(3))?,
        transfer("tensors", 1, &format!("{inputs}%y = concat {} axis=0\noutput %y", operands.join(", ")))?,
        transfer("upload", 1024, "input %x: f32[n, 4096]\n%y = reduce %x reduction=sum axes=[1]\noutput %y")?,
        transfer("download", 1024, &(spread("f32", "1", "4096") + "\n%y = neg %v0\noutput %y"))?,
    ])
}

fn site(probes: &[Probe]) -> Result<Files> {
    let list: Vec<_> = probes
        .iter()
        .map(|it| json!({ "name": it.name, "mostRows": it.most_rows, "onCpu": it.on_cpu }))
        .collect();
    let pages = [
        ("index.html", PAGE.into()),
        ("measure.js", include_str!("measure.js").into()),
        ("probes.json", json!(list).to_string()),
    ];
    let mut files: Files = pages.into_iter().map(|(name, text)| (name.into(), text.into_bytes())).collect();
    for Probe { name, graph, on_cpu, .. } in probes {
        let options = Options { keep_quantized: true, typical: vec![("n".into(), 16)], ..Options::default() };
        let plain = || {
            targets::wasm::build(graph, Source::default(), &Settings::new(Target::Wasm), &mut Dump::default())
        };
        let packages = [
            ("webgpu", Some(super::build_for_gpu(graph, options)?)),
            ("cpu", on_cpu.then(plain).transpose()?),
        ];
        for (device, package) in &packages {
            for (file, content) in package.iter().flat_map(|package| &package.files) {
                files.insert(format!("{device}/{name}/{file}"), content.to_vec().map_err(Failure::bug)?);
            }
        }
    }
    Ok(files)
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Done(Results),
    Failed(String),
}

#[derive(Deserialize)]
struct Results {
    adapter: String,
    cpu: Times,
    webgpu: Option<Times>,
}

type Times = BTreeMap<String, Time>;

/// Of a run with one row, and with `rows`.
#[derive(Clone, Copy, Deserialize)]
struct Time {
    few_ms: f64,
    rows: usize,
    ms: f64,
}

struct Fit<'a> {
    probes: &'a [Probe],
    times: &'a Times,
}

/// Three digits are more than a measurement has.
fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

impl Fit<'_> {
    fn time(&self, name: &str) -> Result<Time> {
        self.times
            .get(name)
            .copied()
            .ok_or_else(|| Failure::refused(format!("the browser did not time {name:?}")))
    }

    /// The microseconds that a probe takes longer than one that does nothing, for each of `count`.
    fn each_us(&self, name: &str, count: usize) -> Result<f64> {
        Ok(rounded(1e3 * (self.time(name)?.few_ms - self.time("nothing")?.few_ms).max(0.0) / count as f64))
    }

    /// The nanoseconds, multiply-adds and bytes by which a probe grows.
    fn growth(&self, name: &str) -> Result<[f64; 3]> {
        let (time, probe) =
            (self.time(name)?, self.probes.iter().find(|it| it.name == name).expect("it is a probe"));
        let typical = Typical::new(&probe.graph, &[("n".into(), time.rows.saturating_sub(1).max(1))])?;
        let ops = probe.graph.nodes().filter(|(_, node)| !node.inputs.is_empty());
        let works: Vec<Work> = ops.map(|(_, node)| Work::of(&probe.graph, &typical, node)).collect();
        let sum = |part: fn(&Work) -> u64| works.iter().map(|work| part(work) as f64).sum();
        Ok([1e6 * (time.ms - time.few_ms).max(1e-3), sum(|work| work.multiply_adds), sum(|work| work.bytes)])
    }

    fn rates(&self) -> Result<Rates> {
        let [time, _, bytes] = self.growth("memory")?;
        let memory_gbs = bytes / time;
        // A kernel that is bound by memory leaves next to nothing for its arithmetic.
        let rate = |name: &str| {
            let [time, multiply_adds, bytes] = self.growth(name)?;
            Ok::<_, Failure>(rounded(multiply_adds / (time - bytes / memory_gbs).max(time / 10.0)))
        };
        Ok(Rates {
            op_us: self.each_us("ops", MANY)?,
            product_gmacs: rate("product")?,
            integer_product_gmacs: rate("integers")?,
            depthwise_gmacs: rate("depthwise")?,
            memory_gbs: rounded(memory_gbs),
        })
    }

    fn transfer_gbs(&self, name: &str) -> Result<f64> {
        Ok(rounded(
            (self.time(name)?.rows.saturating_sub(1).max(1) * 4 * 4096) as f64 / self.growth(name)?[0],
        ))
    }
}

fn fit(probes: &[Probe], results: &Results) -> Result<Profile> {
    let mut profile = Profile::default();
    profile.cpu = Fit { probes, times: &results.cpu }.rates()?;
    profile.description =
        "measured for the CPU; the default for the GPU, since the browser had no adapter".into();
    if let Some(times) = &results.webgpu {
        let (fit, transfer) = (Fit { probes, times }, &mut profile.transfer);
        transfer.submission_us = rounded(1e3 * fit.time("nothing")?.few_ms);
        transfer.tensor_us = fit.each_us("tensors", MANY / 8)?;
        (transfer.upload_gbs, transfer.download_gbs) =
            (fit.transfer_gbs("upload")?, fit.transfer_gbs("download")?);
        profile.webgpu = fit.rates()?;
        profile.description = format!("measured with the adapter {:?}", results.adapter);
    }
    Ok(profile)
}

/// A headless browser, which ends with this.
struct Browser {
    child: Child,
    _folder: tempfile::TempDir,
}

impl Browser {
    /// An empty variable asks for none.
    fn program() -> Option<OsString> {
        let on_path = || {
            let folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH")?).collect();
            BROWSERS
                .iter()
                .flat_map(|name| folders.iter().map(move |it| it.join(name)))
                .find(|it| it.is_file())
        };
        std::env::var_os(VARIABLE).or_else(|| on_path().map(Into::into)).filter(|name| !name.is_empty())
    }

    fn open(program: &OsString, url: &str) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(Failure::io("make a folder in", &std::env::temp_dir()))?;
        let mut command = Command::new(program);
        command.args(["--headless", "--enable-gpu", "--enable-unsafe-webgpu", "--enable-features=Vulkan"]);
        command.args([
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        // Without a port to debug on, a headless browser may end once the page has loaded.
        command.arg("--remote-debugging-port=0").arg(format!("--user-data-dir={}", folder.path().display()));
        if std::fs::read_to_string("/proc/self/status").is_ok_and(|it| it.contains("\nUid:\t0\t")) {
            // It does not start as root otherwise.
            command.arg("--no-sandbox");
        }
        let child = command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { child: child.map_err(Failure::io("start", program.as_ref()))?, _folder: folder })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn write_profile(path: &Path, notice: &dyn Fn(&str)) -> Result<()> {
    if path.exists() && Profile::parse(&files::read(path)?).is_err() {
        let failure = Failure::refused("it is no cost profile, so it is not replaced");
        return Err(failure.in_file(path).with_hint("choose another name, or remove it"));
    }
    let probes = probes()?;
    let server = Server::start(site(&probes)?).map_err(Failure::io("listen on", "127.0.0.1".as_ref()))?;
    let (url, program) = (format!("{}index.html", server.url), Browser::program());
    let mut browser = program.as_ref().map(|program| Browser::open(program, &url)).transpose()?;
    notice(&program.map_or(format!("Open this in the browser to measure: {url}"), |it| {
        format!("Measuring in {}", it.display())
    }));
    let hint = format!(
        "name another Chromium in the variable {VARIABLE}, or leave that empty to open the page yourself"
    );
    let start = Instant::now();
    let posted = loop {
        let has_ended = browser.as_mut().is_some_and(|it| !matches!(it.child.try_wait(), Ok(None)));
        match server.posted.recv_timeout(Duration::from_millis(200)) {
            Ok(posted) => break posted,
            Err(_) if has_ended => {
                return Err(Failure::refused("the browser ended before it had measured").with_hint(&hint));
            }
            Err(_) if start.elapsed() > PATIENCE => {
                return Err(Failure::refused("no browser has sent its times").with_hint(&hint));
            }
            Err(_) => {}
        }
    };
    let results = match serde_json::from_slice(&posted)
        .unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    {
        Outcome::Done(results) => results,
        Outcome::Failed(message) => {
            return Err(Failure::refused(format!("the measuring page failed: {message}")).with_hint(&hint));
        }
    };
    let profile = fit(&probes, &results)?;
    files::write(path, profile.to_json().as_bytes())?;
    notice(&format!("Wrote {}: {}.", path.display(), profile.description));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_finds_the_rates_that_made_the_times() {
        let (probes, rates) = (probes().unwrap(), Profile::default().webgpu);
        let time = |probe: &Probe, rows: usize| {
            let typical = Typical::new(&probe.graph, &[("n".into(), rows)]).unwrap();
            let ops = probe.graph.nodes().filter(|(_, node)| !node.inputs.is_empty());
            2.0 + ops
                .map(|(_, node)| Work::of(&probe.graph, &typical, node).time(&rates) as f64 / 1e6)
                .sum::<f64>()
        };
        let measured = |probe: &Probe| Time {
            few_ms: time(probe, 1),
            rows: probe.most_rows,
            ms: time(probe, probe.most_rows),
        };
        let times: Times = probes.iter().map(|probe| (probe.name.into(), measured(probe))).collect();
        let profile =
            fit(&probes, &Results { adapter: String::new(), cpu: times.clone(), webgpu: Some(times) })
                .unwrap();
        assert_eq!(profile.webgpu, rates);
        assert_eq!(Profile::parse(profile.to_json().as_bytes()), Ok(profile));
    }
}
