"""What is refused waits here, under each thing that could change the answer, and costs nothing meanwhile."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any


class Parking(dict[Hashable, tuple[list[Hashable], Callable[[Any], None]]]):
    """Each parked item, with its causes and what to call when it wakes."""

    def __init__(self) -> None:
        self._under: dict[Hashable, dict[Hashable, None]] = {}

    def park(self, item: Hashable, causes: Iterable[Hashable], on_wake: Callable[[Any], None]) -> None:
        listed = list(dict.fromkeys(causes))
        self[item] = listed, on_wake
        for cause in listed:
            self._under.setdefault(cause, {})[item] = None

    def park_also(self, item: Hashable, causes: Iterable[Hashable], on_wake: Callable[[Any], None]) -> None:
        """Keeps the causes that it is already parked under."""
        self.park(item, [*self.get(item, ((),))[0], *causes], on_wake)

    def under(self, cause: Hashable) -> list[Any]:
        return list(self._under.get(cause, ()))

    def wake(self, cause: Hashable) -> None:
        if cause in self._under:
            for item in self.under(cause):
                self.unpark(item)

    def wake_all(self) -> None:
        for item in list(self):
            self.unpark(item)

    def unpark(self, item: Hashable) -> None:
        if parked := self.pop(item, None):
            for cause in parked[0]:
                waiting = self._under[cause]
                del waiting[item]
                if not waiting:
                    del self._under[cause]
            parked[1](item)
