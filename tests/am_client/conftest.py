import pytest

from tests.am_client.support import clear
from treadle.local import LocalCluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("cluster"), 3, node_memory="16GiB", node_vcores=16) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """An idle cluster. It remembers other tests' applications, and its daemons and nodes must be left as they are."""
    yield shared_cluster
    clear(shared_cluster)


@pytest.fixture
def client(cluster):
    with cluster.client() as client:
        yield client
