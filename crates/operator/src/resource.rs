//! The `ModelDeployment` resource. The comments on its fields are what `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "two columns may have one type")]

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Declares parts of the spec. An unknown field is an error here, and the API server has its own way to say
/// so.
macro_rules! parts {
    ($($part:item)+) => {$(
        #[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        #[schemars(!deny_unknown_fields)]
        $part
    )+};
}

/// A model, and the replicas of tensmith-serve that serve it under this resource's name.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
#[kube(group = "serving.tensmith.dev", version = "v1alpha1", kind = "ModelDeployment", namespaced)]
#[kube(doc = "A model that tensmith-serve serves, with routing by locality.", status = "Status")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].reason"
))]
#[kube(printcolumn(name = "Serving", type_ = "integer", json_path = ".status.readyReplicas"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct Spec {
    /// An ONNX, TFLite or GraphDef file, or a SavedModel's saved_model.pb.
    pub model: File,
    /// Files that the model or the recipe refers to, such as external data.
    pub files: Option<Vec<File>>,
    /// Lengths for named dimensions, which otherwise stay open.
    pub dims: Option<BTreeMap<String, u32>>,
    /// Whole shapes for inputs.
    pub shapes: Option<BTreeMap<String, Vec<u32>>>,
    /// Outputs that a sequence keeps, each with the input that it becomes.
    pub states: Option<BTreeMap<String, String>>,
    /// Without it the model stays as it is.
    pub quantization: Option<Quantization>,
    /// How many pods serve the model.
    #[serde(default = "one")]
    pub replicas: u16,
    /// What each pod requests, and is limited to.
    pub resources: Option<Resources>,
    /// Labels that a pod's node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints that a pod's node may have.
    pub tolerations: Option<Vec<Toleration>>,
    /// Secrets for the image's registry.
    pub image_pull_secrets: Option<Vec<Secret>>,
    /// The pods' identity, as in a mesh. Its token is not mounted.
    pub service_account_name: Option<String>,
    /// More labels for the pods. The operator's own come first.
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// More annotations for the pods, likewise.
    pub pod_annotations: Option<BTreeMap<String, String>>,
    /// Options of tensmith-serve.
    pub server: Option<Server>,
    /// Which replicas a client reaches. Without it they are the nearest healthy ones.
    pub locality: Option<Rules>,
}

fn one() -> u16 {
    1
}

parts! {
    pub struct File {
        /// Where to download it from, by HTTPS or HTTP. This or claim.
        pub url: Option<String>,
        /// The PersistentVolumeClaim that holds it.
        pub claim: Option<String>,
        /// Where it lies in the claim; or what a download is called, if not the URL's last part.
        pub path: Option<String>,
        /// Its SHA-256, in hexadecimal. A pod that finds another never becomes ready.
        pub sha256: String,
    }

    pub struct Quantization {
        /// As for tensmith compile --quantize. This or recipe.
        pub mode: Option<String>,
        /// Typical inputs for the mode: an .npz or .npy file whose arrays have a leading sample axis.
        pub calibration: Option<File>,
        /// The model.recipe.json of an earlier package. Its model.recipe.data goes under files.
        pub recipe: Option<File>,
    }

    pub struct Resources {
        pub requests: Option<BTreeMap<String, Quantity>>,
        pub limits: Option<BTreeMap<String, Quantity>>,
    }

    pub struct Toleration {
        pub key: Option<String>,
        pub operator: Option<String>,
        pub value: Option<String>,
        pub effect: Option<String>,
        pub toleration_seconds: Option<i64>,
    }

    pub struct Secret {
        pub name: String,
    }

    pub struct Server {
        /// Threads that share each inference.
        pub threads: Option<u16>,
        /// Requests that may wait in each pod.
        pub queue: Option<u16>,
        /// The largest request.
        pub max_request_bytes: Option<u32>,
        /// The longest that a request may take.
        pub timeout_seconds: Option<u16>,
        /// Unless this is false, the server chooses the id of every sequence.
        pub issue_sequence_ids: Option<bool>,
    }

    pub struct Rules {
        /// Where clients go when their own region has no healthy replica.
        pub failover: Option<Vec<Failover>>,
        /// Fixed shares, in place of failover. The first rule that matches a client applies.
        pub distribute: Option<Vec<Distribution>>,
    }

    pub struct Failover {
        /// The clients' region.
        pub from: String,
        /// The region that they try next.
        pub to: String,
    }

    pub struct Distribution {
        /// The clients' region/zone/subzone. An omitted part, or * at the end, matches anything.
        pub from: String,
        /// Localities in the same form, with percentages that sum to 100.
        pub to: BTreeMap<String, i32>,
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Quantity(pub IntOrString);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

impl Spec {
    /// Every file, after the field that names it.
    pub fn all_files(&self) -> Vec<(String, &File)> {
        let mut all = vec![("model".into(), &self.model)];
        all.extend(
            self.files.iter().flatten().enumerate().map(|(index, file)| (format!("files[{index}]"), file)),
        );
        if let Some(Quantization { calibration, recipe, .. }) = &self.quantization {
            all.extend(calibration.iter().map(|file| ("quantization.calibration".into(), file)));
            all.extend(recipe.iter().map(|file| ("quantization.recipe".into(), file)));
        }
        all
    }
}

impl File {
    /// Its path in its claim, or among the downloads.
    pub fn relative_path(&self) -> &str {
        let address = self.url.as_deref().and_then(|url| url.split(['?', '#']).next()?.split_once("://"));
        let last_part = address.and_then(|(_, rest)| rest.rsplit_once('/')).map(|(_, name)| name);
        self.path.as_deref().or(last_part).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that this describes.
    pub observed_generation: Option<i64>,
    /// Pods of any generation.
    pub replicas: Option<i64>,
    /// Those of them that serve.
    pub ready_replicas: Option<i64>,
    /// Selects the pods, for an autoscaler.
    pub selector: Option<String>,
    /// Applied, Ready and Routed.
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

/// The CustomResourceDefinition, in YAML.
pub fn definition() -> String {
    let mut crd = serde_json::json!(ModelDeployment::crd());
    tidy(&mut crd);
    let yaml = serde_saphyr::to_string(&crd).expect("JSON is YAML");
    format!("# The output of `tensmith-operator crd`.\n{yaml}")
}

/// Removes what the API server warns of, or has no use for.
fn tidy(value: &mut serde_json::Value) {
    if let Some(object) = value.as_object_mut() {
        object.retain(|key, value| match key.as_str() {
            "format" => !value.as_str().is_some_and(|format| format.starts_with("uint")),
            "nullable" => false,
            _ => !value.as_array().is_some_and(Vec::is_empty),
        });
        object.values_mut().for_each(tidy);
    }
    value.as_array_mut().into_iter().flatten().for_each(tidy);
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shipped_definition_is_current() {
        let shipped = include_str!("../../../deploy/crd.yaml");
        assert!(
            shipped == super::definition(),
            "write the output of `tensmith-operator crd` to deploy/crd.yaml"
        );
    }
}
