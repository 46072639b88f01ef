"""Writes what is fetched or unpacked: inside its folder, within its bounds, and only while it is wanted."""

import os
import threading
import time
from collections.abc import Callable

from yarn_common.base.units import format_memory
from yarn_common.errors import InvalidInput, TreadleError

MAX_ENTRIES = 1_000_000
CHUNK = 1 << 20
_PROGRAMS = (b"#!", b"\x7fELF")
_LATEST = 1 << 33  # Of the times that a file is given, in the year 2242.


class Abandoned(TreadleError):
    """No container wants the file any more."""


class BoundedWriter:
    """Writes one cache entry's files. They get `mode`, or with `keeps_modes` their source's where that is known."""

    def __init__(self, mode: int, abandoned: threading.Event, max_mib: int, *, keeps_modes: bool = False) -> None:
        self._mode = mode
        self._keeps_modes = keeps_modes
        self._abandoned = abandoned
        self._max_mib = max_mib
        self._bytes = self._entries = 0

    def restarted(self) -> "BoundedWriter":
        """Returns a writer with the same bounds that has counted nothing yet."""
        return BoundedWriter(self._mode, self._abandoned, self._max_mib, keeps_modes=self._keeps_modes)

    def count(self, size: int = 0, entries: int = 0) -> None:
        """Adds bytes and entries to what has been written, or raises as `expect` does."""
        self.expect(size, entries)
        self._bytes += size
        self._entries += entries

    def expect(self, size: int, entries: int = 0) -> None:
        """Raises if so many more bytes and entries would be past a bound, or if the file is no longer wanted."""
        if self._abandoned.is_set():
            raise Abandoned
        if self._bytes + size > self._max_mib << 20:
            limit = format_memory(self._max_mib)
            raise InvalidInput(f"It takes more than {limit}, which is this node's nodemanager.disks.largest-file.")
        if self._entries + entries > MAX_ENTRIES:
            raise InvalidInput(f"It has more than {MAX_ENTRIES:,} files and folders. Split it.")

    def write(
        self, path: str, read: Callable[[int], bytes], mode: int | None = None, mtime: float | None = None
    ) -> int:
        """Writes a file from what `read` returns until that is empty, and returns its size.

        A script or a binary is executable whatever its source's mode, since jobs written for Hadoop count on that.
        """
        self.count(entries=1)
        self.make_room(path)
        head = b""
        with open(path, "xb") as file:
            while chunk := read(CHUNK):
                self.count(len(chunk))
                head += chunk[: 4 - len(head)]
                file.write(chunk)
            file.flush()
            if mode is None or not self._keeps_modes:
                mode = self._mode
            elif head.startswith(_PROGRAMS) and not mode & 0o100:
                mode |= (mode & 0o444) >> 2
            os.fchmod(file.fileno(), mode & 0o777 | 0o400)
            # With no time of its own it is dated back, so that even a write in this tick of the clock shows.
            mtime = time.time() - 2 if mtime is None else min(max(0, mtime), _LATEST)
            os.utime(file.fileno(), (mtime, mtime))
            return file.tell()

    def make_folder(self, path: str, mode: int | None = None) -> None:
        """Makes a folder and those above it, and counts each one that is new."""
        missing, above = [], path
        while not os.path.isdir(above):
            missing.append(above)
            above = os.path.dirname(above)
        self.count(entries=len(missing))
        for folder in reversed(missing):
            os.mkdir(folder)
        if self._keeps_modes and mode is not None:
            os.chmod(path, mode & 0o777 | 0o700)

    def make_room(self, path: str) -> None:
        """Makes the folder that a path lies in, and removes any file at the path."""
        self.make_folder(os.path.dirname(path))
        if os.path.lexists(path):  # An archive may hold a name twice, and the later one counts.
            os.unlink(path)


def inside(folder: str, name: str) -> str:
    """Returns the path of a relative name in a folder, and refuses a name that leads out of it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise InvalidInput(f"The name {name!r} leads outside its folder. Use a relative path without '..'.")
    return "/".join([folder, *parts])
