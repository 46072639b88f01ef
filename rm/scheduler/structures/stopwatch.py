"""Waiting time, split by what was waited for.

A reading is one integer, with a field of microseconds for each refusal code. A stopwatch runs at the pace of the one
that it follows: an ask follows its ask group, and a group that is not parked its queue and so the cluster. Parking any
of them is then one step, however many asks wait beneath it.
"""

from typing import NamedTuple

from yarn_common.model.refusals import Reason

_BITS = 64
_REASONS = sorted(set(Reason) - {Reason.TURN}, key=lambda reason: (reason is not Reason.NO_ROOM, reason))


class Stopwatch:
    """Counts waiting time, either at a pace of its own or by following another stopwatch."""

    __slots__ = ("base", "leader", "pace")

    def __init__(self, pace: int = 0) -> None:
        self.base = 0
        self.pace = pace  # What a microsecond adds, while it follows none.
        self.leader: Stopwatch | None = None

    def read(self, now: float) -> int:
        each, reading = self, self.base
        while leader := each.leader:
            each = leader
            reading += each.base
        return reading + round(now * 1e6) * each.pace if each.pace else reading

    def set_pace(self, pace: int, now: float) -> None:
        self.base += round(now * 1e6) * (self.pace - pace)
        self.pace = pace

    def follow(self, leader: "Stopwatch", now: float) -> None:
        """Runs at the leader's pace from now on, keeping what has been counted."""
        if leader is not self.leader:
            self.base = (self.read(now) if self.leader else self.base) - leader.read(now)
            self.leader = leader


# What to follow while refused for one reason. Waiting for one's turn is what the fields leave over.
REFUSED = {reason: Stopwatch(1 << _BITS * field) for field, reason in enumerate(_REASONS)} | {Reason.TURN: Stopwatch()}


class Wait(NamedTuple):
    """How long a container waited, in seconds. `turn` and the values of `parked` add up to `total`."""

    total: float
    turn: float
    parked: dict[Reason, float]


def split(total: float, reading: int) -> Wait:
    """Divides a wait by its causes. `reading` is the difference between two readings `total` seconds apart."""
    turn, parked = total, {}
    for reason in _REASONS:
        if not reading:
            break
        if micros := reading & (1 << _BITS) - 1:
            parked[reason] = seconds = min(turn, micros / 1e6)
            turn -= seconds
        reading >>= _BITS
    return Wait(total, turn, parked)
