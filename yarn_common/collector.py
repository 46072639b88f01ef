"""Keeps the garbage collector's pauses short in a process that has millions of objects.

Python walks all of them whenever a quarter as many have grown old. Containers come and go and leave no cycles
behind, so a busy RM would stop for a second every minute and find nothing. Here the young are collected often,
while they are few, and everything only when the heap has really grown.
"""

import gc
import sys
from typing import Any

INTERVAL = 0.5
GROWTH = 1.5
_NEVER = 2**31 - 1


class Collector:
    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()  # After the last full collection, or the fewest since.
        self._ticks = 0

    def start(self, reactor: Any) -> None:
        def tick() -> None:
            reactor.callLater(INTERVAL, tick)
            self.collect()

        gc.set_threshold(5000, 2, _NEVER)
        reactor.callLater(INTERVAL, tick)

    def collect(self) -> None:
        self._ticks += 1
        if self._ticks % 10:  # Counting the blocks takes a walk of its own.
            gc.collect(1)
        elif (blocks := sys.getallocatedblocks()) > GROWTH * self._blocks:
            gc.collect()
            self._blocks = sys.getallocatedblocks()
        else:
            self._blocks = min(self._blocks, blocks)
