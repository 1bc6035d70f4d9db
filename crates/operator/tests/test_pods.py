"""The pods that the operator and the shipped manifests describe."""

import functools
import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path

import numpy as np
from cluster import (
    CHILDREN,
    Namespace,
    Operator,
    program,
)
from processes import PATIENCE, PROGRAMS, ROOT, Process, fetch


def test_a_pod_is_admitted_and_its_commands_serve_the_model(
    space: Namespace, operator: Operator, tmp_path: Path
) -> None:
    """No pod can run, so its commands run here, with folders for volumes and addresses on loopback."""
    site, claim = tmp_path / "site", tmp_path / "claims/samples"
    for folder in [site, claim, tmp_path / "etc/tensmith"]:
        folder.mkdir(parents=True)
    shutil.copy(ROOT / "crates/tensmith/demo/digits.onnx", site / "digits.onnx")
    np.savez(claim / "a.npz", image=np.random.default_rng(0).random((8, 1, 8, 8), np.float32))
    digests = [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in [site / "digits.onnx", claim / "a.npz"]
    ]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(site))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.handle_request, daemon=True).start()
        space.create(
            model={"url": f"http://127.0.0.1:{web.server_port}/digits.onnx?a=[1]", "sha256": digests[0]},
            quantization={
                "mode": "int8-static",
                "calibration": {"claim": "samples", "path": "a.npz", "sha256": digests[1]},
            },
            shapes={"image": [1, 1, 8, 8]},
            server={"threads": 2, "queue": 0, "maxRequestBytes": 99999, "timeoutSeconds": 100},
        )
        template = space.applied()["deployments"]["spec"]["template"]
        space.post("pods", {**template, "metadata": {**template["metadata"], "name": "m-0"}})
        [download], [server] = template["spec"]["initContainers"], template["spec"]["containers"]

        def here(text: str) -> str:
            for mount in server["volumeMounts"]:
                text = text.replace(mount["mountPath"], f"{tmp_path}{mount['mountPath']}")
            return text.replace("0.0.0.0:8000", "127.0.0.1:0").replace("0.0.0.0:8001", "127.0.0.1:0")

        with Process(program(*download["command"]), *map(here, download["args"])) as curl:
            assert curl.process.wait(PATIENCE) == 0
    [manifest] = template["metadata"]["annotations"].values()
    (tmp_path / "etc/tensmith/manifest.json").write_text(here(manifest))
    with Process(PROGRAMS / server["command"][0], *map(here, server["args"])) as serving:
        address = serving.logs(r"(?s)HTTP on (\S+).*Ready")[1]
        for probe in ["readinessProbe", "livenessProbe"]:
            assert fetch(address, server[probe]["httpGet"]["path"])[0] == 200
        assert json.loads(fetch(address, "/v2/models/m")[1])["inputs"][0]["shape"] == [1, 1, 8, 8]
        image = {
            "name": "image",
            "datatype": "FP32",
            "shape": [1, 1, 8, 8],
            "data": [0, 0, 0, 1, 1, 0, 0, 0] * 8,
        }
        answer = json.loads(fetch(address, "/v2/models/m/infer", json.dumps({"inputs": [image]}).encode())[1])
        assert np.argmax(answer["outputs"][0]["data"]) == 1


def test_the_shipped_manifests(space: Namespace, operator: Operator) -> None:
    cluster = space.cluster
    cluster.kubectl(
        "apply", "--warnings-as-errors", "--namespace", space.name, "-f", ROOT / "deploy/example.yaml"
    )
    assert list(space.applied("digits")) == CHILDREN
    template = cluster.call("GET", "/apis/apps/v1/namespaces/tensmith-system/deployments/tensmith-operator")[
        "spec"
    ]["template"]
    cluster.call(
        "POST", "/api/v1/namespaces/tensmith-system/pods", {**template, "metadata": {"name": "operator"}}
    )
    [container] = template["spec"]["containers"]
    assert container["env"] == [{"name": "IMAGE", "value": container["image"]}] and ":" in container["image"]

    for verb, group, kind in [
        ("get", "", "secrets"),
        ("create", "", "pods"),
        ("delete", "serving.tensmith.dev", "modeldeployments"),
    ]:
        attributes = {"verb": verb, "group": group, "resource": kind, "namespace": space.name}
        review = {
            "user": "system:serviceaccount:tensmith-system:tensmith-operator",
            "resourceAttributes": attributes,
        }
        answer = cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": review})
        assert not answer["status"]["allowed"]
