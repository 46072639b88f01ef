"""A load that a live RM recorded: the lines of its files, and the nodes and applications that they add up to.

A file has one JSON object on a line. The first names the format, and each of the others is an event. A file begins by
restating all that is alive, so that it stands without the older ones, and the reader takes the first statement.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from yarn_common.base.resources import Resources
from yarn_common.documents import codec
from yarn_common.documents.text_file import read_lines
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import Ask
from yarn_common.model.records import DEFAULT_RACK

FORMAT = "treadle-load"
VERSION = 1
MAX_LINE = 2**22
AM_ASK = "am"
_FILE_NAME = re.compile(r"load-([0-9]{1,18})\.jsonl")


@attrs.frozen(kw_only=True)
class RecordedNode:
    name: str
    resources: Resources
    host: str = ""
    rack: str = DEFAULT_RACK
    labels: Mapping[str, str] = attrs.field(factory=dict)
    taints: tuple[str, ...] = ()
    partition: str = ""


@attrs.frozen(kw_only=True)
class RecordedAsk:
    """Containers of one size that an AM asked for in one call, and how long each ran."""

    after: float  # Seconds from when the AM got its container, or from the arrival if it is unmanaged.
    ask: Ask  # Its count is the number of run times.
    run_times: tuple[float, ...]  # From each grant to the container's end, less any time suspended.


@attrs.frozen(kw_only=True)
class RecordedApplication:
    id: str
    arrival: float  # Seconds from the first arrival.
    queue: str
    user: str
    priority: int
    class_: str
    partition: str | None
    am: Resources | None
    duration: float  # From the same moment as its asks' `after`, to its end.
    asks: tuple[RecordedAsk, ...]  # In order of time.


@attrs.frozen
class Load:
    """The nodes and the applications of a recorded load."""

    nodes: tuple[RecordedNode, ...]  # Every one that was seen, as it was last.
    applications: tuple[RecordedApplication, ...]  # In order of arrival.


def file_name(number: int) -> str:
    return f"load-{number:06d}.jsonl"


def files_in(folder: Path) -> dict[int, Path]:
    """The files of a recorded load in a folder, by their number, oldest first."""
    found = ((_FILE_NAME.fullmatch(path.name), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def is_load(path: Path) -> bool:
    """Whether the path is a folder, or a file that begins as a recorded load does."""
    if not os.path.isfile(path):  # What is read from a pipe would be lost to the reader of a trace.
        return os.path.isdir(path)
    try:
        return FORMAT in next((line for _, line in _lines(path, "replace")), "")[:100]
    except InvalidInput:
        return False


def read_load(path: Path) -> Load:
    """Reads a recorded load from one file, or from all in a folder.

    What was still running at the last event ends there.
    """
    paths = list(files_in(path).values()) if path.is_dir() else [path]
    if not paths:
        raise InvalidInput(f"{path} has no file like {file_name(1)}. The RM writes them to monitoring.load-dir.")
    reader = _LoadReader()
    for each in paths:
        reader.read(each)
    if not reader.has_read:
        raise InvalidInput(f"{path} is empty, so it is not a recorded load.")
    return reader.load()


def _lines(path: Path, errors: str = "strict") -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in read_lines(path, MAX_LINE, errors=errors) if line.strip())


@attrs.frozen(kw_only=True)
class _Submitted:
    """The fields of a `submit` event."""

    queue: str
    user: str
    priority: int = 0
    class_: str = ""
    partition: str | None = None
    am: Resources | None = None


@attrs.define
class _Run:
    """One container's work, from its ask to its end."""

    app: "_App"
    asked: float
    ask: Ask
    start: float
    seconds: float | None = None


@attrs.define
class _App:
    """What the events so far say of one application."""

    time: float
    submitted: _Submitted
    start: float | None = None
    end: float | None = None
    asks: dict[str, Ask] = attrs.field(factory=dict)
    runs: list[_Run] = attrs.field(factory=list)
    requeued: dict[tuple[str, Resources], list[_Run]] = attrs.field(factory=dict)


class _LoadReader:
    """Gathers the events of a load's files, which it is given oldest first."""

    def __init__(self) -> None:
        self._nodes: dict[str, RecordedNode] = {}
        self._apps: dict[str, _App] = {}
        self._running: dict[str, _Run] = {}
        self._last = 0.0
        self.has_read = False

    def read(self, path: Path) -> None:
        has_header = False
        for number, line in _lines(path):
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                if has_header and not line.endswith("\n"):
                    break  # The RM is writing it now, or was killed as it did.
                event = None
            try:
                if not has_header:
                    _check_header(event)
                    self.has_read = has_header = True
                elif isinstance(event, dict):
                    self._take(event)
                else:
                    raise InvalidInput("This is not a JSON object. Remove the line, or copy the file again.")
            except InvalidInput as error:
                raise InvalidInput(f"{path}:{number}: {error}") from None

    def _take(self, event: dict[str, Any]) -> None:
        event_type, time = _text(event, "event"), _seconds(event, "time")
        self._last = max(self._last, time)
        match event_type:
            case "node":
                node = codec.structure(event, RecordedNode)
                self._nodes[node.name] = node
            case "submit":
                name = _text(event, "app")
                self._apps.setdefault(name, _App(time, codec.structure(event, _Submitted)))
            case "ask":
                app, key = self._app(event), _text(event, "key")
                app.asks[key] = codec.structure(event, Ask)
            case "grant":
                self._grant(event, time)
            case "end":
                if run := self._running.pop(_text(event, "container"), None):
                    run.seconds = _seconds(event, "ran")
                    if event.get("requeued") is True:
                        run.app.requeued.setdefault((run.ask.name, run.ask.resources), []).append(run)
            case "finish":
                self._app(event).end = time
            case "alive":
                pass
            case _:
                raise InvalidInput(f"{event_type[:80]!r} is not an event of a recorded load.")

    def _app(self, event: dict[str, Any]) -> _App:
        if not (app := self._apps.get(name := _text(event, "app"))):
            raise InvalidInput(f"No earlier line submits {name[:80]!r}. Keep each file whole from its start.")
        return app

    def _grant(self, event: dict[str, Any], time: float) -> None:
        app, key, container = self._app(event), _text(event, "key"), _text(event, "container")
        if key == AM_ASK:
            app.start = time if app.start is None else app.start
        elif container not in self._running:
            if not (ask := app.asks.get(key)):
                raise InvalidInput(f"No earlier line has the ask {key[:80]!r}. Keep each file whole from its start.")
            # A replay preempts by its own configuration, so work that was requeued counts once, from its first ask.
            if earlier := app.requeued.get((ask.name, ask.resources)):
                run = earlier.pop()
                run.start, run.seconds = time, None
            else:
                app.runs.append(run := _Run(app, _seconds(event, "asked"), ask, time))
            self._running[container] = run

    def load(self) -> Load:
        """The load that the events so far add up to."""
        apps = sorted(self._apps.items(), key=lambda item: item[1].time)
        first = apps[0][1].time if apps else 0.0
        return Load(tuple(self._nodes.values()), tuple(self._application(name, app, first) for name, app in apps))

    def _application(self, name: str, app: _App, first: float) -> RecordedApplication:
        end = self._last if app.end is None else app.end
        start = app.time if app.submitted.am is None else end if app.start is None else app.start
        batches: list[tuple[float, Ask, list[float]]] = []
        latest: dict[Ask, tuple[float, Ask, list[float]]] = {}
        for run in sorted(app.runs, key=lambda run: run.asked):
            # Those of one call differ by the rounding of their times.
            if run.ask not in latest or run.asked - latest[run.ask][0] > 0.0025:
                latest[run.ask] = run.asked, run.ask, []
                batches.append(latest[run.ask])
            latest[run.ask][2].append(_span(run.start, end) if run.seconds is None else run.seconds)
        asks = (
            RecordedAsk(after=_span(start, asked), ask=attrs.evolve(ask, count=len(times)), run_times=tuple(times))
            for asked, ask, times in batches
        )
        return RecordedApplication(
            id=name,
            arrival=_span(first, app.time),
            duration=_span(start, end),
            asks=tuple(asks),
            **attrs.asdict(app.submitted, recurse=False),
        )


def _check_header(header: object) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InvalidInput(f'This is not a recorded load, whose first line has "format": "{FORMAT}".')
    if (version := codec.read_at(("version",), codec.read_int, header.get("version"))) != VERSION:
        raise InvalidInput(
            f"It has version {version}, and this release reads version {VERSION}. Use the one that wrote it."
        )


def _text(event: dict[str, Any], key: str) -> str:
    """Removes a key from an event, so that what is left can be read as a record, and returns its text."""
    return codec.read_at((key,), codec.read_str, event.pop(key, None))


def _seconds(event: dict[str, Any], key: str) -> float:
    """Removes a key from an event, and returns its number of seconds."""
    seconds = codec.read_at((key,), codec.read_float, event.pop(key, None))
    if not 0 <= seconds < 1e12:
        raise codec.InvalidDocument((key,), f"Expected a number of seconds, not {seconds}.")
    return seconds


def _span(start: float, end: float) -> float:
    return round(max(0.0, end - start), 3)
