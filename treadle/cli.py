"""The command line."""

import argparse
from pathlib import Path

from yarn_common import daemon
from yarn_common.config.load import configured_path, load


def main() -> None:
    parser = argparse.ArgumentParser(prog="treadle")
    parser.add_argument("command", choices=["rm", "nm"])
    parser.add_argument("--conf", type=Path, default=configured_path())
    args = parser.parse_args()
    config = load(args.conf)
    if args.command == "rm":
        from rm.daemon import ResourceManager

        daemon.run(lambda reactor: ResourceManager(reactor, config))
    else:
        from nm.daemon import NodeManager

        daemon.run(lambda reactor: NodeManager(reactor, config))
