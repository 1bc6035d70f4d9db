//! The server's life: starting, what its parts share, and draining.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::engine::{Sequences, Workers};
use crate::metrics::{Metrics, labels};
use crate::models::{Reconciler, Registry};
use crate::options::{self, Options};
use crate::protocol::{Buffers, Listener, Protocol};

/// Signals this close to the first are the same one: `timeout`, for one, signals both a process and its group.
const ECHO: Duration = Duration::from_millis(500);

pub struct Server {
    pub options: Options,
    pub models: Registry,
    pub metrics: Metrics,
    pub workers: Arc<Workers>,
    pub sequences: Arc<Sequences>,
    pub buffers: Arc<Buffers>,
    /// Whether there has been a time when every model served.
    pub has_started: AtomicBool,
    is_draining: AtomicBool,
}

impl Server {
    fn new(options: Options, workers: Arc<Workers>) -> Self {
        Self {
            models: Registry::new(options.workers() + options.queue),
            metrics: Metrics::new(),
            workers,
            sequences: Arc::new(Sequences::new(options.sequences, options.issue_sequence_ids)),
            buffers: Arc::new(Buffers::new(options.max_request_size)),
            has_started: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            options,
        }
    }

    /// A model that is added or broken later leaves the server ready, since the others still serve.
    pub fn is_ready(&self) -> bool {
        self.has_started.load(Ordering::Relaxed) && !self.is_draining.load(Ordering::Relaxed)
    }

    pub fn metrics_text(&self) -> String {
        let metrics = &self.metrics;
        for model in self.models.all() {
            metrics.admitted.get_or_create(&labels(&model.name, &[])).set(model.admitted() as i64);
        }
        metrics.running.set(self.workers.busy() as i64);
        metrics.sequences.set(self.sequences.count() as i64);
        metrics.buffered_bytes.set(self.buffers.held() as i64);
        metrics.text()
    }
}

pub fn run(options: Options) -> Result<(), String> {
    // The usual soft limit is 1024 files. If it cannot be raised, connections wait to be accepted.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let no_threads = |error| format!("cannot start threads: {error}");
    let workers = Workers::start(options.workers()).map_err(no_threads)?;
    // These threads only move bytes. Inferences and the parsing of large requests have threads of their own.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(options::cores().div_ceil(4))
        .max_blocking_threads(options::cores())
        .enable_all()
        .build()
        .map_err(no_threads)?;
    let outcome = runtime.block_on(serve(Arc::new(Server::new(options, workers))));
    runtime.shutdown_background();
    outcome
}

async fn serve(server: Arc<Server>) -> Result<(), String> {
    let listen = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };

    let reconciler = Reconciler::new(server.clone())?;
    // Each listener and connection holds a receiver until it is done.
    let closing = watch::Sender::new(false);
    for (protocol, address) in [Protocol::Http, Protocol::Grpc].into_iter().zip(server.options.addresses()) {
        if let Some(address) = address {
            tokio::spawn(Listener::bind(protocol, address)?.accept(server.clone(), closing.subscribe()));
        }
    }
    let (give_up, gave_up) = oneshot::channel();
    std::thread::spawn(move || give_up.send(reconciler.run()));

    tokio::select! {
        () = stop() => {}
        () = server.sequences.expire(server.options.sequence_timeout) => {}
        message = gave_up => return Err(message.unwrap_or("a bug has stopped the loading of models".into())),
    }

    server.is_draining.store(true, Ordering::Relaxed);
    log!("Draining");
    let drain = async {
        sleep(server.options.drain_delay).await;
        closing.send_replace(true);
        // Every request has been answered by then. What may be left is a client that does not read.
        if timeout(server.options.timeout + Duration::from_secs(1), closing.closed()).await.is_err() {
            log!("Closing {} connections that have stalled", closing.receiver_count());
        }
    };
    let second_signal = async {
        let echoes = async {
            loop {
                stop().await;
            }
        };
        let _ = timeout(ECHO, echoes).await;
        stop().await;
    };
    tokio::select! {
        () = drain => Ok(()),
        () = second_signal => Err("a second signal has cut the drain short".into()),
    }
}
