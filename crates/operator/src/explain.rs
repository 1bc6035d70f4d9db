//! The `explain` command.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::locality::{Locality, Replica, Tier};
use crate::resource::ModelDeployment;
use crate::validate::{Valid, validate};
use crate::{Cluster, Result, children, control};

const NODE_LABELS: [&str; 3] =
    ["topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.istio.io/subzone"];
/// On a pod, it takes the place of its node's labels. Its parts are joined by dots.
const POD_LABEL: &str = "istio-locality";

#[derive(Args)]
pub struct Options {
    /// A ModelDeployment in the cluster
    #[arg(required_unless_present = "file")]
    name: Option<String>,
    /// The client's REGION/ZONE/SUBZONE, of which the last parts may be left out
    #[arg(long, value_name = "LOCALITY")]
    from: Locality,
    /// Reads the resource from a YAML or JSON file, and uses no cluster
    #[arg(short, long, requires = "replicas", conflicts_with_all = ["name", "namespace", "kubeconfig"])]
    file: Option<PathBuf>,
    /// A replica to assume, in place of the pods. It may be repeated
    #[arg(long = "replica", value_name = "LOCALITY")]
    replicas: Vec<Locality>,
    /// Shows what happens where Istio is not installed
    #[arg(long)]
    without_istio: bool,
    /// The resource's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: Cluster,
}

pub async fn explain(options: Options) -> Result<String> {
    let assumed = options.replicas.into_iter().zip(1..);
    let assume = |(locality, number)| Replica { name: format!("replica-{number}"), locality, is_ready: true };
    let mut replicas = Vec::from_iter(assumed.map(assume));
    let mut has_istio = !options.without_istio;
    let resource = match options.file {
        Some(path) => read(&path).map_err(|error| format!("{}: {error}", path.display()))?,
        None => {
            let (client, name) = (options.cluster.connect().await?, options.name.unwrap_or_default());
            let namespace = options.namespace.unwrap_or_else(|| client.default_namespace().into());
            let kind = ApiResource::erase::<ModelDeployment>(&());
            let found =
                Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &kind).get(&name).await?;
            has_istio &= control::find_istio(&client).await?;
            if replicas.is_empty() {
                replicas = pods(&client, &namespace, &name).await?;
            }
            validate(&name, &found.data["spec"])?
        }
    };

    let how = if has_istio { "through Istio" } else { "through the Service, without Istio" };
    let mut text = format!("A client in {} reaches {} {how}.\n", options.from, resource.name);
    if !has_istio && resource.routing.needs_istio() {
        text += "The rules in spec.locality have no effect.\n";
    }
    show(&mut text, &resource.routing.tiers(&options.from, &replicas, has_istio))?;
    Ok(text)
}

fn read(path: &Path) -> Result<Valid> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(path)?)?;
    match Vec::from_iter(documents.iter().filter(|document| document["kind"] == "ModelDeployment"))[..] {
        [only] => Ok(validate(only["metadata"]["name"].as_str().unwrap_or_default(), &only["spec"])?),
        ref all => Err(format!("it must hold one ModelDeployment, and holds {}", all.len()).into()),
    }
}

async fn pods(client: &Client, namespace: &str, name: &str) -> Result<Vec<Replica>> {
    let kind = |name| ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", name));
    let pods = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind("Pod"));
    let nodes = Api::<DynamicObject>::all_with(client.clone(), &kind("Node"));
    let (mut replicas, mut places) = (Vec::new(), BTreeMap::new());
    for pod in pods.list(&ListParams::default().labels(&children::selector(name))).await? {
        let node = pod.data["spec"]["nodeName"].as_str().unwrap_or_default().to_owned();
        if !node.is_empty() && !places.contains_key(&node) {
            let labels =
                nodes.get_opt(&node).await?.and_then(|node| node.metadata.labels).unwrap_or_default();
            let parts = NODE_LABELS.map(|label| labels.get(label).map_or("", String::as_str));
            places.insert(node.clone(), Locality::from_parts(parts));
        }
        let own = pod.labels().get(POD_LABEL).map(|label| Locality::from_parts(label.split('.')));
        let mut conditions = pod.data["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready =
            conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        replicas.push(Replica {
            name: pod.name_any(),
            locality: own.or_else(|| places.get(&node).cloned()).unwrap_or_default(),
            is_ready: is_ready && pod.metadata.deletion_timestamp.is_none(),
        });
    }
    Ok(replicas)
}

fn show(text: &mut String, tiers: &[Tier<'_>]) -> std::fmt::Result {
    let width = tiers.iter().flat_map(|tier| &tier.replicas).map(|it| it.name.len()).max().unwrap_or(0);
    writeln!(text)?;
    for (Tier { label, replicas, share }, number) in tiers.iter().zip(1..) {
        match (replicas.is_empty(), *share > 0.0) {
            (true, _) => writeln!(text, "{number}. {label}: no replica")?,
            (false, true) => writeln!(text, "{number}. {label}: {:.0}% of requests", share * 100.0)?,
            (false, false) => writeln!(text, "{number}. {label}")?,
        }
        for Replica { name, locality, is_ready } in replicas {
            writeln!(text, "     {name:width$}  {locality}{}", if *is_ready { "" } else { "  (not ready)" })?;
        }
    }
    if tiers.iter().all(|tier| tier.share == 0.0) {
        writeln!(text, "\nIt reaches no replica that is ready.")?;
    }
    Ok(())
}
