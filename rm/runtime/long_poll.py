"""Ends the open calls of those for whom there is news."""

from collections import OrderedDict
from collections.abc import Callable

from rm.model.state import Application, Attempt, TrackedNode
from rm.runtime.waiting_room import WaitingRoom

BUSY = 0.85  # The part of its time for which the reactor works.
MAX_HOLD = 1.0
TOLD_AT_ONCE = 16
RETRY = 0.01


class LongPolls:
    """A busy RM lets an AM's news gather, so that one call fetches what would have taken several."""

    def __init__(self, waiting: WaitingRoom, load: Callable[[], float]) -> None:
        self._waiting = waiting
        self._load = load
        self._new: dict[Application | Attempt | TrackedNode, None] = {}
        self._held: OrderedDict[Attempt, float] = OrderedDict()  # Until when, at most.

    def add(self, whose: Application | Attempt | TrackedNode) -> None:
        self._new[whose] = None

    def answer(self, now: float) -> float | None:
        """Returns when to call it again, if any is held."""
        is_busy, held = self._load() > BUSY, self._held
        while self._new:
            whose, _ = self._new.popitem()
            # The call that made the news may already have carried it away.
            if isinstance(whose, Application) or whose.has_news:
                if is_busy and isinstance(whose, Attempt):
                    held.setdefault(whose, now + MAX_HOLD)
                else:
                    self._waiting.wake(whose)
        left = 0 if is_busy else TOLD_AT_ONCE
        while held and (left > 0 or next(iter(held.values())) <= now):
            attempt, _ = held.popitem(last=False)
            if attempt.has_news:
                left -= 1
                self._waiting.wake(attempt)
        return now + RETRY if held else None
