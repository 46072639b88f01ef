"""A queue between two threads that stays small in memory, however far its reader falls behind."""

import os
import threading
from collections import deque
from typing import IO, Generic, TypeVar

T = TypeVar("T")


class Backlog(Generic[T]):
    """A queue whose writer never waits. Past `batch` items, the middle of it is pickled into a temporary file."""

    def __init__(self, batch: int = 2000) -> None:
        self._batch = batch
        self._changed = threading.Condition()
        self._oldest: deque[T] = deque()
        self._newest: list[T] = []
        self._file: IO[bytes] | None = None
        self._read_at = self._write_at = 0

    def put(self, item: T) -> None:
        with self._changed:
            self._newest.append(item)
            if len(self._newest) % self._batch == 0:
                self._spill()
            self._changed.notify()

    def get(self, timeout: float) -> T | None:
        """Returns the oldest item, or None if there is none within `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: self._oldest or self._write_at or self._newest, timeout)
            if not self._oldest and self._file and self._write_at:
                self._unspill(self._file)
            elif not self._oldest:
                self._oldest, self._newest = deque(self._newest), []
            return self._oldest.popleft() if self._oldest else None

    def close(self) -> None:
        with self._changed:
            if self._file:
                self._file.close()
            self._file, self._read_at, self._write_at = None, 0, 0

    def _spill(self) -> None:
        import pickle
        import tempfile

        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            data = pickle.dumps(self._newest)
            if os.pwrite(self._file.fileno(), data, self._write_at) < len(data):
                return
        except OSError:
            return  # With no room on disk, they stay in memory.
        self._write_at, self._newest = self._write_at + len(data), []

    def _unspill(self, file: IO[bytes]) -> None:
        import pickle

        file.seek(self._read_at)
        self._oldest = deque(pickle.load(file))
        self._read_at = file.tell()
        if self._read_at == self._write_at:
            self.close()
