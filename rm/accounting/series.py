"""Use and waiting over time, by queue, in rings of a fixed size."""

import math
from array import array
from collections.abc import Mapping, Sequence

import attrs

# A point that covers several seconds has the mean of use, and the peak of waiting, so that a short wait still shows.
USE = ("memory", "vcores", "gpu")
WAITING = ("waiting", "waiting-memory", "waiting-vcores")  # The first counts containers.
COLUMNS = (*USE, *WAITING)
# Seconds in a point, and points kept: an hour, a day and a week.
TIERS = ((1, 3600), (60, 1440), (600, 1008))
MAX_QUEUES = 256  # At 142 KiB each.
MAX_POINTS = 900
MAX_SPAN = TIERS[-1][0] * TIERS[-1][1]

_WIDTH = len(COLUMNS)
_NOTHING = (0.0,) * _WIDTH


@attrs.frozen
class Chart:
    """A queue's points over a stretch of time, a column for each measure."""

    start: float  # Of the first point, since the Unix epoch. Nothing is known from before this RM's start.
    step: int
    columns: Mapping[str, list[float]]  # Memory is in MiB.


class _Rings:
    """One queue's points, in a ring for each of `TIERS`."""

    def __init__(self) -> None:
        self.tiers = [array("f", bytes(4 * _WIDTH * length)) for _, length in TIERS]
        self.last: Sequence[float] = _NOTHING
        self.busy_at = 0

    def put(self, tier: int, slot: int, point: Sequence[float]) -> None:
        at = slot % TIERS[tier][1] * _WIDTH
        self.tiers[tier][at : at + _WIDTH] = array("f", point)

    def column(self, tier: int, index: int, first: int, count: int) -> Sequence[float]:
        ring, length = self.tiers[tier], TIERS[tier][1]
        at = first % length
        found = ring[at * _WIDTH + index : (at + count) * _WIDTH : _WIDTH]
        return found + ring[index : (at + count - length) * _WIDTH : _WIDTH] if at + count > length else found

    def roll_up(self, tier: int, second: int, since: int) -> None:
        """Works out a tier's point that covers this second, from as much of the finer tier as has passed."""
        step, finer = TIERS[tier][0], TIERS[tier - 1][0]
        first = max(second // step * step, since) // finer
        parts = [self.column(tier - 1, index, first, second // finer - first + 1) for index in range(_WIDTH)]
        self.put(tier, second // step, [_combined(index, part) for index, part in enumerate(parts)])


def _combined(index: int, values: Sequence[float]) -> float:
    """Joins several values of one column into one: the mean of use, or the peak of waiting."""
    return sum(values) / len(values) if index < len(USE) else max(values)


class Series:
    """The history of each queue's use and waiting, for the charts."""

    def __init__(self, wall_time: float) -> None:
        self._queues: dict[str, _Rings] = {}
        self._since = self._second = int(wall_time)

    def add(self, wall_time: float, points: Mapping[str, Sequence[float]]) -> None:
        """Records each queue's point for this second.

        A queue that is left out has nothing. Seconds that were missed repeat the last point.
        """
        second = int(wall_time)
        if abs(second - self._second) > 600:  # The clock was set, or the machine slept.
            self._queues.clear()
            self._since = self._second = second
        second = max(second, self._second)
        for passed in range(self._second, second):
            for rings in self._queues.values():
                for tier in range(1, len(TIERS)):
                    if (passed + 1) % TIERS[tier][0] == 0:
                        rings.roll_up(tier, passed, self._since)
                rings.put(0, passed + 1, rings.last)
        self._second = second
        self._admit(points)
        for path, rings in self._queues.items():
            if (point := points.get(path, _NOTHING)) != rings.last:
                rings.put(0, second, point)
                rings.last = point
            if point is not _NOTHING:
                rings.busy_at = second

    def _admit(self, points: Mapping[str, Sequence[float]]) -> None:
        """Gives rings to new queues, parents first. Once all are taken, the longest idle queue loses its own."""
        if not (new := sorted(points.keys() - self._queues.keys(), key=lambda path: (path.count("."), path))):
            return
        idle = sorted(self._queues.keys() - points.keys(), key=lambda path: (-self._queues[path].busy_at, path))
        for path in new:
            if len(self._queues) >= MAX_QUEUES:
                if not idle:
                    return
                del self._queues[idle.pop()]
            self._queues[path] = _Rings()

    def read(self, queue: str, span: float) -> Chart:
        """Returns a queue's last `span` seconds, in at most MAX_POINTS points. A parent has its children's sums."""
        span = min(max(1, span), MAX_SPAN)
        tier = next(tier for tier, (step, length) in enumerate(TIERS) if step * length >= span)
        step = TIERS[tier][0]
        last = self._second // step
        first = max(self._since // step, last - math.ceil(span / step) + 1)
        group = math.ceil((last - first + 1) / MAX_POINTS)
        first += -first % group  # So that the points do not shift from one reading to the next.
        count = last - first + 1
        if not (rings := self._queues.get(queue)):
            return Chart(first * step, step * group, {name: [0.0] * math.ceil(count / group) for name in COLUMNS})
        for coarser in range(1, tier + 1):
            rings.roll_up(coarser, self._second, self._since)
        columns = {}
        for index, name in enumerate(COLUMNS):
            values = rings.column(tier, index, first, count)
            groups = (_combined(index, values[at : at + group]) for at in range(0, count, group))
            columns[name] = list(values if group == 1 else groups)
        return Chart(first * step, step * group, columns)
