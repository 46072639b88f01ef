"""The beginnings of lines that wait for their ends, in bounded memory and one file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from yarn_common.errors import TreadleError

if TYPE_CHECKING:
    import sqlite3

MAX_IN_MEMORY = 4 * 2**20  # Bytes, of all lines together.


class HeldLines:
    """Bytes under numbers that the caller chooses. What memory has no room for goes to a temporary SQLite database."""

    def __init__(self) -> None:
        self._in_memory: dict[int, bytearray] = {}
        self._size = 0
        self._spilled: set[int] = set()
        self._database: sqlite3.Connection | None = None

    def add(self, line: int, data: bytes) -> None:
        self._in_memory.setdefault(line, bytearray()).extend(data)
        self._size += len(data)
        if self._size > MAX_IN_MEMORY:
            self._spill()

    def take(self, line: int) -> Iterator[bytes]:
        """Yields all that is held under a number, and forgets it."""
        if self._database and line in self._spilled:
            self._spilled.remove(line)
            for (data,) in self._database.execute("SELECT data FROM parts WHERE line = ? ORDER BY rowid", [line]):
                yield data
            self._database.execute("DELETE FROM parts WHERE line = ?", [line])
        if rest := self._in_memory.pop(line, None):
            self._size -= len(rest)
            yield bytes(rest)

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _spill(self) -> None:
        import sqlite3

        try:
            if not self._database:
                # With no name, it is on disk and goes with the process.
                self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
                self._database.executescript(
                    "PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;"
                    "CREATE TABLE parts (line, data); CREATE INDEX by_line ON parts (line)"
                )
            while self._in_memory:
                line, data = self._in_memory.popitem()
                self._database.execute("INSERT INTO parts VALUES (?, ?)", [line, data])
                self._spilled.add(line)
        except sqlite3.Error as error:
            raise TreadleError(
                f"Cannot keep the tasks' unfinished lines in a temporary file: {error}. Make room, or set TMPDIR."
            ) from None
        self._size = 0
