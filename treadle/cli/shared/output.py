"""Passes containers' logs on to standard output and standard error."""

import sys
from typing import IO, TYPE_CHECKING, Self

from treadle.cli.shared.terminal import note, safe
from yarn_common.base.ids import ContainerId

if TYPE_CHECKING:
    from am_client import LogChunk

_MAX_IN_MEMORY = 1024**2


def _destination(log: str) -> IO[bytes]:
    return (sys.stdout if log == "stdout" else sys.stderr).buffer


class RawOutput:
    """Passes on the bytes of a single task's logs as they come."""

    def __init__(self) -> None:
        self._is_mid_line = False

    def write(self, chunk: "LogChunk") -> None:
        out = _destination(chunk.name)
        out.write(chunk.data)
        out.flush()
        if chunk.name != "stdout" or out.isatty():
            self._is_mid_line = not chunk.data.endswith(b"\n")

    def note(self, text: str) -> None:
        """Prints a message on a line of its own, even if the task is in the middle of one."""
        if self._is_mid_line:
            self._is_mid_line = False
            print(file=sys.stderr)
        note(text)


class _PartialLine:
    """The start of a line whose end has not come. A very long one spills to a temporary file."""

    def __init__(self, out: IO[bytes], prefix: bytes) -> None:
        import tempfile

        self.out, self.prefix = out, prefix
        self.text = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY)  # noqa: SIM115

    def write_out(self) -> None:
        with self.text:
            self.text.seek(0)
            self.out.write(self.prefix)
            while part := self.text.read(_MAX_IN_MEMORY):
                self.out.write(part)


class WholeLines:
    """Merges several logs a line at a time.

    Lines say whose they are, except on a standard output that is not a terminal.
    """

    def __init__(self) -> None:
        self._unfinished: dict[tuple[ContainerId, str], _PartialLine] = {}
        self._is_terminal = sys.stdout.isatty()
        self._stdout_writers: set[ContainerId] = set()

    def write(self, chunk: "LogChunk") -> None:
        key, out, prefix = (chunk.container, chunk.name), _destination(chunk.name), self._prefix(chunk)
        if chunk.name == "stdout" and len(self._stdout_writers) < 2:
            self._stdout_writers.add(chunk.container)
        lines, newline, rest = chunk.data.rpartition(b"\n")
        if newline:
            if begun := self._unfinished.pop(key, None):
                begun.write_out()
            else:
                out.write(prefix)
            out.write(lines.replace(b"\n", b"\n" + prefix) + b"\n")
            out.flush()
        if rest:
            if key not in self._unfinished:
                self._unfinished[key] = _PartialLine(out, prefix)
            self._unfinished[key].text.write(rest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for line in self._unfinished.values():
            line.write_out()
            if line.prefix or len(self._stdout_writers) > 1:  # One log alone in a pipe stays as it is.
                line.out.write(b"\n")
            line.out.flush()

    def _prefix(self, chunk: "LogChunk") -> bytes:
        if chunk.name == "stdout" and not self._is_terminal:
            return b""
        log = "" if chunk.name in ("stdout", "stderr") else f" {chunk.name}"
        return safe(f"[{chunk.task or chunk.container} {chunk.node}{log}] ").encode()
