"""Deletes the logs of applications that have ended: for their age, past their bound, or to relieve a disk."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from nm.host.disk_space import size_of
from nm.host.folders import applications_in, remove_tree
from nm.logs.local import METADATA_FILE
from yarn_common.base.ids import ApplicationId
from yarn_common.model.outputs import ARCHIVE_NAME

log = logging.getLogger(__name__)

_BLOCK = 4096  # What a container's folder costs.


class _Finished(NamedTuple):
    """An application's logs under one log folder."""

    ended: float
    root: str
    application: ApplicationId

    @property
    def folder(self) -> str:
        return f"{self.root}/{self.application}"


class FinishedLogs:
    """The logs under some folders, except those of live applications. All but `size_in` blocks.

    Outputs that a launch has packed among its logs, as in release 0.1.0, take no part in the bound and go only for age.
    """

    def __init__(self, roots: list[str], is_live: Callable[[ApplicationId], bool]) -> None:
        self._roots = roots
        self._is_live = is_live
        self._lock = threading.Lock()
        self._sizes: dict[_Finished, int] = {}

    def size_in(self, roots: Collection[str]) -> int:
        """Returns the bytes that were last found under some of the log folders."""
        return sum(size for each, size in self._sizes.copy().items() if each.root in roots)

    def expire(self, retention: float, max_bytes: int) -> None:
        """Deletes the logs that are too old, and those past a bound. The newest are the first to be kept."""
        with self._lock:
            found, total = self._oldest_first(self._roots), 0
            self._sizes = {each: self._sizes[each] for each in found if each in self._sizes}
            for each in reversed(found):
                if each.ended < time.time() - retention:
                    self._delete(each, keeps_outputs=False)
                elif total + (size := self._size(each)) <= max_bytes:
                    total += size
                else:
                    self._delete(each, keeps_outputs=True)

    def make_room(self, roots: Collection[str], shortfall: Callable[[], int]) -> int:
        """Deletes the oldest logs under some folders until a disk has no shortfall, and returns how many applications'.

        If all of them together are too small for that, they stay.
        """
        with self._lock:
            found = [each for each in self._oldest_first([r for r in self._roots if r in roots]) if self._size(each)]
            if sum(map(self._size, found)) < shortfall():
                return 0
            for count, each in enumerate(found):
                if not shortfall():
                    return count
                self._delete(each, keeps_outputs=True)
            return len(found)

    def _oldest_first(self, roots: list[str]) -> list[_Finished]:
        found = []
        for root in roots:
            for application in applications_in(root):
                with suppress(OSError):
                    if not self._is_live(application):
                        found.append(_Finished(os.stat(f"{root}/{application}").st_mtime, root, application))
        return sorted(found)

    def _size(self, finished: _Finished) -> int:
        if finished not in self._sizes:
            self._sizes[finished] = sum(
                size_of(each.path, without=ARCHIVE_NAME) + _BLOCK if each.is_dir() else each.stat().st_size
                for each in _entries(finished.folder)
            )
        return self._sizes[finished]

    def _delete(self, finished: _Finished, *, keeps_outputs: bool) -> None:
        """Deletes an application's logs one container at a time, and stops if the application comes back."""
        self._sizes[finished], is_empty = 0, True
        for container in _entries(finished.folder):
            if self._is_live(finished.application):
                return
            if keeps_outputs and os.path.lexists(f"{container.path}/{ARCHIVE_NAME}"):
                is_empty = False
                for entry in _entries(container.path):
                    if entry.name not in (ARCHIVE_NAME, METADATA_FILE):
                        _remove(entry.path)
            else:
                _remove(container.path)
        with suppress(OSError):
            if is_empty:
                os.rmdir(finished.folder)
            else:  # Their age still counts from the application's end.
                os.utime(finished.folder, (finished.ended, finished.ended))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _remove(path: str) -> None:
    try:
        remove_tree(path)
    except OSError as error:
        log.warning("Cannot delete %s: %s", path, error)
