"""Writes the load that `rm.accounting.load_format` reads. The reactor only lists events; a thread does the rest."""

import contextlib
import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import attrs

from rm.accounting import load_format
from rm.model.state import Attempt, LiveContainer
from rm.scheduler.state.entities import Allocation
from rm.scheduler.state.messages import NodeSpec
from yarn_common.base.ids import ApplicationId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.documents import codec
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import AM_KEY, ANYWHERE, Ask, AskKey, Row
from yarn_common.model.rules import Rules
from yarn_common.process.threads import Threads
from yarn_common.twisted_types import Reactor

log = logging.getLogger(__name__)

FILES = 8  # The room is shared among about this many.
MAX_BATCHES = 120  # That may wait for a disk that hangs. There is one a second.
MAX_PLACES = 100  # Of one ask.
MAX_PLACED_ASKS = 1000  # Of one application.
RETRY_INTERVAL = 30.0
ALIVE_INTERVAL = 60.0
STOP_TIMEOUT = 5.0

_Event = tuple[Callable[..., None], tuple[Any, ...]]


class LoadRecorder:
    """Records what the cluster runs, for the simulator to replay.

    Each event is taken down in frozen values, so the thread that writes it never looks at the RM's state.
    """

    def __init__(self, folder: str, size: int) -> None:
        """Keeps the files in `folder` to about `size` bytes in all."""
        self._writer = _Writer(Path(folder).expanduser(), size)
        self._events: list[_Event] = []
        self._thread: Threads | None = None
        self._is_behind = False

    @property
    def is_failing(self) -> bool:
        return self._is_behind or self._writer.failed_at is not None

    def start(self, reactor: Reactor) -> None:
        """Opens the first file. Raises InvalidInput if the folder cannot be used."""
        self._writer.check_folder()
        self._thread = Threads(reactor, 1)

    def stop(self) -> None:
        """Blocks until what was flushed is written and the file is closed, unless the disk hangs."""
        thread, self._thread = self._thread, None
        if thread:
            thread.submit(self._writer.close)
            thread.join(STOP_TIMEOUT)

    def submitted(self, attempt: Attempt) -> None:
        application, app = attempt.application, attempt.scheduled
        fields = {
            "queue": application.queue,
            "user": app.spec.user,
            "priority": app.priority,
            "class": app.class_name,
            "partition": app.spec.partition,
            "am": next((dict(row.size.items()) for row in app.spec.am if row.place == ANYWHERE), None),
        }
        self._events.append((self._writer.submit, (application.submit_time, application.id, fields)))

    def asked(self, app_id: ApplicationId, rows: Sequence[Row]) -> None:
        self._events.append((self._writer.ask, (app_id, tuple(rows))))

    def granted(self, container: LiveContainer, waited: float) -> None:
        allocation: Allocation = container.allocation
        facts = container.grant_time, container.id, waited, allocation.key, allocation.resources, allocation.rules
        self._events.append((self._writer.grant, facts))

    def ended(self, wall_time: float, container: ContainerId, ran: float, is_requeued: bool) -> None:
        self._events.append((self._writer.end, (wall_time, container, ran, is_requeued)))

    def finished(self, wall_time: float, app_id: ApplicationId) -> None:
        self._events.append((self._writer.finish, (wall_time, app_id)))

    def flush(self, wall_time: float, nodes: Sequence[NodeSpec]) -> None:
        """Hands the events so far to the thread, or drops them if it is too far behind."""
        if not self._thread:
            return
        events, self._events, writer = self._events, [], self._writer
        self._is_behind = self._thread.queued >= MAX_BATCHES
        if not self._is_behind:
            batch: list[_Event] = [(writer.nodes, (wall_time, nodes)), *events, (writer.flush, (wall_time,))]
            self._thread.submit(lambda: _write_batch(batch))


def _write_batch(batch: Sequence[_Event]) -> None:
    for count, (action, facts) in enumerate(batch, 1):
        try:
            action(*facts)
        except Exception:
            log.exception("An event was left out of the recorded load")
        if count % 100 == 0:
            time.sleep(0.001)  # The reactor would wait 5 ms for the interpreter after each of its system calls.


@attrs.define
class _Places:
    """Where an ask has said that it wants to run."""

    names: dict[str, None] = attrs.field(factory=dict)
    strict: bool = False
    partition: str | None = None


@attrs.define
class _Unfinished:
    """An unfinished application, with the lines that restate it at the top of a new file."""

    line: str
    am_line: str = ""
    places: dict[AskKey, _Places] = attrs.field(factory=dict)
    asks: dict[object, tuple[str, str]] = attrs.field(factory=dict)  # By its fields, its key and its line.
    running: dict[ContainerId, tuple[str, str]] = attrs.field(factory=dict)  # Its ask's key, and its line.


def _line(event: str, when: float, **fields: object) -> str:
    return json.dumps({"event": event, "time": round(when, 3), **fields}, separators=(",", ":")) + "\n"


class _Writer:
    """Turns events into lines in rotating files. Each file restates all that is still running, so it stands alone."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._size = folder, size
        self._nodes: dict[str, tuple[NodeSpec, str]] = {}
        self._apps: dict[ApplicationId, _Unfinished] = {}
        self._keys = map(str, itertools.count(1))
        self._file: IO[str] | None = None
        self._fresh = 0  # Bytes in the file, besides those that restate.
        self._written_at = 0.0
        self.failed_at: float | None = None

    def check_folder(self) -> None:
        try:
            self._folder.mkdir(0o750, parents=True, exist_ok=True)
            self._open()
        except OSError as error:
            raise InvalidInput(
                f"Cannot record the load in {self._folder}: {error.strerror}. Set another monitoring.load-dir."
            ) from None

    def nodes(self, when: float, specs: Sequence[NodeSpec]) -> None:
        for spec in specs:
            if (known := self._nodes.get(spec.name)) is None or known[0] is not spec:
                node = load_format.RecordedNode(
                    **{name: getattr(spec, name) for name in attrs.fields_dict(load_format.RecordedNode)}
                )
                self._write(line := _line("node", when, **codec.unstructure(node, terse=True)))
                self._nodes[spec.name] = spec, line
        if len(self._nodes) > len(specs):
            self._nodes = {spec.name: self._nodes[spec.name] for spec in specs}

    def submit(self, when: float, app_id: ApplicationId, fields: dict[str, object]) -> None:
        if app_id not in self._apps:
            self._write(line := _line("submit", when, app=str(app_id), **fields))
            self._apps[app_id] = _Unfinished(line)

    def ask(self, app_id: ApplicationId, rows: Sequence[Row]) -> None:
        """Notes the places that asks name. An ask is written with its first grant, as only then will it have run."""
        if not (app := self._apps.get(app_id)):
            return
        for row in rows:
            if not row.count or (row.place == ANYWHERE and row.partition is None and row.key not in app.places):
                continue
            places = app.places.setdefault(row.key, _Places())
            if row.place == ANYWHERE:
                places.strict, places.partition = not row.relax, row.partition
            elif row.relax:
                places.names[row.place] = None
                _bound(places.names, MAX_PLACES)
            _bound(app.places, MAX_PLACED_ASKS)

    def grant(
        self, when: float, container: ContainerId, waited: float, key: AskKey, resources: Resources, rules: Rules
    ) -> None:
        if not (app := self._apps.get(container.application)):
            return
        name = (
            load_format.AM_ASK if key == AM_KEY else self._ask_key(when, container.application, key, resources, rules)
        )
        ids = {"app": str(container.application), "container": str(container), "key": name}
        self._write(line := _line("grant", when, **ids, asked=round(when - waited, 3)))
        if key == AM_KEY:
            app.am_line = app.am_line or line
        else:
            app.running[container] = name, line

    def _ask_key(self, when: float, app_id: ApplicationId, key: AskKey, resources: Resources, rules: Rules) -> str:
        """Returns the key by which the files know an ask, and first writes the ask's line if it is new."""
        app = self._apps[app_id]
        places = app.places.get(key) or _Places()
        fields = key.priority, resources, rules, tuple(places.names), places.strict, places.partition
        if fields not in app.asks:
            ask = Ask(
                **attrs.asdict(rules, recurse=False),
                resources=resources,
                priority=max(0, key.priority),
                nodes=tuple(name for name in places.names if not name.startswith("/")),
                racks=tuple(name for name in places.names if name.startswith("/")),
                strict=places.strict and bool(places.names),
                partition=places.partition,
            )
            name = next(self._keys)
            self._write(line := _line("ask", when, app=str(app_id), key=name, **codec.unstructure(ask, terse=True)))
            app.asks[fields] = name, line
        else:
            app.asks[fields] = app.asks.pop(fields)
        return app.asks[fields][0]

    def end(self, when: float, container: ContainerId, ran: float, is_requeued: bool) -> None:
        if app := self._apps.get(container.application):
            requeued = {"requeued": True} if is_requeued else {}
            self._write(_line("end", when, container=str(container), ran=round(ran, 3), **requeued))
            app.running.pop(container, None)

    def finish(self, when: float, app_id: ApplicationId) -> None:
        if app_id in self._apps:
            self._write(_line("finish", when, app=str(app_id)))
            del self._apps[app_id]

    def flush(self, when: float) -> None:
        if self._apps and when - self._written_at >= ALIVE_INTERVAL:  # It tells how long they have lasted at least.
            self._written_at = when
            self._write(_line("alive", when))
        with self._guarded():
            if self._file:
                self._file.flush()
            elif time.monotonic() - (self.failed_at or 0) >= RETRY_INTERVAL:
                self._open()
                log.info("The load is being recorded again")
        if not self._file:
            self._forget_idle_asks()

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):
                file.close()

    def _write(self, line: str) -> None:
        """Writes a line, in a new file if need be. Call it before adding its event to what a new file restates."""
        if self._file:
            with self._guarded():
                if self._fresh >= self._size // FILES:
                    self._open()
                self._file.write(line)
                self._fresh += len(line)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self.failed_at is None:
                log.error("The load is not being recorded in %s: %s. It will be tried again.", self._folder, error)
            self.failed_at = time.monotonic()
            self.close()

    def _open(self) -> None:
        self.close()
        files = load_format.files_in(self._folder)
        lines = [json.dumps({"format": load_format.FORMAT, "version": load_format.VERSION}) + "\n"]
        lines += [line for _, line in self._nodes.values()]
        self._forget_idle_asks()
        for app in self._apps.values():
            lines += [app.line, app.am_line, *(line for _, line in (*app.asks.values(), *app.running.values()))]
        room = self._size - self._size // FILES - sum(map(len, lines))
        for path in reversed(files.values()):
            if (room := room - path.stat().st_size) < 0:
                path.unlink()
        path = self._folder / load_format.file_name(max(files, default=0) + 1)
        self._file = open(path, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o640))  # noqa: SIM115
        self._file.writelines(lines)
        self._file.flush()
        self._fresh, self.failed_at = 0, None

    def _forget_idle_asks(self) -> None:
        """Forgets asks with nothing running, except each application's latest, whose grant may be written next."""
        for app in self._apps.values():
            in_use = {key for key, _ in (*app.running.values(), *itertools.islice(reversed(app.asks.values()), 1))}
            app.asks = {fields: ask for fields, ask in app.asks.items() if ask[0] in in_use}


def _bound(items: dict[Any, Any], most: int) -> None:
    if len(items) > most:
        del items[next(iter(items))]
