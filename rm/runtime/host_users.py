"""Users and their groups, as this host and the groups file know them. This module is the router's `UserDirectory`."""

import contextlib
import grp
import os
import pwd
import re
from pathlib import Path

from yarn_common.documents.text_file import read_text
from yarn_common.errors import InvalidInput

_GROUP = re.compile(r'[^\s,;"]+')
_NOT_IN_USERS = re.compile(r'[;"]')


def own_user() -> str | None:
    """Returns the name of the account that this process runs under, if it has one."""
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return None


def groups_of(user: str) -> tuple[str, ...]:
    """Returns a user's groups, the primary one first. A user whom the host does not know has none."""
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
    """Returns each user's groups, in the file's order. A line is `group: ann, bob`, or as in /etc/group."""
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
