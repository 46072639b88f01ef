"""A cluster on this machine: for `treadle run`, `treadle up` and tests."""

from treadle.local.cluster import LocalCluster
from treadle.node_shape import LocalNode

__all__ = ["LocalCluster", "LocalNode"]
