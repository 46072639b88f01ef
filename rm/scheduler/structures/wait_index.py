"""What is refused is parked here, under each thing that could change the answer, and costs nothing meanwhile."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Final, Generic, TypeVar

import attrs

W = TypeVar("W", bound=Hashable)
C = TypeVar("C", bound=Hashable)


@attrs.frozen(eq=False)
class Trigger:
    """A cause of waking that carries no data, and is equal only to itself."""

    when: str


class WaitIndex(Generic[W, C]):
    """Waiters by their causes. The first cause to come takes a waiter out from under all of them."""

    def __init__(self) -> None:
        self._parked: dict[W, tuple[list[C], Callable[[], None]]] = {}
        self._under: dict[C, dict[W, None]] = {}
        self.parked: Final[Collection[W]] = self._parked

    def park(self, waiter: W, causes: Iterable[C], on_wake: Callable[[], None]) -> None:
        """Parks a waiter that is not parked yet. `on_wake` is called once it has been taken out again."""
        listed = list(dict.fromkeys(causes))
        self._parked[waiter] = listed, on_wake
        for cause in listed:
            self._under.setdefault(cause, {})[waiter] = None

    def park_also(self, waiter: W, causes: Iterable[C], on_wake: Callable[[], None]) -> None:
        """Parks a waiter under these causes and any that it is already parked under."""
        before = self._parked.get(waiter)
        self.park(waiter, [*before[0], *causes] if before else causes, on_wake)

    def under(self, cause: C) -> list[W]:
        return list(self._under.get(cause, ()))

    def wake(self, cause: C) -> None:
        """Unparks all that waits for the cause."""
        if cause in self._under:
            for waiter in self.under(cause):
                self.unpark(waiter)

    def wake_all(self) -> None:
        for waiter in list(self._parked):
            self.unpark(waiter)

    def unpark(self, waiter: W) -> None:
        """Wakes one waiter, if it is parked."""
        if parked := self._parked.pop(waiter, None):
            causes, on_wake = parked
            for cause in causes:
                waiting = self._under[cause]
                del waiting[waiter]
                if not waiting:
                    del self._under[cause]
            on_wake()
