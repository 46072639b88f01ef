"""What a managed job's next attempt must know, so that it runs no task twice.

The RM keeps it as the application's checkpoint. A launch is written down before it is made, and an exit before the
RM is told that it was heard. An array's tasks start in order, so those that have succeeded need no entry: they are
the ones that have started and have none.
"""

import json
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import attrs

from am_client.am.session import Session
from yarn_common.base.ids import Address, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.errors import InvalidInput, NoSuchMethod
from yarn_common.model.asks import AskKey
from yarn_common.model.records import Container, ContainerStatus, Token
from yarn_common.model.tasks import ExitReason
from yarn_common.wire.methods import MAX_CHECKPOINT

VERSION = 1
_MAX_DIAGNOSTICS = 300


@attrs.frozen(kw_only=True)
class TaskLaunch:
    """The latest launch of one task."""

    name: str
    index: int
    count: int
    gang: str | None = None
    start: int = 0  # Which of its gang's.
    failures: int = 0
    disruptions: int = 0
    container: Container
    end: tuple[ExitReason, int, str] | None = None  # With the exit status and the diagnostics.

    def line(self) -> str:
        """Returns the launch as one line of the stored checkpoint."""
        where = [str(self.container.id), self.container.node_name, *self.container.node_address]
        what = [self.name, self.index, self.count, self.gang, self.start, self.failures, self.disruptions]
        return json.dumps([*what, *where, self.end], separators=(",", ":"))

    @classmethod
    def parse(cls, line: str) -> Self:
        name, index, count, gang, start, failures, disruptions, container, node, host, port, end = json.loads(line)
        no_token = Token(b"", b"", "")
        return cls(
            name=name,
            index=index,
            count=count,
            gang=gang,
            start=start,
            failures=failures,
            disruptions=disruptions,
            container=Container(
                ContainerId.parse(container), node, Address(host, port), Resources(), AskKey(0, 0), no_token
            ),
            end=end and (ExitReason(end[0]), end[1], end[2]),
        )


@attrs.frozen
class SavedProgress:
    """Where the last attempt left off."""

    started: dict[str, int] = attrs.field(factory=dict)  # How many of each array's tasks.
    entries: Sequence[TaskLaunch] = ()


class JobCheckpoint:
    """A job's checkpoint, which is saved on the RM at each change. Until `restore` is called, it saves nothing."""

    def __init__(self, on_note: Callable[[str], None] = lambda note: None) -> None:
        self.past = SavedProgress()
        self._on_note = on_note
        self._session: Session | None = None
        self._lock = threading.Lock()
        self._started: dict[str, int] = {}
        self._entries: dict[ContainerId, TaskLaunch] = {}
        self._lines: dict[ContainerId, str] = {}
        self._latest: dict[tuple[str, int], ContainerId] = {}
        self._was_too_large = False

    @property
    def is_kept(self) -> bool:
        """Whether changes are being saved."""
        return self._session is not None

    def restore(self, session: Session, is_first_attempt: bool) -> list[Container]:
        """Loads what the last attempt saved into `past`, and returns the containers that may still be running."""
        self._session = session
        if not is_first_attempt and (saved := session.load_checkpoint()):
            head, *lines = zlib.decompress(saved).decode().split("\n")
            if (header := json.loads(head))["version"] != VERSION:
                raise InvalidInput(
                    f"The last attempt's checkpoint has version {header['version']}, and this node's Treadle reads "
                    f"version {VERSION}. Run one release on all nodes."
                )
            self.past = SavedProgress(header["started"], [TaskLaunch.parse(line) for line in lines])
            self._started = dict(self.past.started)
            for entry in self.past.entries:
                self._put(entry)
        return [entry.container for entry in self.past.entries if not entry.end]

    def record_launches(self, entries: Sequence[TaskLaunch]) -> None:
        """Saves launches that are about to be made. All the members of a gang must come in one call."""
        with self._lock:
            if gangs := {entry.gang for entry in entries if entry.gang is not None}:
                for old in [old for old in self._entries.values() if old.gang in gangs]:
                    self._remove(old.container.id)
            for entry in entries:
                if entry.gang is None:
                    self._started[entry.name] = max(self._started.get(entry.name, 0), entry.index + 1)
                self._put(entry)
            self._save()

    def record_exits(self, exits: Iterable[ContainerStatus]) -> None:
        """Saves exits. An array's task that has succeeded just loses its entry."""
        with self._lock:
            ends = [(entry, status) for status in exits if (entry := self._entries.get(status.id)) and not entry.end]
            for entry, status in ends:
                reason = ExitReason.of(status.exit_status, status.cause)
                if reason is ExitReason.SUCCEEDED and entry.gang is None:
                    self._remove(status.id)
                else:
                    end = reason, int(status.exit_status), status.diagnostics[:_MAX_DIAGNOSTICS]
                    self._put(attrs.evolve(entry, end=end))
            if ends:
                self._save()

    def _put(self, entry: TaskLaunch) -> None:
        if earlier := self._latest.get((entry.name, entry.index)):
            self._remove(earlier)
        container = self._latest[entry.name, entry.index] = entry.container.id
        self._entries[container], self._lines[container] = entry, entry.line()

    def _remove(self, container: ContainerId) -> None:
        if entry := self._entries.pop(container, None):
            del self._lines[container], self._latest[entry.name, entry.index]

    def _save(self) -> None:
        if not self._session:
            return
        head = json.dumps({"version": VERSION, "started": self._started})
        data = zlib.compress("\n".join([head, *self._lines.values()]).encode(), 1)
        if is_too_large := len(data) > MAX_CHECKPOINT:
            data = b""
            if not self._was_too_large:
                self._on_note(
                    f"{len(self._entries)} tasks at once are too many to keep a record of. "
                    "If this AM is lost before there are fewer, the whole job runs again."
                )
        self._was_too_large = is_too_large
        try:
            self._session.save_checkpoint(data)
        except NoSuchMethod:
            self._session = None
            self._on_note("This RM keeps no checkpoints. If this AM is lost, the whole job runs again.")
