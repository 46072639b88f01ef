"""Objects that are shared by key and kept while they are in use."""

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class _Slot(Generic[V]):
    __slots__ = ("users", "value")

    def __init__(self, value: V) -> None:
        self.value, self.users = value, 0


class Pool(Generic[K, V]):
    """Makes one value for each key, and counts its users.

    A value that has none is dropped, unless `retire` says that it is worth keeping. The last `spare` of those are kept.
    """

    def __init__(
        self,
        make: Callable[[K], V],
        drop: Callable[[V], None] = lambda _: None,
        spare: int = 0,
        retire: Callable[[V], bool] = lambda _: True,
    ) -> None:
        self._make, self._drop, self._spare, self._retire = make, drop, spare, retire
        self._slots: dict[K, _Slot[V]] = {}
        self._unused: dict[_Slot[V], K] = {}

    def __iter__(self) -> Iterator[V]:
        return (slot.value for slot in self._slots.values())

    def used(self) -> list[V]:
        return [slot.value for slot in self._slots.values() if slot.users]

    @property
    def in_use(self) -> int:
        return len(self._slots) - len(self._unused)

    def acquire(self, key: K) -> V:
        if not (slot := self._slots.get(key)):
            slot = self._slots[key] = _Slot(self._make(key))
        elif not slot.users:
            del self._unused[slot]
        slot.users += 1
        return slot.value

    def release(self, key: K) -> None:
        slot = self._slots[key]
        slot.users -= 1
        if slot.users:
            return
        if not self._retire(slot.value):
            self._drop(self._slots.pop(key).value)
            return
        self._unused[slot] = key
        self.trim(self._spare)

    def trim(self, spare: int) -> None:
        """Drops the values that have been unused longest, until `spare` are left."""
        while len(self._unused) > spare:
            self._drop(self._slots.pop(self._unused.pop(next(iter(self._unused)))).value)
