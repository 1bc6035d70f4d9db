//! One look at a resource: whether to reconcile it and why, and then its status.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::api::{ApiResource, DynamicObject};
use kube::runtime::controller::Action;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{Context, status};
use crate::children::Kind;
use crate::resource::ModelDeployment;
use crate::validate::validate;

pub const FINALIZER: &str = "serving.tensmith.dev/children";

/// Between looks that nothing asks for.
const QUIET: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Created,
    Startup,
    SpecChanged,
    IstioChanged,
    FinalizerRemoved,
    ChildDeleted,
    ChildEdited,
    Retry,
    Deleted,
}

impl Reason {
    pub const ALL: [(Self, &str); 9] = [
        (Self::Created, "created"),
        (Self::Startup, "startup"),
        (Self::SpecChanged, "spec_changed"),
        (Self::IstioChanged, "istio_changed"),
        (Self::FinalizerRemoved, "finalizer_removed"),
        (Self::ChildDeleted, "child_deleted"),
        (Self::ChildEdited, "child_edited"),
        (Self::Retry, "retry"),
        (Self::Deleted, "deleted"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

#[derive(Clone)]
pub enum Outcome {
    Applied {
        needs_istio: bool,
    },
    /// Only another spec can mend it.
    Invalid(String),
    /// It may pass, so it is tried again.
    Failed(Failure),
}

#[derive(Clone)]
pub struct Failure {
    /// For the condition.
    pub reason: &'static str,
    pub message: String,
}

/// The last reconcile of a resource. It is kept by generation and not by content, so a return to an earlier
/// spec is applied like any other change.
#[derive(Clone)]
pub struct Memory {
    generation: Option<i64>,
    has_istio: bool,
    children: BTreeMap<Kind, Value>,
    outcome: Outcome,
    /// Until the next look.
    wait: Duration,
}

/// A resource and its children, as the API server has them.
pub struct Scene<'a> {
    pub context: &'a Context,
    pub api: Api<DynamicObject>,
    pub resource: DynamicObject,
    pub has_istio: bool,
    /// The objects with its name, which may be someone else's.
    pub children: BTreeMap<Kind, DynamicObject>,
}

pub async fn look(context: &Context, namespace: &str, name: &str) -> kube::Result<Action> {
    let api = context.api(&ApiResource::erase::<ModelDeployment>(&()), Some(namespace));
    let Some(resource) = api.get_opt(name).await? else { return Ok(Action::await_change()) };
    let has_istio = *context.has_istio.borrow();
    let mut scene = Scene { context, api, resource, has_istio, children: BTreeMap::new() };
    for &kind in Kind::all(has_istio) {
        let child = scene.api_of(kind).get_opt(name).await?;
        scene.children.extend(child.map(|child| (kind, child)));
    }
    let begin = |reason: Reason| {
        context.metrics.count(reason);
        log!("{namespace}/{name}: reconciling ({})", reason.name());
        Instant::now()
    };
    let end = |began: Instant| context.metrics.seconds.observe(began.elapsed().as_secs_f64());

    if scene.resource.metadata.deletion_timestamp.is_some() {
        if scene.has_finalizer() {
            let began = begin(Reason::Deleted);
            scene.clean_up().await?;
            end(began);
        }
        return Ok(Action::await_change());
    }

    let uid = scene.resource.uid().unwrap_or_default();
    let last = context.memories.lock().get(&uid).cloned();
    let memory = match scene.reason(last.as_ref()) {
        Err(unchanged) => unchanged.clone(),
        Ok(reason) => {
            let began = begin(reason);
            let outcome = match validate(name, &scene.resource.data["spec"]) {
                Ok(valid) => match scene.apply(&valid).await {
                    Ok(()) => Outcome::Applied { needs_istio: valid.routing.needs_istio() },
                    Err(failure) => Outcome::Failed(failure),
                },
                Err(message) => Outcome::Invalid(message),
            };
            end(began);
            if let Outcome::Invalid(message) | Outcome::Failed(Failure { message, .. }) = &outcome {
                context.metrics.failures.inc();
                log!("{namespace}/{name}: {message}");
            }
            let wait = match (&outcome, last) {
                (Outcome::Failed(_), Some(last)) if reason == Reason::Retry => {
                    (last.wait * 2).min(LAST_RETRY)
                }
                (Outcome::Failed(_), _) => FIRST_RETRY,
                _ => QUIET,
            };
            let generation = scene.resource.metadata.generation;
            let memory = Memory { generation, has_istio, children: scene.fingerprints(), outcome, wait };
            context.memories.lock().insert(uid, memory.clone());
            memory
        }
    };
    status::write(&scene, &memory.outcome).await?;
    Ok(Action::requeue(memory.wait))
}

impl Scene<'_> {
    pub fn api_of(&self, kind: Kind) -> Api<DynamicObject> {
        self.context.api(&kind.resource(), self.resource.metadata.namespace.as_deref())
    }

    pub fn has_finalizer(&self) -> bool {
        self.resource.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// All of each child that the operator has a say in, which leaves out its status.
    fn fingerprints(&self) -> BTreeMap<Kind, Value> {
        let of = |child: &DynamicObject| {
            json!([child.uid(), child.labels(), child.owner_references(), child.data["spec"]])
        };
        self.children.iter().map(|(&kind, child)| (kind, of(child))).collect()
    }

    /// Why to reconcile, or else the last reconcile, which still stands.
    fn reason<'a>(&self, last: Option<&'a Memory>) -> Result<Reason, &'a Memory> {
        let Some(last) = last else {
            let is_new = self.resource.data["status"].is_null() && !self.has_finalizer();
            return Ok(if is_new { Reason::Created } else { Reason::Startup });
        };
        Ok(match last.outcome {
            _ if last.generation != self.resource.metadata.generation => Reason::SpecChanged,
            Outcome::Invalid(_) => return Err(last),
            _ if last.has_istio != self.has_istio => Reason::IstioChanged,
            Outcome::Failed(_) => Reason::Retry,
            _ if !self.has_finalizer() => Reason::FinalizerRemoved,
            _ if last.children.len() > self.children.len() => Reason::ChildDeleted,
            _ if last.children != self.fingerprints() => Reason::ChildEdited,
            _ => return Err(last),
        })
    }
}
