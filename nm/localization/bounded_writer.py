"""Writes what is fetched or unpacked: inside its folder, within its bounds, and only while it is wanted."""

import os
import threading
from collections.abc import Callable

from yarn_common.base.units import format_memory
from yarn_common.errors import InvalidInput, TreadleError

MAX_ENTRIES = 1_000_000
CHUNK = 1 << 20


class Abandoned(TreadleError):
    """No container wants the file any more."""


class BoundedWriter:
    """Writes one cache entry's files, read-only and executable as Hadoop has them."""

    def __init__(self, mode: int, abandoned: threading.Event, most_mib: int) -> None:
        self._mode = mode
        self._abandoned = abandoned
        self._most_mib = most_mib
        self._bytes = self._entries = 0

    def afresh(self) -> "BoundedWriter":
        return BoundedWriter(self._mode, self._abandoned, self._most_mib)

    def count(self, size: int = 0, entries: int = 0) -> None:
        self.expect(size, entries)
        self._bytes += size
        self._entries += entries

    def expect(self, size: int, entries: int = 0) -> None:
        """Raises if that much more would be too much, or is no longer wanted."""
        if self._abandoned.is_set():
            raise Abandoned
        if self._bytes + size > self._most_mib << 20:
            limit = format_memory(self._most_mib)
            raise InvalidInput(f"It takes more than {limit}, which is this node's nodemanager.disks.largest-file.")
        if self._entries + entries > MAX_ENTRIES:
            raise InvalidInput(f"It has more than {MAX_ENTRIES:,} files and folders. Split it.")

    def write(self, path: str, read: Callable[[int], bytes]) -> int:
        self.count(entries=1)
        self.make_room(path)
        with open(path, "xb") as file:
            while chunk := read(CHUNK):
                self.count(len(chunk))
                file.write(chunk)
            os.fchmod(file.fileno(), self._mode)
            return file.tell()

    def make_folder(self, path: str) -> None:
        missing = []
        while not os.path.isdir(path):
            missing.append(path)
            path = os.path.dirname(path)
        self.count(entries=len(missing))
        for folder in reversed(missing):
            os.mkdir(folder)

    def make_room(self, path: str) -> None:
        self.make_folder(os.path.dirname(path))
        if os.path.lexists(path):  # An archive may hold a name twice, and the later one counts.
            os.unlink(path)


def inside(folder: str, name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise InvalidInput(f"The name {name!r} leads outside its folder. Use a relative path without '..'.")
    return "/".join([folder, *parts])
