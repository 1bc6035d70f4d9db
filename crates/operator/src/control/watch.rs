//! Turns events into requests for a look.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use futures::{Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};

use super::{Context, Watched, find_istio};
use crate::children::{Kind, MANAGED_BY, MANAGER};
use crate::describe;

struct Watcher<'a> {
    context: &'a Context,
    store: Store<Watched>,
    requests: UnboundedSender<ObjectRef<Watched>>,
}

pub async fn everything(
    context: &Context,
    writer: Writer<Watched>,
    requests: UnboundedSender<ObjectRef<Watched>>,
) {
    let watcher = Watcher { context, store: writer.as_reader(), requests };
    tokio::join!(
        watcher.resources(writer),
        watcher.children(Kind::Deployment),
        watcher.children(Kind::Service),
        watcher.destination_rules(),
        watcher.istio(),
    );
}

impl Watcher<'_> {
    fn request(&self, object: &impl ResourceExt) {
        let reference = ObjectRef::new(&object.name_any()).within(&object.namespace().unwrap_or_default());
        let _ = self.requests.unbounded_send(reference);
    }

    fn request_all(&self) {
        self.store.state().iter().for_each(|resource| self.request(&**resource));
    }

    /// Reports a watch's errors, after which it starts again.
    fn events<K>(
        &self,
        kind: String,
        watch: impl Stream<Item = watcher::Result<K>>,
    ) -> impl Stream<Item = K> {
        watch.default_backoff().filter_map(move |event| {
            let event = event.inspect_err(|error| {
                self.context.metrics.errors.inc();
                log!("cannot watch {kind}s: {}", describe(error));
            });
            std::future::ready(event.ok())
        })
    }

    async fn resources(&self, mut writer: Writer<Watched>) {
        let Context { client, options, memories, .. } = self.context;
        let api: Api<Watched> = match &options.namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        // A write to the status, the labels or the annotations changes none of these.
        let essence = |it: &Watched| {
            (
                it.uid(),
                it.metadata.generation,
                it.metadata.deletion_timestamp.clone(),
                it.finalizers().to_vec(),
            )
        };
        let mut events =
            pin!(self.events("ModelDeployment".into(), watcher(api, watcher::Config::default())));
        while let Some(event) = events.next().await {
            let before = match &event {
                Event::Apply(resource) => self.store.get(&ObjectRef::from_obj(resource)),
                _ => None,
            };
            writer.apply_watcher_event(&event);
            match event {
                Event::Apply(now) if before.is_none_or(|before| essence(&before) != essence(&now)) => {
                    self.request(&now)
                }
                Event::Delete(resource) => _ = memories.lock().remove(&resource.uid().unwrap_or_default()),
                Event::InitDone => {
                    let present: HashSet<_> = self.store.state().iter().filter_map(|it| it.uid()).collect();
                    memories.lock().retain(|uid, _| present.contains(uid));
                    self.request_all();
                }
                _ => {}
            }
        }
    }

    /// A child has its owner's name. One that loses its label is reported as deleted.
    async fn children(&self, kind: Kind) {
        let api = self.context.api(&kind.resource(), self.context.options.namespace.as_deref());
        let config = watcher::Config::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
        let mut events = pin!(self.events(format!("{kind:?}"), watcher(api, config)));
        while let Some(event) = events.next().await {
            match event {
                Event::Apply(child) | Event::Delete(child) => self.request(&child),
                // Anything may have happened before the list was made.
                Event::InitDone => self.request_all(),
                Event::Init | Event::InitApply(_) => {}
            }
        }
    }

    async fn destination_rules(&self) {
        let mut has_istio = self.context.has_istio.subscribe();
        loop {
            let is_present = *has_istio.borrow_and_update();
            log!(
                "Routing {}",
                if is_present { "with Istio" } else { "with Services, since Istio is not installed" }
            );
            tokio::select! {
                () = self.children(Kind::DestinationRule), if is_present => {}
                _ = has_istio.changed() => self.request_all(),
            }
        }
    }

    async fn istio(&self) {
        let Context { client, options, has_istio, .. } = self.context;
        let period = Duration::from_secs(options.istio_poll.get().into());
        loop {
            tokio::time::sleep(period).await;
            // The watches report it if the server is out of reach.
            if let Ok(Ok(found)) = tokio::time::timeout(period, find_istio(client)).await {
                has_istio.send_if_modified(|known| std::mem::replace(known, found) != found);
            }
        }
    }
}
