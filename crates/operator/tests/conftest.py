from collections.abc import Iterator

import pytest
from cluster import DENIED, Cluster, Namespace, Operator, start_cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with start_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def space(cluster: Cluster) -> Namespace:
    cluster.install_istio()
    return Namespace(cluster)


@pytest.fixture
def operator(space: Namespace) -> Iterator[Operator]:
    with Operator(space.cluster, "--namespace", space.name) as running:
        yield running
        assert DENIED not in running.log()
