"""Slow work that is done on users' behalf."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from twisted.internet.defer import DeferredSemaphore

T = TypeVar("T")


class PerUser:
    """Each user has so many turns at once, so one whose work stalls or piles up holds up only their own."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._turns: dict[str, DeferredSemaphore] = {}

    def unfinished(self, user: str) -> int:
        turns = self._turns.get(user)
        return turns.limit - turns.tokens + len(turns.waiting) if turns else 0

    async def run(self, user: str, work: Callable[[], Awaitable[T]]) -> T:
        turns = self._turns.setdefault(user, DeferredSemaphore(self._at_once))
        try:
            async with turns:
                return await work()
        finally:
            if not self.unfinished(user):
                self._turns.pop(user, None)
