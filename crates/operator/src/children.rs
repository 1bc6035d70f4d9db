//! The objects that a resource stands for. Each has the resource's name.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Map, Value, json};

use crate::resource::{File, Server, Spec};
use crate::validate::Valid;

/// The operator's name as a field manager, and in labels.
pub const MANAGER: &str = "tensmith-operator";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const NAME: &str = "app.kubernetes.io/name";
const INSTANCE: &str = "app.kubernetes.io/instance";
const SERVER: &str = "tensmith-serve";
/// The server's manifest is an annotation of its pod, so that any change to it is a rollout.
const MANIFEST: &str = "serving.tensmith.dev/manifest";
const DOWNLOADS: &str = "/models";
const HTTP_PORT: u16 = 8000;
const GRPC_PORT: u16 = 8001;
/// Seconds for routes to forget a pod that is ending.
const DRAIN_DELAY: u32 = 5;
const DEFAULT_TIMEOUT: u16 = 60;
/// The image's user.
const USER: u32 = 65532;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Deployment,
    Service,
    DestinationRule,
}

impl Kind {
    pub fn all(has_istio: bool) -> &'static [Self] {
        &[Self::Deployment, Self::Service, Self::DestinationRule][..2 + usize::from(has_istio)]
    }

    pub fn resource(self) -> ApiResource {
        let group = match self {
            Self::Deployment => "apps",
            Self::Service => "",
            Self::DestinationRule => "networking.istio.io",
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &format!("{self:?}")))
    }
}

/// Selects a resource's pods.
pub fn selector(name: &str) -> String {
    format!("{NAME}={SERVER},{INSTANCE}={name}")
}

pub struct Blueprint<'a> {
    pub resource: &'a Valid,
    pub owner: OwnerReference,
    pub image: &'a str,
    pub has_istio: bool,
}

impl Blueprint<'_> {
    pub fn object(&self, kind: Kind) -> Value {
        let spec = match kind {
            Kind::Deployment => self.deployment(),
            Kind::Service => self.service(),
            Kind::DestinationRule => self.destination_rule(),
        };
        let ApiResource { api_version, kind, .. } = kind.resource();
        let metadata =
            json!({ "name": self.resource.name, "labels": self.labels(), "ownerReferences": [self.owner] });
        compact(json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec }))
    }

    fn selected(&self) -> Value {
        json!({ NAME: SERVER, INSTANCE: self.resource.name })
    }

    fn labels(&self) -> Value {
        let mut labels = self.selected();
        labels[MANAGED_BY] = MANAGER.into();
        labels
    }

    fn service(&self) -> Value {
        let port =
            |name, port| json!({ "name": name, "appProtocol": name, "port": port, "targetPort": name });
        json!({
            "type": "ClusterIP",
            "selector": self.selected(),
            "ports": [port("http", HTTP_PORT), port("grpc", GRPC_PORT)],
            "trafficDistribution": (!self.has_istio).then_some("PreferClose"),
        })
    }

    fn destination_rule(&self) -> Value {
        json!({
            // Istio completes a short name with the rule's namespace, whatever the cluster's domain.
            "host": self.resource.name,
            "trafficPolicy": {
                "loadBalancer": {
                    "simple": "LEAST_REQUEST",
                    "localityLbSetting": self.resource.routing.istio_setting(),
                },
                // Without this Istio does not fail over.
                "outlierDetection": {
                    // Answers do not count, or one client's short deadlines could eject every replica.
                    "splitExternalLocalOriginErrors": true,
                    "consecutiveLocalOriginFailures": 5,
                    "consecutive5xxErrors": 0,
                    "interval": "10s",
                    "baseEjectionTime": "30s",
                    "maxEjectionPercent": 100,
                },
            },
        })
    }

    fn deployment(&self) -> Value {
        let spec = &self.resource.spec;
        let joined = |mut own: Value, theirs: &Option<BTreeMap<String, String>>| {
            for (key, value) in theirs.iter().flatten() {
                if own[key].is_null() {
                    own[key] = json!(value);
                }
            }
            own
        };
        json!({
            "replicas": spec.replicas,
            "selector": { "matchLabels": self.selected() },
            // A version that never becomes ready then takes no pod of the last one away.
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": { "maxUnavailable": 0, "maxSurge": "25%" },
            },
            "template": {
                "metadata": {
                    "labels": joined(self.labels(), &spec.pod_labels),
                    "annotations": joined(json!({ MANIFEST: self.manifest().to_string() }), &spec.pod_annotations),
                },
                "spec": self.pod(),
            },
        })
    }

    fn manifest(&self) -> Value {
        let Valid { name, spec, .. } = self.resource;
        let quantization = spec.quantization.clone().unwrap_or_default();
        let sums = Map::from_iter(spec.all_files().iter().map(|(_, file)| (place(file), json!(file.sha256))));
        compact(json!({ "format_version": 1, "models": [{
            "name": name,
            "path": place(&spec.model),
            "sha256": sums,
            "dims": spec.dims,
            "shapes": spec.shapes,
            "states": spec.states,
            "quantize": quantization.mode,
            "calibrate": quantization.calibration.as_ref().map(place),
            "recipe": quantization.recipe.as_ref().map(place),
        }]}))
    }

    fn pod(&self) -> Value {
        let spec = &self.resource.spec;
        let files = Vec::from_iter(spec.all_files().into_iter().map(|(_, file)| file));
        let downloads = files.iter().filter_map(|file| Some((file.url.as_ref()?, place(file))));
        let downloads = downloads.enumerate().map(|(index, (url, path))| self.download(index, url, &path));

        let annotation = format!("metadata.annotations['{MANIFEST}']");
        let manifest = json!({ "path": "manifest.json", "fieldRef": { "fieldPath": annotation } });
        let mut volumes = vec![
            ("/etc/tensmith".into(), json!({ "name": "manifest", "downwardAPI": { "items": [manifest] } })),
            ("/cache".into(), json!({ "name": "cache", "emptyDir": {} })),
            (DOWNLOADS.into(), json!({ "name": "downloads", "emptyDir": {} })),
        ];
        for (index, claim) in
            BTreeSet::from_iter(files.iter().flat_map(|file| &file.claim)).iter().enumerate()
        {
            let source = json!({ "claimName": claim, "readOnly": true });
            volumes.push((
                claim_folder(claim),
                json!({ "name": format!("claim-{index}"), "persistentVolumeClaim": source }),
            ));
        }
        let mount = |(path, volume): &(String, Value)| {
            let is_read_only = (path != "/cache").then_some(true);
            json!({ "name": volume["name"], "mountPath": path, "readOnly": is_read_only })
        };

        let settings = spec.server.clone().unwrap_or_default();
        let timeout = u32::from(settings.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT));
        let probe = |path: &str, period: u32| {
            let get = json!({ "path": path, "port": "http" });
            json!({ "httpGet": get, "periodSeconds": period, "timeoutSeconds": 3 })
        };
        let port = |name, port| json!({ "name": name, "containerPort": port });
        let mut server = self.container("server", SERVER, arguments(&settings, timeout));
        server["ports"] = json!([port("http", HTTP_PORT), port("grpc", GRPC_PORT)]);
        server["readinessProbe"] = probe("/v2/health/ready", 2);
        server["livenessProbe"] = probe("/v2/health/live", 10);
        server["volumeMounts"] = volumes.iter().map(mount).collect();

        let account = spec.service_account_name.as_deref().unwrap_or("default");
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "nodeSelector": spec.node_selector,
            "tolerations": spec.tolerations,
            "imagePullSecrets": spec.image_pull_secrets,
            // The API server would copy the one to the other, from where it could never be removed.
            "serviceAccountName": account,
            "serviceAccount": account,
            "topologySpreadConstraints": [{
                "topologyKey": "topology.kubernetes.io/zone",
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": { "matchLabels": self.selected() },
            }],
            "terminationGracePeriodSeconds": DRAIN_DELAY + timeout + 5,
            "initContainers": Some(Vec::from_iter(downloads)).filter(|all| !all.is_empty()),
            "containers": [server],
            "volumes": Vec::from_iter(volumes.iter().map(|(_, volume)| volume)),
        })
    }

    /// The server checks what this fetches.
    fn download(&self, index: usize, url: &str, path: &str) -> Value {
        let options =
            "--fail --silent --show-error --location --proto =http,https --globoff --retry 5 --create-dirs";
        let arguments =
            options.split(' ').chain(["--output", path, "--url", url]).map(String::from).collect();
        let mut container = self.container(&format!("download-{index}"), "curl", arguments);
        container["volumeMounts"] = json!([{ "name": "downloads", "mountPath": DOWNLOADS }]);
        container
    }

    fn container(&self, name: &str, program: &str, arguments: Vec<String>) -> Value {
        let Spec { resources, .. } = &self.resource.spec;
        json!({
            "name": name,
            "image": self.image,
            "command": [program],
            // Kubernetes would expand $(NAME).
            "args": Vec::from_iter(arguments.iter().map(|argument| argument.replace('$', "$$"))),
            "resources": resources,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        })
    }
}

fn arguments(settings: &Server, timeout: u32) -> Vec<String> {
    let mut arguments = vec![
        "/etc/tensmith/manifest.json".into(),
        format!("--http=0.0.0.0:{HTTP_PORT}"),
        format!("--grpc=0.0.0.0:{GRPC_PORT}"),
        "--cache=/cache".into(),
        format!("--drain-delay={DRAIN_DELAY}"),
        format!("--timeout={timeout}"),
    ];
    // Behind a sidecar all clients have one address.
    arguments.extend(settings.issue_sequence_ids.unwrap_or(true).then(|| "--issue-sequence-ids".into()));
    arguments.extend(settings.threads.map(|threads| format!("--threads={threads}")));
    arguments.extend(settings.queue.map(|queue| format!("--queue={queue}")));
    arguments.extend(settings.max_request_bytes.map(|bytes| format!("--max-request-size={bytes}")));
    arguments
}

fn claim_folder(claim: &str) -> String {
    format!("/claims/{claim}")
}

/// Where a pod finds a file.
fn place(file: &File) -> String {
    format!("{}/{}", file.claim.as_deref().map_or(DOWNLOADS.into(), claim_folder), file.relative_path())
}

/// Leaves out members that are null, since to apply one is to own it.
fn compact(value: Value) -> Value {
    match value {
        Value::Object(members) => members
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, compact(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(compact).collect(),
        other => other,
    }
}
