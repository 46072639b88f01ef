"""The flags that shape a local cluster, for `run` and `up`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.cli.parsing import Args, checked, whole
from yarn_common.units import parse_memory

if TYPE_CHECKING:
    from treadle.local import LocalCluster


def add_shape_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--nodes", type=whole(), metavar="N", help="how many nodes, named n1, n2... (default: 1)")
    group.add_argument(
        "--node-memory", type=checked(parse_memory), metavar="SIZE", help="of each (default: the machine's)"
    )
    group.add_argument("--node-vcores", type=whole(1), metavar="N", help="of each (default: the machine's)")


def local_cluster(args: Args, folder: Path | None) -> "LocalCluster":
    """One with a folder is there to stay, so its daemons are restarted."""
    from treadle.local import LocalCluster

    nodes, stays = 1 if args.nodes is None else args.nodes, folder is not None
    return LocalCluster(folder, nodes, args.conf, args.node_memory, args.node_vcores, restart=stays, verbose=stays)
