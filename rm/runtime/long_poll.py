"""Answers the long polls of clients, AMs and nodes when something has changed for them."""

from collections import OrderedDict
from collections.abc import Callable

from rm.model.state import Application, Attempt, TrackedNode
from rm.runtime.waiting_room import WaitingRoom

BUSY = 0.85  # The part of its time for which the reactor works.
MAX_HOLD = 1.0
TOLD_AT_ONCE = 16
RECHECK_INTERVAL = 0.01


class LongPolls:
    """Collects the applications, attempts and nodes that have changed, and answers the calls that wait for them.

    A busy RM lets an AM's changes gather, so that one call fetches what would have taken several.
    """

    def __init__(self, waiting: WaitingRoom, utilization: Callable[[], float]) -> None:
        self._waiting = waiting
        self._utilization = utilization
        self._changed: dict[Application | Attempt | TrackedNode, None] = {}
        self._held: OrderedDict[Attempt, float] = OrderedDict()  # Until when, at most.

    def add(self, subject: Application | Attempt | TrackedNode) -> None:
        """Notes a change, for the next `answer`."""
        self._changed[subject] = None

    def answer(self, now: float) -> float | None:
        """Answers the long polls that are due. Returns when to call again, if any AM's is held back."""
        is_busy, held = self._utilization() > BUSY, self._held
        while self._changed:
            subject, _ = self._changed.popitem()
            # The call that made the change may already have been told of it.
            if isinstance(subject, Application) or subject.has_news:
                if is_busy and isinstance(subject, Attempt):
                    held.setdefault(subject, now + MAX_HOLD)
                else:
                    self._waiting.wake(subject)
        left = 0 if is_busy else TOLD_AT_ONCE
        while held and (left > 0 or next(iter(held.values())) <= now):
            attempt, _ = held.popitem(last=False)
            if attempt.has_news:
                left -= 1
                self._waiting.wake(attempt)
        return now + RECHECK_INTERVAL if held else None
