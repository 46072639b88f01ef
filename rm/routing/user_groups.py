"""A user's groups: the static ones, or else those in the groups file or on this host."""

import contextlib
import grp
import os
import pwd
import re
import time
from collections.abc import Callable
from pathlib import Path

from yarn_common.config.settings.routing import AclConfig
from yarn_common.documents.text_file import read_text
from yarn_common.errors import InvalidInput

MAX_REMEMBERED = 10_000  # Callers name themselves, so there is no end to the names.
_GROUP = re.compile(r'[^\s,;"]+')
_NOT_IN_USERS = re.compile(r'[;"]')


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


def read_groups_file(name: str) -> dict[str, tuple[str, ...]]:
    """Each user's groups, in the file's order. A line is `group: ann, bob`, or as in /etc/group."""
    path, found = Path(os.path.expanduser(name)), dict[str, dict[str, None]]()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        fields = [field.strip() for field in line.split(":")]
        if len(fields) not in (2, 4) or not _GROUP.fullmatch(fields[0]) or _NOT_IN_USERS.search(fields[-1]):
            raise InvalidInput(f"{path}:{number}: Expected a group and its users, like `ops: ann, bob`.")
        for user in fields[-1].replace(",", " ").split():
            found.setdefault(user, {})[fields[0]] = None
    return {user: tuple(names) for user, names in found.items()}


class Groups:
    """The host may have to ask a directory server, so its answers are remembered.

    The daemon has them looked up off the reactor before a user's call, and again once they are stale.
    """

    def __init__(self, config: AclConfig, clock: Callable[[], float] = time.monotonic) -> None:
        self._config = config
        self._clock = clock
        self._listed = {**(read_groups_file(config.groups_file) if config.groups_file else {}), **config.static_groups}
        self._known: dict[str, tuple[float, tuple[str, ...]]] = {}

    def __call__(self, user: str) -> tuple[str, ...]:
        if self._config.groups_file or user in self._listed:
            return self._listed.get(user, ())
        if user not in self._known:
            self.remember(user, on_host(user))
        return self._known[user][1]

    def is_fresh(self, user: str) -> bool:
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
