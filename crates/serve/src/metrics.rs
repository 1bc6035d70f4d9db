//! What `/metrics` shows.

use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::fault::Result;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

/// The label `model`, and others.
pub fn labels(model: &str, others: &[(&'static str, &str)]) -> Labels {
    [("model", model)].iter().chain(others).map(|&(name, value)| (name, value.to_owned())).collect()
}

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    request_seconds: Timings,
    pub run_seconds: Timings,
    pub runs_cancelled: Family<Labels, Counter>,
    pub loads: Family<Labels, Counter>,
    pub broken: Family<Labels, Gauge>,
    pub source_broken: Gauge,
    pub admitted: Family<Labels, Gauge>,
    pub running: Gauge,
    pub sequences: Gauge,
    pub buffered_bytes: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let timings =
            || Timings::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 2.0, 19)));
        let mut registry = Registry::with_prefix("tensmith");
        let to = &mut registry;
        Self {
            requests: add(to, "requests", "Inference requests that have ended", Family::default()),
            request_seconds: add(to, "request_seconds", "From arrival to a successful answer", timings()),
            run_seconds: add(to, "run_seconds", "The model's own part of that", timings()),
            runs_cancelled: add(to, "runs_cancelled", "Runs that were stopped midway", Family::default()),
            loads: add(to, "loads", "Attempts to load a version", Family::default()),
            broken: add(to, "model_broken", "1 if the newest version failed to load", Family::default()),
            source_broken: add(
                to,
                "source_broken",
                "1 if the manifest or folder is unusable",
                Gauge::default(),
            ),
            admitted: add(to, "admitted", "Requests that wait or run", Family::default()),
            running: add(to, "running", "Busy workers", Gauge::default()),
            sequences: add(to, "sequences", "Open sequences", Gauge::default()),
            buffered_bytes: add(to, "buffered_bytes", "Bodies of requests and answers", Gauge::default()),
            registry,
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }

    pub fn tally(&self, protocol: &'static str) -> Tally<'_> {
        Tally {
            metrics: self,
            protocol,
            model: String::new(),
            arrived: Instant::now(),
            outcome: "disconnected",
        }
    }
}

/// Counts one request when it is dropped, which is all that happens to it if its client goes away.
pub struct Tally<'a> {
    metrics: &'a Metrics,
    protocol: &'static str,
    /// Empty unless it is served, so that clients cannot add series.
    pub model: String,
    pub arrived: Instant,
    outcome: &'static str,
}

impl Tally<'_> {
    pub fn end<T>(mut self, result: Result<T>) -> Result<T> {
        self.outcome = result.as_ref().map_or_else(|fault| fault.code.describe().0, |_| "ok");
        if result.is_ok() {
            let seconds = self.arrived.elapsed().as_secs_f64();
            self.metrics.request_seconds.get_or_create(&labels(&self.model, &[])).observe(seconds);
        }
        result
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        let labels = labels(&self.model, &[("protocol", self.protocol), ("outcome", self.outcome)]);
        self.metrics.requests.get_or_create(&labels).inc();
    }
}
