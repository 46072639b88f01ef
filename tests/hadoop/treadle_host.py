"""Runs Treadle's RM on the configuration that is named, and prints the address that it was given.

With no argument it runs one RM after another, each in a fork, which saves a second of imports: a line of
standard input names a configuration, and the next line stops that RM.
"""

import os
import signal
import sys
from pathlib import Path

from rm.daemon import ResourceManager
from yarn_common.config.load import load
from yarn_common.process import run


class Announcing(ResourceManager):
    async def start(self):
        await super().start()
        print(self.address, flush=True)


def serve(path):
    run.run(lambda reactor: Announcing(reactor, load(Path(path))))


def serve_each():
    while path := sys.stdin.readline().rstrip("\n"):
        if not (child := os.fork()):
            try:
                return serve(path)
            except Exception as error:
                return print(repr(error), flush=True)  # Where the address is expected.
        sys.stdin.readline()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        print("stopped", flush=True)
    return None


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else serve_each()
