"""Finds kept outputs, and reads their list and their archive. All of this blocks, and is safe in any thread."""

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

from nm.outputs import archive, layout
from nm.outputs.layout import FETCHED, UNFETCHED, Kept
from yarn_common.base.ids import ApplicationId, ContainerId
from yarn_common.errors import InvalidInput
from yarn_common.model.outputs import ARCHIVE_NAME, LIST_NAME

_MAX_POSITIONS = 1024


class OutputReader:
    """Reads the outputs under some folders. It looks among the unfetched first, since they may be moved meanwhile."""

    def __init__(self, roots: list[str]) -> None:
        self._roots = roots
        self._lock = threading.Lock()
        # Where the latest reads ended, by the offset that each reader will ask for next.
        self._positions: OrderedDict[tuple[ContainerId, int], archive.Position] = OrderedDict()

    def kept(self, container: ContainerId) -> Kept | None:
        return next(filter(None, map(layout.read_kept, self._places(container))), None)

    def folders(self, application: ApplicationId) -> list[str]:
        """Returns the folders whose entries are named after an application's containers that have outputs here."""
        return [f"{root}/{application}/{state}" for root in self._roots for state in (UNFETCHED, FETCHED)]

    def sizes(self, container: ContainerId) -> dict[str, int]:
        """Returns the sizes of the list and the archive by name, or none if the container has no outputs here."""
        for place in self._places(container):
            if kept := layout.read_kept(place):
                with suppress(FileNotFoundError):  # It has just been moved, and the next place has it.
                    return {LIST_NAME: os.stat(f"{place}/{LIST_NAME}").st_size, ARCHIVE_NAME: kept.archive_size}
        return {}

    def read(self, container: ContainerId, name: str, offset: int, size: int) -> bytes | None:
        """Returns up to `size` bytes of the list or the archive, or None if the container has no outputs here."""
        if not 0 <= offset < 2**62:
            raise InvalidInput(f"{offset} is not an offset into a container's outputs.")
        for place in self._places(container):
            try:
                folder = os.open(place, os.O_RDONLY | os.O_DIRECTORY)
            except FileNotFoundError:
                continue
            try:
                if name == ARCHIVE_NAME:
                    return self._read_archive(container, folder, offset, size)
                with open(os.open(LIST_NAME, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as listing:
                    return os.pread(listing.fileno(), size, offset)
            except OSError as error:
                raise InvalidInput(f"They cannot be read on the node: {error.strerror}.") from None
            finally:
                os.close(folder)
        return None

    def files(self, container: ContainerId) -> Iterator[tuple[str, IO[bytes], int]]:
        """Yields the name, a stream and the size of the list and of the archive, if the container has outputs here."""
        for name, size in self.sizes(container).items():
            yield name, io.BufferedReader(_Stream(partial(self.read, container, name))), size

    def _read_archive(self, container: ContainerId, folder: int, offset: int, size: int) -> bytes:
        with self._lock:
            start = self._positions.pop((container, offset), archive.Position())
        data, position = archive.read(folder, offset, size, start)
        if len(data) == size:
            with self._lock:
                self._positions[container, offset + size] = position
                if len(self._positions) > _MAX_POSITIONS:
                    self._positions.popitem(last=False)
        return data

    def _places(self, container: ContainerId) -> list[str]:
        return [f"{folder}/{container}" for folder in self.folders(container.application)]


class _Stream(io.RawIOBase):
    """A file that is read from start to end, over a function that takes an offset and a size.

    It ends early if the outputs are deleted or damaged. Whoever fetches them finds that out from the list.
    """

    def __init__(self, read: Callable[[int, int], bytes | None]) -> None:
        self._read = read
        self._offset = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(self._offset, len(buffer)) or b""
        except InvalidInput:
            return 0
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
