"""Runs Treadle's RM on the configuration that is named, and prints the address that it was given."""

import sys
from pathlib import Path

from rm.daemon import ResourceManager
from yarn_common import daemon
from yarn_common.config.load import load


class Announcing(ResourceManager):
    async def start(self):
        await super().start()
        print(self.address, flush=True)


if __name__ == "__main__":
    daemon.run(lambda reactor: Announcing(reactor, load(Path(sys.argv[1]))))
