import pytest

from treadle.local import LocalCluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared by the tests that do it no harm."""
    with LocalCluster(tmp_path_factory.mktemp("cluster"), 3, node_memory="16GiB", node_vcores=16) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.client() as client:
        yield client
