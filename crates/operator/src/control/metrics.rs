//! Metrics, and the server for them and for probes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::runtime::reflector::Store;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::reconcile::Reason;
use super::{Context, Watched};
use crate::Result;

pub struct Metrics {
    registry: Registry,
    reconciles: Family<[(&'static str, &'static str); 1], Counter>,
    pub seconds: Histogram,
    pub failures: Counter,
    pub status_writes: Counter,
    pub errors: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("tensmith_operator");
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        let failures = counter("reconcile_failures", "Reconciles that could not apply their resource");
        let status_writes = counter("status_writes", "Changes to a resource's status");
        let errors = counter("api_errors", "Other calls and watches that failed");
        let (reconciles, seconds) = (Family::default(), Histogram::new(exponential_buckets(0.005, 2.0, 14)));
        registry.register("reconciles", "Reconciles, by their reason", reconciles.clone());
        registry.register("reconcile_seconds", "How long they took", seconds.clone());
        for (_, name) in Reason::ALL {
            reconciles.get_or_create_owned(&[("reason", name)]);
        }
        Self { registry, reconciles, seconds, failures, status_writes, errors }
    }

    pub fn count(&self, reason: Reason) {
        self.reconciles.get_or_create(&[("reason", reason.name())]).inc();
    }
}

/// Starts serving. The operator is ready once it has listed the resources.
pub async fn serve(context: Arc<Context>, store: Store<Watched>) -> Result<()> {
    let address = context.options.metrics;
    let listener =
        TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    log!("Metrics on {}", listener.local_addr()?);
    let service = service_fn(move |request| {
        let is_ready = store.wait_until_ready().now_or_never().is_some();
        std::future::ready(Ok::<_, Infallible>(answer(&context.metrics, is_ready, request.uri().path())))
    });
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let mut builder = http1::Builder::new();
            tokio::spawn(
                builder.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    Ok(())
}

fn answer(metrics: &Metrics, is_ready: bool, path: &str) -> Response<String> {
    let mut response = Response::new(String::new());
    match path {
        "/metrics" => {
            prometheus_client::encoding::text::encode(response.body_mut(), &metrics.registry)
                .expect("a string takes any text");
            let format =
                HeaderValue::from_static("application/openmetrics-text; version=1.0.0; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
        }
        "/readyz" if !is_ready => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
        "/healthz" | "/readyz" => {}
        _ => *response.status_mut() = StatusCode::NOT_FOUND,
    }
    response
}
