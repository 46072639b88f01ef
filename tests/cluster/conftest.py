import pytest

from tests.cluster.support import Shell


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.fixture
def use_cluster(treadle_cluster_factory, shell):
    """Starts a cluster, and has the shell source its variables."""

    def start(*args, **options):
        cluster = treadle_cluster_factory(*args, **options)
        shell.env |= cluster.env
        return cluster

    return start
