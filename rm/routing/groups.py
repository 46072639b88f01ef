"""A user's groups: the static ones, or else those on this host."""

import contextlib
import grp
import os
import pwd
import time
from collections.abc import Callable

from yarn_common.config.routing_settings import AclConfig

MOST_REMEMBERED = 10_000  # Callers name themselves, so there is no end to the names.


def own_user() -> str | None:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return None


def on_host(user: str) -> tuple[str, ...]:
    """The primary group first. A user whom the host does not know has none."""
    try:
        primary = pwd.getpwnam(user).pw_gid
        ids = dict.fromkeys([primary, *os.getgrouplist(user, primary)])
    except (KeyError, ValueError, OSError):
        return ()
    names = []
    for gid in ids:
        with contextlib.suppress(KeyError):
            names.append(grp.getgrgid(gid).gr_name)
    return tuple(names)


class Groups:
    """The host may have to ask a directory server, so its answers are remembered."""

    def __init__(self, config: AclConfig, clock: Callable[[], float] = time.monotonic) -> None:
        self._config = config
        self._clock = clock
        self._known: dict[str, tuple[float, tuple[str, ...]]] = {}

    def __call__(self, user: str) -> tuple[str, ...]:
        if user in self._config.static_groups:
            return self._config.static_groups[user]
        now = self._clock()
        if user not in self._known or self._known[user][0] <= now:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            self._known[user] = now + self._config.group_cache_time, on_host(user)
        return self._known[user][1]
