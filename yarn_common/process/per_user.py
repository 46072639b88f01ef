"""Bounds the slow work that is done on each user's behalf."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from twisted.internet.defer import DeferredSemaphore

T = TypeVar("T")


class PerUser:
    """Runs at most `at_once` pieces of each user's work at a time, so a user whose work piles up delays no other."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._slots: dict[str, DeferredSemaphore] = {}

    def unfinished(self, user: str) -> int:
        """Counts a user's pieces of work that are running or waiting."""
        slots = self._slots.get(user)
        return slots.limit - slots.tokens + len(slots.waiting) if slots else 0

    async def run(self, user: str, work: Callable[[], Awaitable[T]]) -> T:
        slots = self._slots.setdefault(user, DeferredSemaphore(self._at_once))
        try:
            async with slots:
                return await work()
        finally:
            if not self.unfinished(user):
                self._slots.pop(user, None)
