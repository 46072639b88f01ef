"""Access control lists, and Hadoop's way of writing them."""

import re
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import NewType

import attrs

from yarn_common.errors import InvalidInput, did_you_mean, shown

# Each user's groups, the primary one first.
Memberships = NewType("Memberships", Mapping[str, tuple[str, ...]])


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


@attrs.frozen(kw_only=True)
class Acl:
    """An access control list: the users and the groups that are allowed. The user `*` is everyone."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Acl":
        """Reads Hadoop's form, in which the first space ends the users. So `a, b` is the user a and the group b."""
        users, _, groups = text.partition(" ")
        if "*" in (users.strip(), groups.strip()):
            return EVERYONE
        return cls(users=_names(users), groups=_names(groups))

    def allows(self, user: str, groups_of: Callable[[str], Iterable[str]]) -> bool:
        """Whether the user is listed, or is in a listed group.

        Groups can be slow to look up, so `groups_of` is called only if it matters.
        """
        if self == EVERYONE or user in self.users:
            return True
        return bool(self.groups) and any(group in self.groups for group in groups_of(user))

    def __str__(self) -> str:
        return f"{','.join(self.users)} {','.join(self.groups)}".rstrip() or " "


EVERYONE = Acl(users=("*",))
NOBODY = Acl()


@attrs.frozen(kw_only=True)
class PriorityAcl:
    """Who may give an application a priority up to `max_priority`."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_priority: int
    default_priority: int | None = None

    @property
    def acl(self) -> Acl:
        return EVERYONE if "*" in self.users + self.groups else Acl(users=self.users, groups=self.groups)


def parse_priority_acls(text: str) -> tuple[PriorityAcl, ...]:
    """Reads Hadoop's form: `[user=ann,bob group=ops max_priority=5 default_priority=2] [user=* max_priority=1]`."""
    return tuple(_parse_priority_acl(entry) for entry in re.findall(r"\[([^\]]+)", text) if entry.strip())


def _parse_priority_acl(entry: str) -> PriorityAcl:
    known = ("user", "group", "max_priority", "default_priority")
    parts = {key.lower(): value for key, _, value in (word.partition("=") for word in entry.split()) if value}
    if unknown := sorted(parts.keys() - known):
        raise InvalidInput(f"{shown(unknown[0])} is not known." + did_you_mean(unknown[0], known))
    try:
        maximum, default = int(parts["max_priority"]), parts.get("default_priority")
        return PriorityAcl(
            users=_names(parts.get("user", "")),
            groups=_names(parts.get("group", "")),
            max_priority=maximum,
            default_priority=None if default is None else max(0, int(default)),
        )
    except (KeyError, ValueError):
        raise InvalidInput(f"Expected an entry like [user=ann max_priority=5], not {shown(entry)}.") from None


def format_priority_acls(entries: Iterable[PriorityAcl]) -> str:
    def words(entry: PriorityAcl) -> str:
        parts = {"user": ",".join(entry.users), "group": ",".join(entry.groups)}
        numbers = {"max_priority": entry.max_priority, "default_priority": entry.default_priority}
        return " ".join(f"{key}={value}" for key, value in (parts | numbers).items() if value not in ("", None))

    return " ".join(f"[{words(entry)}]" for entry in entries) or "*"


def parse_memberships(text: str) -> Memberships:
    """Reads users with their groups, in Hadoop's form: `ann=ops,ml;bob=;`."""
    entries = [entry.partition("=") for entry in text.split(";") if entry.strip()]
    if not all(user.strip() and "=" not in groups for user, _, groups in entries):
        raise InvalidInput(f"Expected users with their groups, like ann=ops,ml;bob=ml, not {shown(text)}.")
    return Memberships(MappingProxyType({user.strip(): _names(groups) for user, _, groups in entries}))


def format_memberships(memberships: Memberships) -> str:
    return ";".join(f"{user}={','.join(groups)}" for user, groups in memberships.items())
