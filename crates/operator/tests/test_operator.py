"""Reconciling, against a real API server."""

from cluster import (
    CHILDREN,
    DENIED,
    FAILOVER,
    MODEL,
    WEIGHTS,
    Json,
    Namespace,
    Operator,
)
from processes import fetch, wait_for

FINALIZER = "serving.tensmith.dev/children"


def specs(children: dict[str, Json]) -> dict[str, Json]:
    """Without what the API server allocates."""
    return {
        kind: {**child["spec"], "clusterIP": None, "clusterIPs": None} for kind, child in children.items()
    }


def setting(children: dict[str, Json]) -> Json:
    return dict(children["destinationrules"]["spec"]["trafficPolicy"]["loadBalancer"]["localityLbSetting"])


def test_create_update_and_delete_in_any_namespace(space: Namespace) -> None:
    with Operator(space.cluster) as operator:
        resource = space.create(
            replicas=3, locality=FAILOVER, resources={"limits": {"cpu": 2, "memory": "1Gi"}}
        )
        children = space.applied()
        assert list(children) == CHILDREN and fetch(operator.http, "/readyz")[0] == 200
        for child in children.values():
            [owner], [manager] = child["metadata"]["ownerReferences"], child["metadata"]["managedFields"]
            assert (owner["uid"], owner["controller"]) == (resource["metadata"]["uid"], True)
            assert (manager["manager"], manager["operation"]) == ("tensmith-operator", "Apply")
        deployment = children["deployments"]["spec"]
        assert deployment["replicas"] == 3
        assert deployment["template"]["spec"]["containers"][0]["resources"] == {
            "limits": {"cpu": "2", "memory": "1Gi"}
        }
        assert setting(children) == {"enabled": True, **FAILOVER}
        ejection = children["destinationrules"]["spec"]["trafficPolicy"]["outlierDetection"]
        assert (ejection["consecutiveLocalOriginFailures"], ejection["consecutive5xxErrors"]) == (5, 0)
        assert "trafficDistribution" not in children["services"]["spec"]
        assert space.condition("Routed", "Istio")["status"] == "True"

        space.change(locality={"failover": None, **WEIGHTS})
        normal = [{"from": "us-east/*", "to": {"us-east/a/*": 80, "us-west/*": 20}}]
        assert setting(space.applied()) == {"enabled": True, "distribute": normal}
        space.patch("modeldeployments", {"spec": {"replicas": 5}}, "m/scale")
        assert space.applied()["deployments"]["spec"] == {**deployment, "replicas": 5}

        assert space.get("modeldeployments")["metadata"]["finalizers"] == [FINALIZER]
        space.delete("modeldeployments")
        wait_for(lambda: not space.get("modeldeployments"))
        assert not space.children() and DENIED not in operator.log()
        counts = [operator.reconciles(reason=reason) for reason in ["created", "spec_changed", "deleted"]]
        assert counts == [1, 2, 1] and operator.log().count(f"{space.name}/m: reconciling") == 4


POD = "/spec/template/spec"
EDITS: list[tuple[str, str, str, object]] = [
    ("deployments", "replace", "/spec/replicas", 9),
    ("deployments", "add", "/spec/paused", True),
    ("deployments", "replace", "/spec/strategy", {"type": "Recreate"}),
    ("deployments", "replace", f"{POD}/containers/0/image", "other"),
    ("deployments", "add", f"{POD}/containers/0/env", [{"name": "A", "value": "b"}]),
    ("deployments", "add", f"{POD}/containers/-", {"name": "extra", "image": "other"}),
    ("deployments", "remove", f"{POD}/containers/0/readinessProbe", None),
    ("deployments", "remove", "/metadata/ownerReferences", None),
    ("services", "replace", "/spec/ports/0/port", 9000),
    ("services", "replace", "/spec/type", "NodePort"),
    ("services", "add", "/spec/selector/more", "x"),
    ("services", "remove", "/metadata/labels", None),
    ("destinationrules", "remove", "/spec/trafficPolicy/outlierDetection", None),
    ("destinationrules", "add", "/spec/trafficPolicy/loadBalancer/localityLbSetting/failoverPriority", ["x"]),
]


def test_an_edited_or_deleted_child_is_repaired(space: Namespace, operator: Operator) -> None:
    def essence(kind: str) -> object:
        child = space.get(kind)
        return child and [
            specs({kind: child}),
            *(child["metadata"].get(it) for it in ["labels", "ownerReferences"]),
        ]

    space.create(locality=FAILOVER)
    space.applied()
    right = {kind: essence(kind) for kind in CHILDREN}
    for kind, operation, path, value in EDITS:
        space.patch(kind, [{"op": operation, "path": path, "value": value}])
        wait_for(lambda: essence(kind) == right[kind])  # noqa: B023
        space.applied()
    for kind in CHILDREN:
        space.delete(kind)
        wait_for(lambda: essence(kind) == right[kind])  # noqa: B023
    assert (
        operator.reconciles(reason="child_edited") >= 1 and operator.reconciles(reason="child_deleted") >= 1
    )

    space.patch("modeldeployments", {"metadata": {"finalizers": None}})
    wait_for(lambda: space.get("modeldeployments")["metadata"].get("finalizers") == [FINALIZER])
    space.patch("deployments", {"spec": {"template": {"metadata": {"annotations": {"restartedAt": "now"}}}}})
    space.change(replicas=2)
    assert "restartedAt" in space.applied()["deployments"]["spec"]["template"]["metadata"]["annotations"]


def test_a_status_write_causes_no_reconcile(space: Namespace, operator: Operator) -> None:
    def roll_out(**status: object) -> None:
        counts = {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, **status}
        space.patch("deployments", {"status": counts}, "m/status")

    space.create(replicas=2)
    since = space.condition("Applied", "Applied")["lastTransitionTime"]
    assert space.condition("Ready", "RollingOut")["status"] == "False"
    space.patch("modeldeployments", {"status": {"readyReplicas": 7}}, "m/status")
    space.patch("modeldeployments", {"metadata": {"labels": {"team": "a"}}})
    space.patch("services", {"status": {"loadBalancer": {}}}, "m/status")
    roll_out(conditions=[{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}])
    space.condition("Ready", "Stalled")
    roll_out(conditions=[{"type": "ReplicaFailure", "status": "True", "message": "over the quota"}])
    wait_for(lambda: "over the quota" in space.condition("Ready", "Stalled")["message"])
    roll_out(readyReplicas=2, availableReplicas=2, conditions=None)
    assert space.condition("Ready", "Serving")["status"] == "True"
    assert space.get("modeldeployments")["status"]["readyReplicas"] == 2
    assert space.condition("Applied", "Applied")["lastTransitionTime"] == since

    # Events come in order, so those have all been seen by the time that this one has.
    space.change(replicas=0)
    space.applied()
    assert operator.reconciles() == 2


PLACEMENT = {
    "tolerations": [{"key": "pool", "operator": "Exists"}],
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccountName": "models",
}


def test_pods_take_the_users_settings_but_keep_their_own_labels(space: Namespace, operator: Operator) -> None:
    labels = {"team": "a", "app.kubernetes.io/instance": "other"}
    space.create(
        podLabels=labels, podAnnotations={"note": "b"}, server={"issueSequenceIds": False}, **PLACEMENT
    )
    template = space.applied()["deployments"]["spec"]["template"]
    assert template["spec"] | PLACEMENT == template["spec"]
    assert [template["metadata"]["labels"][key] for key in labels] == ["a", "m"]
    assert template["metadata"]["annotations"]["note"] == "b"
    assert "--issue-sequence-ids" not in template["spec"]["containers"][0]["args"]


def test_there_and_back_ends_where_it_began(space: Namespace, operator: Operator) -> None:
    b = {
        "model": {**MODEL, "sha256": "b" * 64},
        "replicas": 4,
        "locality": WEIGHTS,
        "quantization": {"mode": "int8"},
        "nodeSelector": {"kubernetes.io/arch": "amd64"},
        **PLACEMENT,
        "podLabels": {"team": "a"},
        "podAnnotations": {"note": "b"},
    }
    a = {**dict.fromkeys(b), "model": MODEL, "replicas": 1}
    space.create()
    first = specs(space.applied())
    for waits in [True, False, False, False]:
        space.change("m", **b)
        assert not waits or specs(space.applied()) != first
        space.change("m", **a)
        assert specs(space.applied()) == first


def test_an_invalid_resource_leaves_its_objects_alone(space: Namespace, operator: Operator) -> None:
    space.create()
    before = space.applied()
    faults: list[tuple[Json, str, str]] = [
        ({"locality": {"distribute": [{"from": "*/a", "to": {"*": 100}}]}}, "InvalidSpec", "distribute[0]"),
        (
            {"locality": {"distribute": [{"from": "*", "to": {"a": 1 << 30, "b": 1 << 30}}]}},
            "InvalidSpec",
            "weight",
        ),
        ({"locality": {**FAILOVER, **WEIGHTS}}, "InvalidSpec", "exclude each other"),
        ({"quantization": {"mode": "int3"}}, "InvalidSpec", "spec.quantization"),
        (
            {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}, "locality": FAILOVER},
            "Rejected",
            "cpu limit",
        ),
        ({"resources": {"limits": {"cpu": "lots"}}}, "InvalidSpec", 'spec.resources: "lots"'),
    ]
    for fields, reason, cause in faults:
        space.patch(
            "modeldeployments",
            [{"op": "replace", "path": "/spec", "value": {"model": MODEL, "replicas": 7, **fields}}],
        )
        condition = space.condition("Applied", reason)
        assert condition["status"] == "False" and cause in condition["message"]
        assert space.children() == before
    space.change(resources=None)
    assert space.applied()["deployments"]["spec"]["replicas"] == 7

    space.create("not.a-service")
    assert "metadata.name" in space.condition("Applied", "InvalidSpec", "not.a-service")["message"]
    assert not space.children("not.a-service")
    space.delete("modeldeployments", "not.a-service")
    assert not space.get("modeldeployments", "not.a-service")


def test_what_is_not_its_own_is_never_touched(space: Namespace, operator: Operator) -> None:
    space.create("kept")
    kept = space.applied("kept")
    space.delete("modeldeployments", "kept", propagationPolicy="Orphan")
    wait_for(lambda: space.get("modeldeployments", "kept")["metadata"]["finalizers"] == ["orphan"])
    assert space.children("kept") == kept

    service = space.post("services", {"metadata": {"name": "m"}, "spec": {"ports": [{"port": 1}]}})
    space.create()
    space.condition("Applied", "NameTaken")
    assert space.children() == {"services": service}
    space.delete("services")
    assert list(space.applied()) == CHILDREN and operator.reconciles(reason="retry") >= 1


def test_an_operator_that_is_killed_midway_converges(space: Namespace) -> None:
    names: list[str] = []

    def is_killed_midway() -> bool:
        for _ in range(12):
            names.append(space.create(f"m{len(names)}", replicas=2)["metadata"]["name"])
        version = space.get("deployments", "")["metadata"]["resourceVersion"]
        events = space.cluster.send("GET", f"{space.path('deployments')}?watch=1&resourceVersion={version}")
        with events, Operator(space.cluster, "--namespace", space.name):
            assert events.readline()
        return len(space.get("destinationrules", "")["items"]) < len(names)

    wait_for(is_killed_midway)
    begun = space.get("deployments", "")["items"][0]["metadata"]["name"]
    space.delete("modeldeployments", begun)
    assert space.get("modeldeployments", begun)["metadata"]["finalizers"] == [FINALIZER]
    names.remove(begun)
    space.change(names[0], replicas=3)
    with Operator(space.cluster, "--namespace", space.name):
        for name in names:
            children = space.applied(name)
            assert list(children) == CHILDREN and children["deployments"]["spec"]["replicas"] == 2 + (
                name == names[0]
            )
        wait_for(lambda: not space.get("modeldeployments", begun))
        assert not space.children(begun)
