"""A real API server on loopback, and the operator under the shipped RBAC. No pod or controller runs."""

import contextlib
import gzip
import http.client
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from processes import PATIENCE, PROGRAMS, ROOT, Process, wait_for

Json = dict[str, Any]
GROUPS = {
    "modeldeployments": "/apis/serving.tensmith.dev/v1alpha1",
    "deployments": "/apis/apps/v1",
    "destinationrules": "/apis/networking.istio.io/v1",
}
CHILDREN = ["deployments", "services", "destinationrules"]
MODEL = {"url": "https://models.example.com/m.onnx", "sha256": "a" * 64}
FAILOVER = {"failover": [{"from": "us-east", "to": "us-west"}]}
WEIGHTS = {"distribute": [{"from": "us-east", "to": {"us-east/a": 80, "us-west/*": 20}}]}
# How RBAC refuses a call.
DENIED = "is forbidden: User"


def program(name: str) -> str:
    found = shutil.which(name)
    assert found, f"{name} is not on the PATH; .ci/steps/serving installs it"
    return found


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Cluster:
    def __init__(self, folder: Path, port: int, token: str) -> None:
        self.folder, self.port, self.token = folder, port, token
        self.authority = folder / "apiserver.crt"
        self.admin = self.kubeconfig("admin", token)
        self.operator = folder / "operator.json"

    def kubeconfig(self, name: str, token: str) -> Path:
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        (self.folder / f"{name}.json").write_text(json.dumps(config))
        return self.folder / f"{name}.json"

    def kubectl(self, *arguments: object, text: bytes | None = None) -> str:
        command = [program("kubectl"), f"--kubeconfig={self.admin}", f"--cache-dir={self.folder / 'kubectl'}"]
        done = subprocess.run(
            [*command, *map(str, arguments)], input=text, capture_output=True, env={}, check=False
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def send(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        trust = ssl.create_default_context(cafile=self.authority)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=PATIENCE)
        patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": f"application/{patch if method == 'PATCH' else 'json'}",
            "User-Agent": "test",
        }
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        return connection.getresponse()

    def call(self, method: str, path: str, body: object = None) -> Json:
        """The answer, which is empty for a GET of what is not there."""
        response = self.send(method, path, body)
        text = response.read()
        if (method, response.status) == ("GET", 404):
            return {}
        assert response.status < 300, text
        return dict(json.loads(text))

    def is_ready(self) -> bool:
        try:
            return self.send("GET", "/readyz").status == 200
        except OSError:
            return False

    def install_istio(self) -> None:
        path = Path(os.environ.get("ISTIO_CRDS", Path(__file__).with_name("destination-rule-stand-in.yaml")))
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not self.has_istio():
            self.kubectl("apply", "--server-side", "--filename=-", text=text)
            wait_for(self.has_istio)

    def remove_istio(self) -> None:
        if self.has_istio():
            self.kubectl("delete", "crd", "destinationrules.networking.istio.io")
            wait_for(lambda: not self.has_istio())

    def has_istio(self) -> bool:
        resources = self.call("GET", GROUPS["destinationrules"]).get("resources", [])
        return any(resource["name"] == "destinationrules" for resource in resources)


@contextlib.contextmanager
def start_cluster(folder: Path) -> Iterator[Cluster]:
    client_port, peer_port, port = free_ports(3)
    store, peer, token = (
        f"http://127.0.0.1:{client_port}",
        f"http://127.0.0.1:{peer_port}",
        secrets.token_hex(),
    )
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    key = folder / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    apiserver = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "cert-dir": folder,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.96.0.0/16",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
    }
    with contextlib.ExitStack() as stack:
        for name, flags in [("etcd", etcd), ("kube-apiserver", apiserver)]:
            last = stack.enter_context(
                Process(program(name), *(f"--{it}={value}" for it, value in flags.items()))
            )
        last.logs("Serving securely")
        cluster = Cluster(folder, port, token)
        wait_for(cluster.is_ready)
        cluster.kubectl("apply", "--server-side", "--warnings-as-errors", "--kustomize", ROOT / "deploy")
        wait_for(lambda: cluster.call("GET", f"{GROUPS['modeldeployments']}/modeldeployments"))
        account = cluster.kubectl("create", "token", "tensmith-operator", "--namespace=tensmith-system")
        cluster.kubeconfig("operator", account.strip())
        yield cluster


class Operator(Process):
    def __init__(self, cluster: Cluster, *options: object) -> None:
        fixed = [
            f"--kubeconfig={cluster.operator}",
            "--image=tensmith:test",
            "--metrics=127.0.0.1:0",
            "--istio-poll=1",
        ]
        super().__init__(PROGRAMS / "tensmith-operator", "run", *fixed, *options)
        self.http = self.logs(r"Metrics on (\S+)\n")[1]

    def reconciles(self, **labels: str) -> float:
        return self.metric("operator_reconciles_total", **labels)


class Namespace:
    """A new namespace, where pods must meet Kubernetes' strictest standard."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        metadata = {"generateName": "test-", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.name = cluster.call("POST", "/api/v1/namespaces", {"metadata": metadata})["metadata"]["name"]
        self.post("serviceaccounts", {"metadata": {"name": "default"}})

    def path(self, kind: str, name: str = "") -> str:
        return f"{GROUPS.get(kind, '/api/v1')}/namespaces/{self.name}/{kind}/{name}".rstrip("/")

    def get(self, kind: str, name: str = "m") -> Json:
        return self.cluster.call("GET", self.path(kind, name))

    def post(self, kind: str, body: Json) -> Json:
        return self.cluster.call("POST", self.path(kind) + "?fieldValidation=Strict", body)

    def patch(self, kind: str, patch: object, name: str = "m") -> Json:
        return self.cluster.call("PATCH", self.path(kind, name), patch)

    def delete(self, kind: str, name: str = "m", **options: object) -> None:
        self.cluster.call("DELETE", self.path(kind, name), options)

    def create(self, name: str = "m", **spec: object) -> Json:
        kind = {"apiVersion": "serving.tensmith.dev/v1alpha1", "kind": "ModelDeployment"}
        return self.post(
            "modeldeployments", {**kind, "metadata": {"name": name}, "spec": {"model": MODEL, **spec}}
        )

    def change(self, name: str = "m", **spec: object) -> None:
        self.patch("modeldeployments", {"spec": spec}, name)

    def condition(self, kind: str, reason: str, name: str = "m") -> Json:
        """Waits until the condition has this reason, for the current generation."""

        def find() -> Json | None:
            resource = self.get("modeldeployments", name)
            status, generation = resource.get("status", {}), resource["metadata"]["generation"]
            for it in status.get("conditions", []):
                if (it["type"], it["reason"], it["observedGeneration"]) == (kind, reason, generation):
                    assert status["observedGeneration"] == generation
                    return dict(it)
            return None

        return wait_for(find)

    def applied(self, name: str = "m") -> dict[str, Json]:
        """Waits until the spec has been applied, and gives the children."""
        self.condition("Applied", "Applied", name)
        return self.children(name)

    def children(self, name: str = "m") -> dict[str, Json]:
        return {kind: child for kind in CHILDREN if (child := self.get(kind, name))}
