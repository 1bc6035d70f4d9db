//! A resource's status. It is written only when it would change.

use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use super::reconcile::{Failure, Outcome, Scene};
use crate::children::{self, Kind, MANAGER};
use crate::resource::{Condition, ModelDeployment, Status};

/// Kubernetes allows a condition's message 32 KiB.
const LONGEST_MESSAGE: usize = 8 << 10;

/// Whether a condition holds, the reason, and the message.
type Finding = (bool, &'static str, String);

pub async fn write(scene: &Scene<'_>, outcome: &Outcome) -> kube::Result<()> {
    let before = Status::deserialize(&scene.resource.data["status"]).unwrap_or_default();
    let (name, generation) = (scene.resource.name_any(), scene.resource.metadata.generation);
    let earlier = |kind: &str| before.conditions.iter().flatten().find(|condition| condition.r#type == kind);
    let condition = |kind: &str, (holds, reason, message): Finding| {
        let status = String::from(if holds { "True" } else { "False" });
        let since = earlier(kind).filter(|it| it.status == status).map(|it| it.last_transition_time.clone());
        Condition {
            r#type: kind.into(),
            status,
            reason: reason.into(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
            observed_generation: generation,
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", Timestamp::now())),
        }
    };

    let deployment = scene.children.get(&Kind::Deployment).filter(|child| scene.owns(child));
    let not_applied = |reason, message: &String| {
        let failed = ["Applied", "Ready"].map(|kind| condition(kind, (false, reason, message.clone())));
        // That is still true of what runs, and says of which generation.
        failed.into_iter().chain(earlier("Routed").cloned()).collect()
    };
    let conditions = match outcome {
        Outcome::Invalid(message) => not_applied("InvalidSpec", message),
        Outcome::Failed(Failure { reason, message }) => not_applied(reason, message),
        &Outcome::Applied { needs_istio } => vec![
            condition("Applied", (true, "Applied", "the objects match the spec".into())),
            condition("Ready", readiness(deployment)),
            condition("Routed", routing(scene.has_istio, needs_istio)),
        ],
    };
    let status = Status {
        observed_generation: generation,
        replicas: Some(count(deployment, "replicas")),
        ready_replicas: Some(count(deployment, "readyReplicas")),
        selector: Some(children::selector(&name)),
        conditions: Some(conditions),
    };
    if status != before {
        let patch = json!({
            "apiVersion": ModelDeployment::api_version(&()),
            "kind": ModelDeployment::kind(&()),
            "metadata": { "name": name, "uid": scene.resource.uid() },
            "status": status,
        });
        scene.api.patch_status(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(patch)).await?;
        scene.context.metrics.status_writes.inc();
    }
    Ok(())
}

fn count(deployment: Option<&DynamicObject>, field: &str) -> i64 {
    deployment.and_then(|it| it.data["status"][field].as_i64()).unwrap_or(0)
}

fn readiness(deployment: Option<&DynamicObject>) -> Finding {
    let count = |field| count(deployment, field);
    let Some(deployment) =
        deployment.filter(|it| it.metadata.generation <= Some(count("observedGeneration")))
    else {
        return (false, "RollingOut", "the Deployment has not been acted on yet".into());
    };
    let wanted = deployment.data["spec"]["replicas"].as_i64().unwrap_or(0);
    let (updated, available) = (count("updatedReplicas"), count("availableReplicas"));
    let progress = format!("of {wanted} replicas, {updated} are up to date and {available} are available");
    let conditions = || deployment.data["status"]["conditions"].as_array().into_iter().flatten();
    let refusal = conditions().find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True");
    if wanted == 0 {
        (false, "ScaledToZero", "spec.replicas is 0".into())
    } else if updated == wanted && count("replicas") == wanted && available >= wanted {
        (true, "Serving", progress)
    } else if let Some(refusal) = refusal {
        (
            false,
            "Stalled",
            format!("{progress}; {}", refusal["message"].as_str().unwrap_or("pods are refused")),
        )
    } else if conditions().any(|condition| condition["reason"] == "ProgressDeadlineExceeded") {
        (false, "Stalled", format!("{progress}; the logs of the new pods say why"))
    } else {
        (false, "RollingOut", progress)
    }
}

fn routing(has_istio: bool, needs_istio: bool) -> Finding {
    let (holds, reason, message) = match (has_istio, needs_istio) {
        (true, _) => (true, "Istio", "the DestinationRule routes by locality"),
        (false, false) => (true, "Service", "the Service prefers replicas in a client's zone"),
        (false, true) => {
            (false, "IstioMissing", "spec.locality needs Istio; the Service only prefers a client's zone")
        }
    };
    (holds, reason, message.into())
}
