"""A user's groups: the static ones, or else those in the groups file or on the RM's host."""

from collections.abc import Callable
from typing import Protocol

from yarn_common.config.settings.routing import AclConfig

MAX_REMEMBERED = 10_000  # Callers name themselves, so there is no end to the names.


class UserDirectory(Protocol):
    """What routing must be told of the host, since it does no I/O itself. `rm.runtime.host_users` is the real one."""

    def own_user(self) -> str | None: ...

    def groups_of(self, user: str) -> tuple[str, ...]: ...

    def read_groups_file(self, name: str) -> dict[str, tuple[str, ...]]: ...


class Groups:
    """Gives each user's groups. The host may have to ask a directory server, so its answers are remembered.

    The daemon has them looked up off the reactor before a user's call, and again once they are stale.
    """

    def __init__(self, config: AclConfig, directory: UserDirectory, clock: Callable[[], float]) -> None:
        self._config = config
        self._directory = directory
        self._clock = clock
        in_file = directory.read_groups_file(config.groups_file) if config.groups_file else {}
        self._listed = {**in_file, **config.static_groups}
        self._known: dict[str, tuple[float, tuple[str, ...]]] = {}

    def __call__(self, user: str) -> tuple[str, ...]:
        if self._config.groups_file or user in self._listed:
            return self._listed.get(user, ())
        if user not in self._known:
            self.remember(user, self._directory.groups_of(user))
        return self._known[user][1]

    def is_fresh(self, user: str) -> bool:
        """Whether a user's groups are known, and need not be looked up again yet."""
        if self._config.groups_file or user in self._listed:
            return True
        return user in self._known and self._clock() < self._known[user][0] + self._config.group_cache_time

    def has_heard_of(self, user: str) -> bool:
        """Whether a stale answer is recent enough to serve while the next is fetched."""
        return user in self._known and self._clock() < self._known[user][0] + 2 * self._config.group_cache_time

    def remember(self, user: str, groups: tuple[str, ...]) -> None:
        self._known.pop(user, None)
        if len(self._known) >= MAX_REMEMBERED:
            del self._known[next(iter(self._known))]
        self._known[user] = self._clock(), groups
