//! Keeps the registry in step with the files.
//!
//! It polls, since events miss network file systems and the links that Kubernetes swaps. Files are loaded
//! only once two looks have found them the same, and the result counts only if they are still the same
//! afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use super::cache::Cache;
use super::compiler::{self, Job};
use super::external;
use super::files::{self, Stamps};
use super::registry::{Served, State, Version};
use super::source::{Listing, Source};
use super::spec::{Spec, folder_of};
use crate::metrics::labels;
use crate::server::Server;

/// Between the two looks. It is more than a tick of the clock that stamps files.
const SETTLING: Duration = Duration::from_millis(25);
/// A failure may pass by itself, as a full disk does. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_secs(3600);

pub struct Reconciler {
    server: Arc<Server>,
    source: Source,
    cache: Cache,
    /// The last that could be read.
    listing: Listing,
    source_failure: Option<String>,
    watches: BTreeMap<String, Watch>,
}

struct Watch {
    served: Arc<Served>,
    external: Vec<PathBuf>,
    seen: Option<(Spec, Stamps)>,
    /// When to load what was seen, unless that has been done.
    due: Option<Instant>,
    retry: Duration,
    missing_since: Option<Instant>,
}

impl Reconciler {
    pub fn new(server: Arc<Server>) -> Result<Self, String> {
        let options = &server.options;
        let source = Source::at(&options.source)?;
        let listing = source.list()?;
        if listing.is_empty() {
            log!("{} has no ONNX, TFLite or TensorFlow model yet", options.source.display());
        }
        let cache = Cache::open(options.cache.as_deref(), options.cache_size)?;
        let mut reconciler =
            Self { server, source, cache, listing, source_failure: None, watches: BTreeMap::new() };
        reconciler.add_and_remove();
        Ok(reconciler)
    }

    /// Returns only if not one of the first models could be loaded.
    pub fn run(mut self) -> String {
        let mut is_starting = true;
        loop {
            self.read_source();
            self.add_and_remove();
            let mut is_settled = true;
            for (name, spec) in self.listing.clone() {
                let Some(mut watch) = self.watches.remove(&name) else { continue };
                is_settled &= self.reconcile(&mut watch, spec);
                self.watches.insert(name, watch);
            }

            let serving =
                self.watches.values().filter(|watch| watch.served.state().version.is_some()).count();
            if serving == self.watches.len() {
                // A folder that is empty may be the wrong one.
                if serving > 0 && !self.server.has_started.swap(true, Ordering::Relaxed) {
                    log!("Ready");
                }
            } else if is_starting && is_settled && serving == 0 {
                return "no model could be loaded".into();
            }
            is_starting &= !is_settled;
            thread::sleep(if is_settled { self.server.options.poll } else { SETTLING });
        }
    }

    fn read_source(&mut self) {
        let failure = self.source.list().map(|listing| self.listing = listing).err();
        match &failure {
            _ if failure == self.source_failure => {}
            Some(message) => log!("Keeping the last list of models: {message}"),
            None => log!("{} is usable again", self.server.options.source.display()),
        }
        self.server.metrics.source_broken.set(failure.is_some().into());
        self.source_failure = failure;
    }

    fn add_and_remove(&mut self) {
        let Server { models, metrics, options, .. } = &*self.server;
        for name in self.listing.keys() {
            let watch = self.watches.entry(name.clone()).or_insert_with(|| Watch {
                served: models.add(name),
                external: Vec::new(),
                seen: None,
                due: None,
                retry: FIRST_RETRY,
                missing_since: None,
            });
            watch.missing_since = None;
        }
        self.watches.retain(|name, watch| {
            // Some programs replace a file by removing it first.
            let stays = self.listing.contains_key(name)
                || watch.missing_since.get_or_insert_with(Instant::now).elapsed() < options.poll;
            if !stays {
                models.remove(name);
                metrics.broken.remove(&labels(name, &[]));
                metrics.admitted.remove(&labels(name, &[]));
                log!("{name}: removed");
            }
            stays
        });
    }

    /// Returns false if the model needs another look soon.
    fn reconcile(&self, watch: &mut Watch, spec: Result<Spec, String>) -> bool {
        let spec = match spec {
            Ok(spec) => spec,
            Err(message) => {
                watch.seen = None;
                self.publish(&watch.served, Err(message));
                return true;
            }
        };
        let look = |external: &[PathBuf]| {
            let inputs = spec.inputs();
            let stamps = Stamps::of(inputs.iter().map(|(_, path)| path).chain(external));
            Some((spec.clone(), stamps))
        };
        let seen = look(&watch.external);
        if seen != watch.seen {
            (watch.seen, watch.due, watch.retry) = (seen, Some(Instant::now()), FIRST_RETRY);
            return false;
        }
        if watch.due.is_none_or(|due| due > Instant::now()) {
            return true;
        }
        let external = external::files_of(&spec);
        if external != watch.external {
            watch.external = external;
            return false;
        }

        let is_wanted = || {
            let is_listed = |listing: Listing| listing.get(&watch.served.name) == Some(&Ok(spec.clone()));
            look(&external) == seen && self.source.list().map_or(true, is_listed)
        };
        let loaded = self.load(&watch.served, &spec, &external, &is_wanted);
        if !is_wanted() {
            return false;
        }
        watch.due = loaded.is_err().then(|| Instant::now() + watch.retry);
        watch.retry = (watch.retry * 2).min(LAST_RETRY);
        self.publish(&watch.served, loaded);
        true
    }

    /// The version that the files hold, and where it came from if it is not the one that serves.
    fn load(
        &self,
        served: &Served,
        spec: &Spec,
        external: &[PathBuf],
        is_wanted: &dyn Fn() -> bool,
    ) -> Loaded {
        let content = content_of(spec, external)?;
        let id = &content[..16];
        if let Some(version) = served.state().version.filter(|version| version.id == id) {
            return Ok((version, None));
        }
        let compile = |output: &Path| {
            log!("{}: compiling {}", served.name, spec.path.display());
            let is_one_file = external.is_empty() && !spec.inputs()[0].1.is_dir();
            compiler::compile(&Job { spec: spec.clone(), is_one_file, output: output.into() }, is_wanted)?;
            // The package must not be kept under the name of other content.
            if is_wanted() { Ok(()) } else { Err("it changed while it was being compiled".into()) }
        };
        let (model, origin) = match self.cache.get(&content) {
            Some(model) => (model, "cached"),
            None => (self.cache.put(&content, compile)?, "compiled"),
        };
        let version =
            Version::new(id.into(), model, self.server.options.threads).map_err(|it| it.to_string())?;
        Ok((Arc::new(version), Some(origin)))
    }

    fn publish(&self, served: &Served, loaded: Loaded) {
        let (name, metrics, before) = (&served.name, &self.server.metrics, served.state());
        metrics.broken.get_or_create(&labels(name, &[])).set(loaded.is_err().into());
        let count = |result| metrics.loads.get_or_create(&labels(name, &[("result", result)])).inc();
        match loaded {
            Ok((version, origin)) => {
                origin.map(count);
                served.set_state(State { version: Some(version.clone()), failure: None });
                if origin.is_some() || before.failure.is_some() {
                    log!("{name}: serving version {} ({})", version.id, origin.unwrap_or("unchanged"));
                }
            }
            Err(message) if before.failure.as_ref() == Some(&message) => {}
            Err(message) => {
                count("failed");
                served.set_state(State { version: before.version.clone(), failure: Some(message.clone()) });
                match before.version {
                    Some(good) => log!(
                        "{name}: version {} goes on serving, as the new one is broken: {message}",
                        good.id
                    ),
                    None => log!("{name}: broken: {message}"),
                }
            }
        }
    }
}

type Loaded = Result<(Arc<Version>, Option<&'static str>), String>;

/// A hash of the options and of every file that is read, wherever they lie. It fails if a checksum does not
/// match.
fn content_of(spec: &Spec, external: &[PathBuf]) -> Result<String, String> {
    let mut known = BTreeMap::new();
    for (path, expected) in &spec.sha256 {
        let found = files::sha256(path)?;
        if !found.eq_ignore_ascii_case(expected) {
            return Err(format!("{} has the SHA-256 {found}, and should have {expected}", path.display()));
        }
        known.insert(path.as_path(), found);
    }
    let mut sum = |path: &Path| known.get(path).cloned().map_or_else(|| files::sha256(path), Ok);
    let mut text = spec.settings();
    for (role, root) in spec.inputs() {
        text += &format!("\n{role}\n{}", files::describe(&root, &mut sum)?);
    }
    for path in external {
        text += &format!("\n{:?} {}", path.strip_prefix(folder_of(&spec.path)).unwrap_or(path), sum(path)?);
    }
    Ok(files::sha256_of_text(&text))
}
