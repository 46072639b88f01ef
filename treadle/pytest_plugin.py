"""Fixtures that give a test a real cluster. Pytest loads this in every run, so it imports Treadle late."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from treadle.local import LocalCluster


@pytest.fixture
def treadle_cluster_factory(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Callable[..., "LocalCluster"]]:
    """Starts a cluster that lasts until the test ends, and points TREADLE_CONF at it.

    Takes the arguments of LocalCluster. By default there are three nodes of 16 GiB and 16 vcores, whatever
    the machine has.
    """
    from treadle.local import LocalCluster

    with contextlib.ExitStack() as clusters:

        def start(nodes: Any = 3, **options: Any) -> LocalCluster:
            options = {"node_memory": "16GiB", "node_vcores": 16, **options}
            cluster = clusters.enter_context(LocalCluster(tmp_path_factory.mktemp("treadle"), nodes, **options))
            for name, value in cluster.env.items():
                monkeypatch.setenv(name, value)
            return cluster

        yield start


@pytest.fixture
def treadle_cluster(treadle_cluster_factory: Callable[..., "LocalCluster"]) -> "LocalCluster":
    """A running cluster with the nodes n1, n2 and n3, each of 16 GiB and 16 vcores. Sets TREADLE_CONF."""
    return treadle_cluster_factory()
