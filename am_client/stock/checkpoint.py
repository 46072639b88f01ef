"""The checkpoint in which release 0.1.0's stock AM kept its tasks, which is read only to take over such a job.

It is lines of JSON, compressed. The first says how many tasks of each array have started, which they did in order. Each
other line is the latest try of a task that has not succeeded, or of a gang's member.

Version 2 has the same lines, and says that the record has all that came after them. An AM of 0.1.0 refuses it, where it
would otherwise run again what it cannot know to be done.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import attrs

from am_client.stock.core.past import Past, PastTry
from am_client.stock.core.tries import Setbacks, task_name
from yarn_common.base.ids import ContainerId
from yarn_common.errors import InvalidInput
from yarn_common.model.tasks import ExitReason, TaskLaunch, TaskState, TaskVerdict

SUPERSEDED = 2


class _Entry(NamedTuple):
    name: str
    place: int  # The task's index.
    latest: PastTry


@attrs.frozen
class Checkpoint:
    """Where an AM of release 0.1.0 left off. The default is that there was none."""

    version: int = 1
    started: Mapping[str, int] = attrs.field(factory=dict)
    lines: tuple[str, ...] = ()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        if not data:
            return cls()
        head, *lines = zlib.decompress(data).decode().split("\n")
        if (header := json.loads(head))["version"] > SUPERSEDED:
            raise InvalidInput(
                f"The last attempt's checkpoint has version {header['version']}, and this node's Treadle reads up to "
                f"version {SUPERSEDED}. Run one release on all nodes."
            )
        return cls(header["version"], header["started"], tuple(lines))

    @property
    def is_empty(self) -> bool:
        return not (self.started or self.lines)

    def as_superseded(self) -> bytes:
        """Returns the checkpoint to save once the record has taken its place."""
        head = json.dumps({"version": SUPERSEDED, "started": self.started})
        return zlib.compress("\n".join([head, *self.lines]).encode())

    def add_to(self, past: Past) -> None:
        for name, index in self._succeeded():
            past.add_success(name, index, 1)
        for entry in self._entries():
            past.add(*entry)

    def record_entries(self) -> Iterator[TaskLaunch | TaskVerdict]:
        """Yields what the record lacks: which task each container runs, and which tasks have succeeded."""
        for name, index, latest in self._entries():
            yield TaskLaunch(container=latest.container_id, task=task_name(name, index), number=latest.number)
            if latest.reason is ExitReason.SUCCEEDED:  # A gang's member.
                yield TaskVerdict(task=task_name(name, index), after_try=latest.number, state=TaskState.SUCCEEDED)
        for task in self._succeeded():
            yield TaskVerdict(task=task_name(*task), after_try=0, state=TaskState.SUCCEEDED)

    def _succeeded(self) -> Iterator[tuple[str, int]]:
        unfinished = {(entry.name, entry.place) for entry in self._entries()}
        for name, count in self.started.items():
            yield from ((name, index) for index in range(count) if (name, index) not in unfinished)

    def _entries(self) -> Iterator[_Entry]:
        for line in self.lines:
            name, index, _, _, start, failures, disruptions, container, node, _, _, end = json.loads(line)
            number = start or failures + disruptions + 1  # Only a gang has starts.
            latest = PastTry(number, ContainerId.parse(container), node, before=Setbacks(failures, disruptions))
            if end:
                latest = latest._replace(reason=ExitReason(end[0]), exit_status=end[1], diagnostics=end[2])
            yield _Entry(name, index, latest)
