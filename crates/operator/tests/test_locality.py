"""The `explain` command, and routing without Istio."""

import json
import subprocess
from pathlib import Path

from cluster import FAILOVER, MODEL, WEIGHTS, Namespace, Operator
from processes import PROGRAMS, wait_for


def explain(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [PROGRAMS / "tensmith-operator", "explain", *arguments]
    return subprocess.run([str(it) for it in command], capture_output=True, text=True, env={}, check=False)


def test_explain_reads_pods_and_nodes(space: Namespace, operator: Operator) -> None:
    space.create(locality=FAILOVER)
    template = space.applied()["deployments"]["spec"]["template"]
    for name, region, zone, own in [
        ("a", "us-east", "a", {}),
        ("b", "us-east", "b", {}),
        ("c", "", "a", {}),
        ("d", "us-east", "a", {"istio-locality": "us-west.c.rack"}),
    ]:
        labels = {"topology.kubernetes.io/region": region, "topology.kubernetes.io/zone": zone}
        space.cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}})
        metadata = {"name": f"m-{name}", "labels": {**template["metadata"]["labels"], **own}}
        space.post("pods", {"metadata": metadata, "spec": {**template["spec"], "nodeName": name}})
        conditions = [{"type": "Ready", "status": str(name != "a")}]
        space.patch("pods", {"status": {"conditions": conditions}}, f"m-{name}/status")
    done = explain("m", "--from=us-east/a", "--namespace", space.name, "--kubeconfig", space.cluster.admin)
    assert done.stdout.splitlines()[2:] == [
        "1. same subzone",
        "     m-a  us-east/a  (not ready)",
        "2. same zone: no replica",
        "3. same region: 100% of requests",
        "     m-b  us-east/b",
        "4. failover to us-west",
        "     m-d  us-west/c/rack",
        "5. the rest",
        "     m-c  (no locality)",
    ]


def test_explain_reads_a_file(tmp_path: Path) -> None:
    path = tmp_path / "m.yaml"
    resource = {
        "kind": "ModelDeployment",
        "metadata": {"name": "m"},
        "spec": {"model": MODEL, "locality": WEIGHTS},
    }
    path.write_text(json.dumps(resource))
    question = [
        "--file",
        path,
        "--from=us-east/a",
        "--replica=us-east/a",
        "--replica=us-west/c",
        "--replica=eu",
    ]
    assert (
        "2. us-west/* with weight 20: 20% of requests\n     replica-2  us-west/c\n3. never\n"
        in explain(*question).stdout
    )
    assert "1. same zone: 100% of requests" in explain(*question, "--without-istio").stdout
    path.write_text(json.dumps(resource).replace("80", "70"))
    refused = explain(*question)
    assert refused.returncode == 1 and "spec.locality.distribute[0]: the weights sum to 90" in refused.stderr


def test_without_istio_the_service_routes(space: Namespace, operator: Operator) -> None:
    space.create()
    space.condition("Routed", "Istio")
    space.cluster.remove_istio()
    assert space.condition("Routed", "Service")["status"] == "True"
    assert space.get("services")["spec"]["trafficDistribution"] == "PreferClose"
    space.change(locality=WEIGHTS)
    assert space.condition("Routed", "IstioMissing")["status"] == "False"

    space.cluster.install_istio()
    space.condition("Routed", "Istio")
    assert "trafficDistribution" not in space.get("services")["spec"]
    space.delete("destinationrules")
    wait_for(lambda: space.get("destinationrules"))
