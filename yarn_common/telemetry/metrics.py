"""Prometheus's text format, and the figures that both daemons have.

prometheus-client takes a lock for each observation and checks every name at each scrape. A heartbeat cannot spare
the first, nor the reactor the second, so the tests use it only to read what this writes.
"""

import functools
import itertools
import resource
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

from yarn_common import __version__
from yarn_common.base.resources import Resources
from yarn_common.model.records import ExitStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SHORT = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # For work on the reactor.
PULSE = 0.25

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def labels(**values: object) -> str:
    return ",".join(f'{name.rstrip("_")}="{str(value).translate(_ESCAPES)}"' for name, value in values.items())


class Histogram:
    __slots__ = ("_counts", "_labels", "_text", "bounds", "sum")

    def __init__(self, bounds: Sequence[float], labels: str = "") -> None:
        self.bounds = bounds
        self.sum = 0.0
        self._counts = [0] * (len(bounds) + 1)
        self._labels = labels
        self._text = ""  # Most of a large cluster's histograms do not change between two scrapes.

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(self.bounds, seconds)] += 1
        self.sum += seconds
        self._text = ""

    def text(self, name: str) -> str:
        if not self._text:
            own, totals = self._labels, list(itertools.accumulate(self._counts))
            bucket, plain = f"{name}_bucket{{{own}{',' if own else ''}le=", f"{{{own}}}" if own else ""
            bounds = _spelled(tuple(self.bounds))
            lines = [f"{bucket}{bound}{total}\n" for bound, total in zip(bounds, totals, strict=True)]
            self._text = f"{''.join(lines)}{name}_sum{plain} {self.sum}\n{name}_count{plain} {totals[-1]}\n"
        return self._text


@functools.cache
def _spelled(bounds: tuple[float, ...]) -> list[str]:
    return [f'"{bound}"}} ' for bound in (*map(float, bounds), "+Inf")]


class MetricsPage:
    """One scrape. A value is a number, or pairs of labels and a number."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def gauge(self, name: str, help: str, value: float | Iterable[tuple[str, float]]) -> None:
        self._samples("gauge", name, help, value)

    def counter(self, name: str, help: str, value: float | Iterable[tuple[str, float]]) -> None:
        self._samples("counter", name, help, value)

    def histograms(self, name: str, help: str, histograms: Iterable[Histogram]) -> None:
        self._parts.append(f"# HELP {name} {help}\n# TYPE {name} histogram\n")
        self._parts += [histogram.text(name) for histogram in histograms]

    def text(self) -> str:
        return "".join(self._parts)

    def _samples(self, kind: str, name: str, help: str, value: float | Iterable[tuple[str, float]]) -> None:
        self._parts.append(f"# HELP {name} {help}\n# TYPE {name} {kind}\n")
        if isinstance(value, int | float):
            self._parts.append(f"{name} {+value}\n")  # The sign makes True 1.
        else:
            self._parts += [f"{name}{{{own}}} {+number}\n" for own, number in value]


class Vitals:
    """What belongs to the process, and so outlasts a term of leadership."""

    def __init__(self) -> None:
        self._started = time.time()
        self._lag = Histogram(SHORT)

    def watch(self, reactor: Any) -> None:
        """From now until the reactor stops, measures how late it runs a timer."""

        def pulse(due: float) -> None:
            now = time.monotonic()
            self._lag.observe(max(0.0, now - due))
            reactor.callLater(PULSE, pulse, now + PULSE)

        reactor.callLater(PULSE, pulse, time.monotonic() + PULSE)

    def page(self, daemon: str) -> MetricsPage:
        import psutil

        page, process = MetricsPage(), psutil.Process()
        page.gauge("treadle_info", "The daemon and its version.", [(labels(daemon=daemon, version=__version__), 1)])
        page.histograms("treadle_reactor_lag_seconds", "How late the event loop runs a timer.", [self._lag])
        page.counter("process_cpu_seconds_total", "CPU time, in user and kernel mode.", time.process_time())
        page.gauge("process_resident_memory_bytes", "Resident memory.", process.memory_info().rss)
        page.gauge("process_open_fds", "Open files and sockets.", process.num_fds())
        page.gauge("process_max_fds", "The limit on those.", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        page.gauge("process_start_time_seconds", "Since the Unix epoch.", self._started)
        return page


VITALS = Vitals()


_OUTCOMES: dict[int, str] = {
    0: "succeeded",
    ExitStatus.ABORTED: "aborted",
    ExitStatus.PREEMPTED: "preempted",
    ExitStatus.OVER_MEMORY: "over-limit",
    ExitStatus.OVER_VIRTUAL_MEMORY: "over-limit",
    ExitStatus.OVER_LIMIT: "over-limit",
    ExitStatus.STOPPED_BY_AM: "stopped",
    ExitStatus.KILLED_BY_RM: "stopped",
    ExitStatus.APPLICATION_ENDED: "stopped",
    ExitStatus.DISKS_FAILED: "not-launched",
    ExitStatus.UNSET: "not-launched",
}


class Exits:
    """Containers that have ended. Each series is there from the start: one that appears at 1 shows no increase."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys([*_OUTCOMES.values(), "failed"], 0)

    def add(self, exit_status: int) -> None:
        self._counts[_OUTCOMES.get(exit_status, "failed")] += 1

    def samples(self) -> list[tuple[str, float]]:
        return [(labels(outcome=outcome), count) for outcome, count in self._counts.items()]


def amounts(resources: Resources, own: str = "") -> list[tuple[str, float]]:
    """A sample for each resource, after the labels `own`. Memory is in bytes."""
    start = f"{own},resource=" if own else "resource="
    found: list[tuple[str, float]] = [(f'{start}"memory"', resources.memory_mib << 20)]
    found.append((f'{start}"vcores"', resources.vcores))
    return found + [(f'{start}"{name.translate(_ESCAPES)}"', amount) for name, amount in resources.named]
