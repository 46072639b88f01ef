"""Objects that are shared by key and kept while they are in use."""

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Pool(Generic[K, V]):
    """The `spare` most recently unused are kept too, for those that are costly to make again."""

    def __init__(self, make: Callable[[K], V], drop: Callable[[V], None] = lambda _: None, spare: int = 0) -> None:
        self._make, self._drop, self._spare = make, drop, spare
        self._values: dict[K, V] = {}
        self._users: dict[K, int] = {}
        self._unused: dict[K, None] = {}

    def __iter__(self) -> Iterator[V]:
        return iter(self._values.values())

    @property
    def in_use(self) -> int:
        return len(self._users)

    def acquire(self, key: K) -> V:
        if key not in self._values:
            self._values[key] = self._make(key)
        self._unused.pop(key, None)
        self._users[key] = self._users.get(key, 0) + 1
        return self._values[key]

    def release(self, key: K) -> None:
        if users := self._users.pop(key) - 1:
            self._users[key] = users
            return
        self._unused[key] = None
        if len(self._unused) > self._spare:
            oldest = next(iter(self._unused))
            del self._unused[oldest]
            self._drop(self._values.pop(oldest))
