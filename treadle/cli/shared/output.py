"""Passes containers' logs on to standard output and standard error."""

import contextlib
import itertools
import os
import re
import sys
import threading
import time
from typing import IO, TYPE_CHECKING, Self

import attrs

from treadle.cli.shared.held_lines import HeldLines
from treadle.cli.shared.terminal import note, safe
from yarn_common.base.ids import ContainerId

if TYPE_CHECKING:
    from am_client import LogChunk

PROGRESS_DELAY = 0.5  # How long a line may wait for its end before it is shown as progress.
_BULK = 2**16  # A chunk of this size is not the last for long, so the line that it cuts has not stalled.
_REDRAW = re.compile(rb"\r(?=[^\r\n])")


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
        if chunk.data and (chunk.name != "stdout" or out.isatty()):
            self._is_mid_line = not chunk.data.endswith(b"\n")

    def note(self, text: str) -> None:
        """Prints a message on a line of its own, even if the task is in the middle of one."""
        if self._is_mid_line:
            self._is_mid_line = False
            print(file=sys.stderr)
        note(text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass  # Nothing is held back.


@attrs.define(eq=False)
class _Screen:
    """A place where output is read: a terminal, a pipe or a file. Both streams may lead to one."""

    is_terminal: bool
    open_line: "_Line | None" = None  # The line that it is in the middle of.


@attrs.define(eq=False)
class _Line:
    """A log's line whose end has not come."""

    number: int
    out: IO[bytes]
    screen: _Screen
    prefix: bytes
    is_redrawn: bool = False  # It has a carriage return.
    is_held: bool = False  # Some of it has not been written yet.
    is_split: bool = False  # Some was written, and then ended with a newline to make way for another's.
    is_at_margin: bool = False  # The last that was written of it is a carriage return.


class WholeLines:
    """Merges several logs, so that no line has the text of two. Use it in a `with` statement.

    Lines say whose they are, except on a standard output that is not a terminal. A line waits for its end. If that is
    slow to come, it is shown as it grows, and goes on below when another's comes between. In a pipe or a file a line
    may be data, so there it is split in that way only if it is being redrawn.
    """

    def __init__(self) -> None:
        self._stdout = _Screen(sys.stdout.isatty())
        self._stderr = self._stdout if _lead_to_one_place(sys.stdout, sys.stderr) else _Screen(sys.stderr.isatty())
        self._lines: dict[tuple[ContainerId, str], _Line] = {}
        self._numbers = itertools.count()
        self._held = HeldLines()
        self._due: dict[_Line, float] = {}  # When each held line is to be shown, soonest first.
        self._stdout_writers: set[ContainerId] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._timer: threading.Thread | None = None

    def write(self, chunk: "LogChunk") -> None:
        with self._lock:
            if chunk.name == "stdout" and len(self._stdout_writers) < 2:
                self._stdout_writers.add(chunk.container)
            key = chunk.container, chunk.name
            line, data = self._lines.pop(key, None) or self._new_line(chunk), chunk.data
            if line.is_split and not line.is_held and data.startswith(b"\n"):
                line, data = self._new_line(chunk), data[1:]  # That newline has been written.
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                self._show(line, whole + newline)
                line = self._new_line(chunk)
            if chunk.ends_mid_line or line.screen.open_line is line:
                self._show(line, rest)
            elif rest:
                self._hold(line, rest, has_stalled=len(data) < _BULK)
            if not chunk.ends_mid_line and (line.is_held or line.is_split or line.screen.open_line is line):
                self._lines[key] = line

    def note(self, text: str) -> None:
        """Prints a message on a line of its own."""
        with self._lock:
            self._end_open_line(self._stderr)
            note(text)

    def show_due(self, now: float) -> None:
        """Shows the lines that have waited long enough for their ends. A thread of its own calls this."""
        with self._lock:
            for line in list(itertools.takewhile(lambda line: self._due[line] <= now, self._due)):
                self._show(line, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with self._lock, contextlib.closing(self._held):
            for line in self._lines.values():
                self._show(line, b"")
            for screen in (self._stdout, self._stderr):
                # One log alone in a pipe stays as it is.
                if screen.open_line and (screen.open_line.prefix or len(self._stdout_writers) > 1):
                    self._end_open_line(screen)

    def _new_line(self, chunk: "LogChunk") -> _Line:
        screen, prefix = self._stdout if chunk.name == "stdout" else self._stderr, b""
        if chunk.name != "stdout" or screen.is_terminal:
            which = f" try {chunk.try_number}" if chunk.try_number > 1 else ""
            log = "" if chunk.name in ("stdout", "stderr") else f" {chunk.name}"
            prefix = safe(f"[{chunk.task or chunk.container}{which} {chunk.node}{log}] ").encode()
        return _Line(next(self._numbers), _destination(chunk.name), screen, prefix)

    def _hold(self, line: _Line, data: bytes, has_stalled: bool) -> None:
        self._held.add(line.number, data)
        line.is_held = True
        line.is_redrawn |= b"\r" in data
        if not has_stalled:
            self._due.pop(line, None)
        elif line.screen.is_terminal or line.is_redrawn:
            self._due.setdefault(line, time.monotonic() + PROGRESS_DELAY)
            if not self._timer:
                self._timer = threading.Thread(target=self._show_progress, name="progress", daemon=True)
                self._timer.start()

    def _show_progress(self) -> None:
        with contextlib.suppress(OSError):  # The next write of the caller's meets it too.
            while not self._closed.wait(PROGRESS_DELAY / 5):
                self.show_due(time.monotonic())

    def _show(self, line: _Line, data: bytes) -> None:
        """Writes what is held of a line, and then `data`, which may end it and have more lines."""
        self._due.pop(line, None)
        for part in filter(None, itertools.chain(self._held.take(line.number) if line.is_held else (), [data])):
            if line.screen.open_line is not line:
                self._end_open_line(line.screen)
                line.out.write(line.prefix)
                line.is_at_margin = False
            line.screen.open_line = None if part.endswith(b"\n") else line
            line.is_split = False
            line.out.write(_prefixed(line, part) if line.prefix else part)
        line.is_held = False
        line.out.flush()

    def _end_open_line(self, screen: _Screen) -> None:
        if line := screen.open_line:
            screen.open_line, line.is_split = None, True
            line.out.write(b"\n")
            line.out.flush()


def _prefixed(line: _Line, data: bytes) -> bytes:
    """Puts a line's prefix wherever text begins at the left margin: after a newline, or a carriage return."""
    lead = line.prefix if line.is_at_margin and data[:1] not in b"\r\n" else b""
    line.is_at_margin = data.endswith(b"\r")
    data = _REDRAW.sub(lambda _: b"\r" + line.prefix, data)
    return lead + data[:-1].replace(b"\n", b"\n" + line.prefix) + data[-1:]


def _lead_to_one_place(first: IO[str], second: IO[str]) -> bool:
    try:
        return os.path.sameopenfile(first.fileno(), second.fileno())
    except (OSError, ValueError):
        return False
