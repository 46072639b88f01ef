"""A container's logs as they are read: their pieces, how far they have come, and what could not be had."""

from collections import Counter

import attrs

from yarn_common.base.ids import ContainerId
from yarn_common.errors import TreadleError
from yarn_common.model.records import Manifest

STREAMS = ("stdout", "stderr")
MAX_NAMED = 1000  # Tries whose missing logs get a line each. The rest are counted by node.


@attrs.frozen
class LogChunk:
    """Bytes of one log, in order. They may end in the middle of a line or of a character.

    If a log stops in the middle of a line, its last chunk has `ends_mid_line`, and only that chunk may be empty.
    """

    container: ContainerId
    task: str
    node: str
    name: str  # "stdout", "stderr" or another file in the container's log folder
    data: bytes
    try_number: int = attrs.field(default=1, eq=False)
    ends_mid_line: bool = attrs.field(default=False, eq=False)


class LogsMissing(TreadleError):
    """Some logs could not be read, and the message names them. All the others have been."""


@attrs.define(eq=False)
class TryLogs:
    """The logs of one try of a task, and how far they have been read."""

    container: ContainerId
    task: str  # It may be empty.
    node: str
    number: int = 1
    manifest: Manifest | None = None  # Without one, the logs are whatever the node lists.
    has_run: bool = False  # Whether it is known to have been launched, so that its node must have logs of it.
    is_lost: bool = False  # It ended with no word from its node, which is not worth waiting for.
    is_only_copied: bool = False  # Its logs are at the shared URL, and no node has listed them.
    last_lines: int | None = None  # If set, reading begins this many lines before the end of each log.
    offsets: dict[str, int] = attrs.field(factory=dict)  # By the log's name.
    mid_line: tuple[str, ...] = ()  # The logs whose latest chunk did not end its line.

    def __str__(self) -> str:
        name = f"{self.task}, try {self.number}," if self.task else self.container
        return f"{name} on {self.node}"

    def chunk(self, name: str, data: bytes, is_last: bool) -> LogChunk:
        """Counts the next bytes of a log as read, and returns them as a chunk."""
        self.offsets[name] = self.offsets.get(name, 0) + len(data)
        is_mid_line = not data.endswith(b"\n")
        others = tuple(each for each in self.mid_line if each != name)
        self.mid_line = (*others, name) if is_mid_line and not is_last else others
        return LogChunk(self.container, self.task, self.node, name, data, self.number, is_mid_line and is_last)


class MissingLogs:
    """What a reader could not deliver, in bounded memory."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._more = Counter[str]()

    def add(self, sentence: str) -> None:
        """Notes a gap that is no single try's. One that is known already is not repeated."""
        self._lines[sentence] = None

    def add_try(self, logs: TryLogs, cause: str) -> None:
        self.add_of_node(logs.node, f"Output of {logs} is missing: {cause}")

    def add_of_node(self, node: str, sentence: str) -> None:
        if len(self._lines) < MAX_NAMED:
            self.add(sentence)
        else:
            self._more[node] += 1

    def lines(self) -> list[str]:
        more = (f"And {count} more are missing on {node}." for node, count in self._more.items())
        return [*self._lines, *more]
