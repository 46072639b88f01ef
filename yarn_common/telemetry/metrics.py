"""What a daemon's metrics are kept in and gathered into.

prometheus-client only writes the text. Its own histograms take a lock for each observation, which a heartbeat cannot
spare.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from yarn_common.base.resources import Resources
from yarn_common.model.records import ExitStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SHORT = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # Bounds for work on the reactor.

Labels = dict[str, str]
Series = tuple[Labels, float]


def labels(**values: object) -> Labels:
    """Makes the labels of a series. A name that is a keyword of Python's takes a last underscore, as in `class_`."""
    return {name.rstrip("_"): str(value) for name, value in values.items()}


class Histogram:
    """Counts durations in buckets, which have these upper bounds. One more bucket takes all that are longer."""

    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.sum += seconds

    def copy(self) -> "Histogram":
        copy = Histogram(self.bounds)
        copy.counts, copy.sum = self.counts.copy(), self.sum
        return copy


class Family(NamedTuple):
    """A metric with all its series, whose labels have the same names."""

    type: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    series: Sequence[tuple[Labels, float | Histogram]]


class MetricsPage:
    """The values of one scrape, as they were when they were added. A metric with no labels takes a bare number."""

    def __init__(self) -> None:
        self._families: list[Family] = []

    def gauge(self, name: str, help: str, value: float | Iterable[Series]) -> None:
        self._families.append(Family("gauge", name, help, _series(value)))

    def counter(self, name: str, help: str, value: float | Iterable[Series]) -> None:
        self._families.append(Family("counter", name, help, _series(value)))

    def histogram(self, name: str, help: str, value: Histogram | Iterable[tuple[Labels, Histogram]]) -> None:
        series = [({}, value)] if isinstance(value, Histogram) else value
        self._families.append(Family("histogram", name, help, [(own, each.copy()) for own, each in series]))

    def pieces(self) -> Iterator[str]:
        """Writes the page in Prometheus's text format, in pieces that each take little time."""
        from yarn_common.telemetry import exposition

        for family in self._families:
            yield from exposition.pieces(family)

    def text(self) -> str:
        return "".join(self.pieces())


def _series(value: float | Iterable[Series]) -> list[Series]:
    return [({}, value)] if isinstance(value, int | float) else list(value)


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


class ExitCounts:
    """Counts ended containers by outcome. Every series starts at 0, since one that appears at 1 shows no increase."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys([*_OUTCOMES.values(), "failed"], 0)

    def add(self, exit_status: int) -> None:
        self._counts[_OUTCOMES.get(exit_status, "failed")] += 1

    def series(self) -> list[Series]:
        return [(labels(outcome=outcome), count) for outcome, count in self._counts.items()]


def amounts(resources: Resources, **other_labels: str) -> list[Series]:
    """Makes a series for each resource, with memory in bytes."""
    found = [("memory", resources.memory_mib << 20), ("vcores", resources.vcores), *resources.named]
    return [({**other_labels, "resource": name}, amount) for name, amount in found]
