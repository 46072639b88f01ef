"""The thread that adds what an AM knows of its tasks to the RM's record, in batches."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from yarn_common.errors import NoSuchMethod
from yarn_common.model.tasks import MAX_PAGE, MAX_UPDATE, TaskLaunch, TaskSet, TaskUpdate, TaskVerdict

Entry = TaskSet | TaskLaunch | TaskVerdict

MAX_QUEUED = 10 * MAX_PAGE
MAX_CHARACTERS = MAX_UPDATE // 16  # Of text in one call. JSON may take twelve bytes for one.
# Each call costs the RM a commit, so entries gather for this long after one.
PAUSE = 0.2
# If someone waits for them, only for this long for each entry of the last call, so that a lone one is not held up.
SHORT_PAUSE, MAX_SHORT_PAUSE = 0.004, 0.02


class RecordWriter:
    """Sends entries to the record in the order in which they were added. Any thread may call any method."""

    def __init__(self, send: Callable[[TaskUpdate], None], on_error: Callable[[Exception], None]) -> None:
        """`send` returns once the RM has stored an update. If it raises, `on_error` is told and no more is sent."""
        self.is_kept = True  # Until the RM turns out to keep no record. Entries are then dropped.
        self._send = send
        self._on_error = on_error
        self._changed = threading.Condition()
        self._queue: deque[Entry] = deque()
        self._added = self._stored = self._awaited = 0  # Counts of entries.
        self._is_closed = False

    def add(self, entries: Iterable[Entry]) -> None:
        """Queues entries. It waits only while very many are queued."""
        with self._changed:
            for entry in entries:
                self._changed.wait_for(lambda: len(self._queue) < MAX_QUEUED or not self._is_open)
                if not self._is_open:
                    return
                if not self._added:
                    threading.Thread(target=self._work, name="am-record", daemon=True).start()
                self._added += 1
                self._queue.append(entry)
                if len(self._queue) in (1, MAX_PAGE):
                    self._changed.notify_all()

    def flush(self, timeout: float | None = None) -> bool:
        """Waits until all that has been added is stored. Returns False if the writer is closed, or time is up."""
        with self._changed:
            self._awaited = wanted = self._added
            self._changed.notify_all()
            is_over = self._changed.wait_for(lambda: self._stored >= wanted or not self._is_open, timeout)
            return is_over and not self._is_closed

    def close(self) -> None:
        """Drops what has not been sent, and lets go whoever waits."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    @property
    def _is_open(self) -> bool:
        return self.is_kept and not self._is_closed

    def _is_full(self) -> bool:
        """Whether there is nothing to gain by letting more entries gather."""
        return len(self._queue) >= MAX_PAGE or self._is_closed

    def _work(self) -> None:
        try:
            while batch := self._next_batch():
                self._send(_as_update(batch))
                with self._changed:
                    self._stored += len(batch)
                    self._changed.notify_all()
                    self._changed.wait_for(self._is_full, min(MAX_SHORT_PAUSE, SHORT_PAUSE * len(batch)))
                    self._changed.wait_for(lambda: self._awaited > self._stored or self._is_full(), PAUSE)
        except NoSuchMethod:  # The RM is of release 0.1.0.
            with self._changed:
                self.is_kept = False
                self._changed.notify_all()
        except Exception as error:  # The AM's own thread raises it, where it can be seen.
            self._on_error(error)
            self.close()

    def _next_batch(self) -> list[Entry]:
        """Waits for entries, and takes as many as one call holds. Returns none once the writer is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            batch: list[Entry] = []
            characters = 0
            while self._queue and not self._is_closed and len(batch) < MAX_PAGE and characters < MAX_CHARACTERS:
                batch.append(self._queue.popleft())
                characters += _characters_in(batch[-1])
            return batch


def _characters_in(entry: Entry) -> int:
    if isinstance(entry, TaskSet):
        return len(entry.name) + len(entry.command) + sum(map(len, entry.outputs))
    return len(entry.task)


def _as_update(entries: list[Entry]) -> TaskUpdate:
    return TaskUpdate(
        sets=tuple(entry for entry in entries if isinstance(entry, TaskSet)),
        launches=tuple(entry for entry in entries if isinstance(entry, TaskLaunch)),
        verdicts=tuple(entry for entry in entries if isinstance(entry, TaskVerdict)),
    )
