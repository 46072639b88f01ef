"""A cluster on this machine: for `treadle run`, `treadle up` and tests."""

from treadle.local.cluster import LocalCluster
from treadle.local.settings import LocalNode

__all__ = ["LocalCluster", "LocalNode"]
