"""Keeps the garbage collector's pauses short in a process that has millions of objects.

Python scans all of them whenever a quarter as many have grown old. Containers come and go and leave no cycles
behind, so a busy RM would stop for a second every minute and find nothing. Here the young are collected often,
while they are few, and everything only when the heap has really grown.
"""

import gc
import sys
import time

from twisted.internet.interfaces import IReactorTime

# The young are collected so often that it takes about PAUSE, within these bounds. All are in seconds.
MIN_INTERVAL, MAX_INTERVAL, PAUSE = 0.02, 0.5, 0.001
COUNT_INTERVAL = 5.0  # Counting the heap's blocks is slow too.
GROWTH = 1.5
_NEVER = 2**31 - 1


class GcTuner:
    """Decides when the garbage collector runs, and on which generations."""

    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()  # After the last full collection, or the fewest since.
        self._interval = MAX_INTERVAL
        self._uncounted = 0.0

    def start(self, reactor: IReactorTime) -> None:
        """Turns off Python's own full collections, and collects on a timer for as long as the reactor runs."""

        def tick() -> None:
            self.collect(self._interval)
            reactor.callLater(self._interval, tick)

        gc.set_threshold(5000, 2, _NEVER)
        reactor.callLater(self._interval, tick)

    def collect(self, passed: float) -> None:
        """Collects the young objects, or now and then everything if the heap has grown. `passed` is in seconds."""
        self._uncounted += passed
        if self._uncounted < COUNT_INTERVAL:
            began = time.perf_counter()
            gc.collect(1)
            factor = min(2, PAUSE / (time.perf_counter() - began + 1e-6))
            self._interval = min(max(MIN_INTERVAL, self._interval * factor), MAX_INTERVAL)
            return
        self._uncounted = 0.0
        if (blocks := sys.getallocatedblocks()) > GROWTH * self._blocks:
            gc.collect()
            self._blocks = sys.getallocatedblocks()
        else:
            self._blocks = min(self._blocks, blocks)
