//! The controller.
//!
//! An event only asks for a *look* at a resource ([`watch`]). The look reads the resource and its children
//! afresh, and compares them with what was last applied. A difference is the reason for a *reconcile*
//! ([`reconcile`], [`apply`]). So no event can be missed or misread, and the operator's own writes cause no
//! further work.

mod apply;
mod metrics;
mod reconcile;
mod status;
mod watch;

use std::collections::HashMap;
use std::net::{AddrParseError, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::{self, ObjectRef};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use self::metrics::Metrics;
use self::reconcile::Memory;
use crate::children::Kind;
use crate::resource::ModelDeployment;
use crate::{Cluster, Result, describe};

/// Only metadata is watched, so that one resource which cannot be parsed does not hide the others.
type Watched = PartialObjectMeta<ModelDeployment>;

const LOOKS_AT_A_TIME: u16 = 8;
const LONGEST_LOOK: Duration = Duration::from_secs(60);
const AFTER_ERROR: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Options {
    /// The image for the pods, which holds tensmith-serve and curl
    #[arg(long)]
    image: String,
    /// Reconciles one namespace, in place of all
    #[arg(short, long)]
    namespace: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz: IP:PORT, or a port on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "8080", value_parser = parse_address)]
    metrics: SocketAddr,
    /// How often to ask whether Istio has been installed or removed
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    istio_poll: NonZeroU16,
    #[command(flatten)]
    cluster: Cluster,
}

fn parse_address(text: &str) -> Result<SocketAddr, AddrParseError> {
    text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse())
}

struct Context {
    client: Client,
    options: Options,
    has_istio: tokio::sync::watch::Sender<bool>,
    /// By the resource's UID, so that a new one of the same name starts afresh.
    memories: Mutex<HashMap<String, Memory>>,
    metrics: Metrics,
}

impl Context {
    fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }
}

/// Whether the cluster knows DestinationRules.
pub async fn find_istio(client: &Client) -> kube::Result<bool> {
    let rule = Kind::DestinationRule.resource();
    match client.list_api_group_resources(&rule.api_version).await {
        Ok(list) => Ok(list.resources.iter().any(|resource| resource.name == rule.plural)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(error),
    }
}

pub async fn run(options: Options) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Every step can be repeated, so there is nothing to finish first.
    tokio::select! {
        outcome = control(options) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

async fn control(options: Options) -> Result<()> {
    let client = options.cluster.connect().await?;
    let has_istio = tokio::sync::watch::Sender::new(find_istio(&client).await?);
    let context =
        Arc::new(Context { client, options, has_istio, memories: Mutex::default(), metrics: Metrics::new() });
    let (store, writer) = reflector::store();
    metrics::serve(context.clone(), store.clone()).await?;

    let look = |watched: Arc<Watched>, context: Arc<Context>| {
        async move {
            let (namespace, name) = (watched.namespace().unwrap_or_default(), watched.name_any());
            let look = tokio::time::timeout(LONGEST_LOOK, reconcile::look(&context, &namespace, &name));
            look.await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
        }
        .boxed_local()
    };
    let retry = |watched: Arc<Watched>, error: &kube::Error, context: Arc<Context>| {
        context.metrics.errors.inc();
        log!("{}/{}: {}", watched.namespace().unwrap_or_default(), watched.name_any(), describe(error));
        Action::requeue(AFTER_ERROR)
    };
    let (sender, requests) = futures::channel::mpsc::unbounded::<ObjectRef<Watched>>();
    let requests = requests.map(Ok::<_, std::convert::Infallible>);
    let config = controller::Config::default().concurrency(LOOKS_AT_A_TIME);
    let looks = controller::applier(look, retry, context.clone(), store.clone(), requests, config);
    tokio::join!(watch::everything(&context, writer, sender), looks.for_each(async |_| ()));
    Err("the watches have ended".into())
}
