"""Where a task stands in its job's order: the `place` of its set, and which `member` of that it is.

The AM comes first. Named sets follow in the order in which they were first mentioned. Last come the containers that no
AM has named, with a place for each attempt, and the container's number as the member.
"""

import hashlib
import re

from yarn_common.model.tasks import MAX_TASK_NAME

MASTER_PLACE = 0
UNNAMED_PLACES = 1 << 32  # And those above it.
NO_MEMBER = -1  # Of a task whose name does not end in a number.

_NUMBERED = re.compile(r"(.*)\.(0|[1-9][0-9]{0,8})", re.DOTALL)


def storable(text: str) -> str:
    """Replaces the characters that SQLite's text cannot hold."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def split_name(task: str) -> tuple[str, int]:
    """Returns the name of a task's set, and which member of it the task is."""
    match = _NUMBERED.fullmatch(task)
    return (match[1], int(match[2])) if match else (task, NO_MEMBER)


def joined_name(set_name: str, member: int) -> str:
    return set_name if member == NO_MEMBER else f"{set_name}.{member}"


def kept_set_name(name: str) -> str:
    """Returns a name as it is recorded. One that is too long ends in a hash, so that it stays apart from others."""
    name = storable(name)
    if len(name) <= MAX_TASK_NAME:
        return name
    return f"{name[: MAX_TASK_NAME - 17]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def kept_name(task: str) -> str:
    set_name, member = split_name(task)
    return joined_name(kept_set_name(set_name), member)
