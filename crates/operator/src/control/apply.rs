//! The writes of a reconcile. They may be cut off anywhere, and repeated.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, OwnerReference};
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::reconcile::{FINALIZER, Failure, Scene};
use crate::children::{Blueprint, Kind, MANAGER};
use crate::describe;
use crate::resource::ModelDeployment;
use crate::validate::Valid;

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let is_refusal = matches!(&error, kube::Error::Api(status) if [400, 403, 422].contains(&status.code));
        Self { reason: if is_refusal { "Rejected" } else { "ApiError" }, message: describe(&error) }
    }
}

/// For writes other than applying.
fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

/// Sets one field of the metadata, and fails if the object has changed since it was read.
fn if_unchanged(object: &DynamicObject, field: &str, value: Value) -> Patch<Value> {
    Patch::Merge(json!({ "metadata": { "resourceVersion": object.resource_version(), field: value } }))
}

impl Scene<'_> {
    pub async fn apply(&mut self, resource: &Valid) -> Result<(), Failure> {
        if let Some((kind, _)) = self.children.iter().find(|(_, child)| !self.may_manage(child)) {
            let message = format!("the {kind:?} {} exists, and is not this resource's", resource.name);
            return Err(Failure { reason: "NameTaken", message });
        }
        if !self.has_finalizer() {
            self.set_finalizers([self.resource.finalizers(), &[FINALIZER.into()]].concat()).await?;
        }
        for (&kind, child) in &self.children {
            if let Some(entries) = reclaim(child.managed_fields()) {
                let patch = if_unchanged(child, "managedFields", json!(entries));
                self.api_of(kind).patch(&resource.name, &as_manager(), &patch).await?;
            }
        }

        let (image, has_istio) = (&self.context.options.image, self.has_istio);
        let blueprint = Blueprint { resource, owner: self.owner(), image, has_istio };
        let objects = Vec::from_iter(
            Kind::all(has_istio).iter().map(|&kind| (kind, Patch::Apply(blueprint.object(kind)))),
        );
        // If the API server or a webhook refuses one, none is changed.
        let params = PatchParams::apply(MANAGER).force();
        for (kind, object) in &objects {
            self.api_of(*kind).patch(&resource.name, &params.clone().dry_run(), object).await?;
        }
        for (kind, object) in &objects {
            let applied = self.api_of(*kind).patch(&resource.name, &params, object).await?;
            self.children.insert(*kind, applied);
        }
        Ok(())
    }

    /// Deletes the children, so that the resource is gone only once they are, and then lets it go.
    pub async fn clean_up(&mut self) -> kube::Result<()> {
        let leaves_orphans = self.resource.finalizers().iter().any(|finalizer| finalizer == "orphan");
        for (&kind, child) in self.children.iter().filter(|(_, child)| self.owns(child) && !leaves_orphans) {
            let same = Preconditions { uid: child.uid(), resource_version: None };
            match self
                .api_of(kind)
                .delete(&child.name_any(), &DeleteParams::background().preconditions(same))
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => _ = other?,
            }
        }
        let others = self.resource.finalizers().iter().filter(|&finalizer| finalizer != FINALIZER);
        self.set_finalizers(others.cloned().collect()).await
    }

    async fn set_finalizers(&mut self, finalizers: Vec<String>) -> kube::Result<()> {
        let patch = if_unchanged(&self.resource, "finalizers", json!(finalizers));
        self.resource = self.api.patch(&self.resource.name_any(), &as_manager(), &patch).await?;
        Ok(())
    }

    fn owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: ModelDeployment::api_version(&()).into(),
            kind: ModelDeployment::kind(&()).into(),
            name: self.resource.name_any(),
            uid: self.resource.uid().unwrap_or_default(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    pub fn owns(&self, child: &DynamicObject) -> bool {
        child.owner_references().iter().any(|owner| Some(&owner.uid) == self.resource.metadata.uid.as_ref())
    }

    /// That includes what the operator made and is now without an owner, or has an earlier resource of this
    /// name.
    fn may_manage(&self, child: &DynamicObject) -> bool {
        let ours = self.owner();
        let is_rival = |owner: &OwnerReference| {
            owner.controller == Some(true) && (&owner.kind, &owner.name) != (&ours.kind, &ours.name)
        };
        self.owns(child)
            || (child.managed_fields().iter().any(is_ours) && !child.owner_references().iter().any(is_rival))
    }
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(MANAGER) && entry.operation.as_deref() == Some("Apply")
}

/// The record of who set which field, with all of the spec moved to the operator, if any of it was another's.
///
/// Applying restores the fields that the operator sets, but leaves what others have added: a second port,
/// another command, `paused`. Once those are the operator's, applying removes them. Annotations of pods stay
/// with their owners, since that is how `kubectl rollout restart` works.
fn reclaim(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    const ANNOTATIONS: [&str; 4] = ["f:spec", "f:template", "f:metadata", "f:annotations"];
    let fields = |entry: &ManagedFieldsEntry| entry.fields_v1.clone().map_or(json!({}), |fields| fields.0);
    let (ours, mut others): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(is_ours);
    let mut taken = json!({});
    for entry in &mut others {
        let mut all = fields(entry);
        let annotations = extract(&mut all, &ANNOTATIONS);
        merge(&mut taken, extract(&mut all, &ANNOTATIONS[..1]));
        merge(&mut all, annotations);
        entry.fields_v1 = Some(FieldsV1(all));
    }
    taken.get("f:spec")?;

    let mut entry = ours.into_iter().next().unwrap_or_else(|| ManagedFieldsEntry {
        manager: Some(MANAGER.into()),
        operation: Some("Apply".into()),
        fields_v1: None,
        subresource: None,
        ..others[0].clone()
    });
    merge(&mut taken, fields(&entry));
    entry.fields_v1 = Some(FieldsV1(taken));
    others.retain(|other| fields(other) != json!({}));
    others.push(entry);
    Some(others)
}

/// Moves what lies at a path out of a set of fields, into a set of its own.
fn extract(fields: &mut Value, path: &[&str]) -> Value {
    let [key, rest @ ..] = path else { return std::mem::replace(fields, json!({})) };
    let Some(inner) = fields.get_mut(key) else { return json!({}) };
    let found = extract(inner, rest);
    if found == json!({}) && !rest.is_empty() {
        return found;
    }
    if *inner == json!({}) {
        fields.as_object_mut().map(|members| members.remove(*key));
    }
    json!({ *key: found })
}

fn merge(into: &mut Value, fields: Value) {
    if let (Value::Object(into), Value::Object(fields)) = (into, fields) {
        for (key, inner) in fields {
            merge(into.entry(key).or_insert(json!({})), inner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_of_the_spec_is_reclaimed_but_the_annotations_of_pods() {
        let entry = |manager: &str, operation: &str, fields: Value| -> ManagedFieldsEntry {
            serde_json::from_value(json!({ "manager": manager, "operation": operation, "fieldsV1": fields }))
                .unwrap()
        };
        let template = json!({ "f:metadata": { "f:annotations": { "f:restartedAt": {} } } });
        let ours = entry(MANAGER, "Apply", json!({ "f:spec": { "f:replicas": {} } }));
        let restart =
            entry("kubectl", "Update", json!({ "f:status": {}, "f:spec": { "f:template": template } }));
        assert_eq!(reclaim(&[ours.clone(), restart.clone()]), None);

        let pause = entry("editor", "Update", json!({ "f:spec": { "f:paused": {} } }));
        let both = entry(MANAGER, "Apply", json!({ "f:spec": { "f:paused": {}, "f:replicas": {} } }));
        assert_eq!(reclaim(&[ours, pause, restart.clone()]), Some(vec![restart, both]));
    }
}
