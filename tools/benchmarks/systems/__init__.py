"""The systems under test. Each has the same two faces, as far as it can.

`cluster(profile, folder)` is its real daemons, with one node of `SLOTS` slots.
`manager(profile, folder, queues, heartbeat)` is its RM alone, on one core, for the load generator.
"""

import random
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from am_client import Ask, Client, Exited, Granted, Master
from tools.benchmarks.processes import Daemon, Failed, wait_until

SLOTS = 16


class Cluster(Protocol):
    folder: Path
    daemons: Mapping[str, Daemon]  # "rm" and "nm".

    def run_tasks(self, count: int) -> None:
        """Returns once `true` has run this many times."""

    def submit(self, script: str) -> None:
        """Hands the cluster a job of one task, with a new client process. Returns once the job is over."""

    def fill(self) -> None:
        """Returns once low-priority work is running in every slot."""

    def run_urgent(self, script: str) -> None:
        """Returns once a high-priority job of one task is over."""


def pause(longest: float) -> None:
    """So that samples fall at every point of a system's timers."""
    time.sleep(random.uniform(0.1 * longest, longest))


def leaves(count: int) -> dict[str, list[str]]:
    """By parent, with up to ten under each."""
    return {f"p{first // 10}": [f"q{n}" for n in range(first, min(count, first + 10))] for first in range(0, count, 10)}


class LibraryCluster:
    """The work that `am_client` gives to Treadle and to YARN alike, as an unmanaged AM in this process."""

    def __init__(self, client: Client, folder: Path, low: dict[str, str], high: dict[str, str]) -> None:
        self.client, self.folder = client, folder
        self._low_options, self._high_options = low, high
        self._low: Master | None = None

    def run_tasks(self, count: int) -> None:
        with self.client.master("tasks", **self._low_options) as master:
            master.request(Ask(count=count))
            for event in master:
                if isinstance(event, Granted):
                    master.launch(event.container, ["true"])
                elif isinstance(event, Exited) and event.exit_status:
                    raise Failed(f"A task failed: {event}")

    def fill(self) -> None:
        if self._low:
            missing = 0
            while event := self._low.next_event(timeout=0.2 if missing else 60):
                missing += isinstance(event, Exited)
        else:
            self._low, missing = self.client.master("low", **self._low_options), SLOTS
        self._low.request(Ask(count=missing))
        started = [_next(self._low, Granted).container for _ in range(missing)]
        for container in started:
            self._low.launch(container, 'touch "$CONTAINER_ID"; exec sleep 600', chdir=str(self.folder))
        wait_until(lambda: all((self.folder / str(each.id)).exists() for each in started), "the low tasks")

    def run_urgent(self, script: str) -> None:
        with self.client.master("high", **self._high_options) as master:
            master.request(Ask())
            master.launch(_next(master, Granted).container, script)
            _next(master, Exited)

    def close(self) -> None:
        if self._low:
            self._low.finish()
            self._low.close()
        self.client.close()


def _next(master: Master, kind: type[Granted | Exited]) -> Granted | Exited:
    while not isinstance(event := master.next_event(timeout=120), kind):
        if event is None:
            raise Failed(f"Waited 120 s for a container to be {kind.__name__.lower()}.")
    return event
