"""Walks an output as its user would see it, following links where that makes sense."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from yarn_common.base.path_patterns import is_within

MAX_PATH = 3500  # Bytes. Linux takes 4,096, and the folder in which an output lies needs some of them.
MAX_LINKED = 100_000  # Entries in the folder that one link leads to.
_MAX_MEASURED = 1_000_000  # The same for all links together, since links to folders of links multiply.


class Found(NamedTuple):
    """A file or folder, or with `why` something that cannot be kept."""

    path: str  # As it is to come back.
    real: str  # Where it lies, with no link on the way.
    through_link: bool = False  # Whether it was reached by a link within the output.
    parent: "Found | None" = None
    stat: os.stat_result | None = None
    why: str = ""
    holds_data: bool = True  # False if leaving it out loses nothing that the task made.


class Walker:
    """Walks the outputs of one container. `room` returns how many more bytes may be copied from outside `work`."""

    def __init__(self, work: str, room: Callable[[], int]) -> None:
        self._work = work
        self._room = room
        self._measured = 0

    def walk(self, top: Found) -> Iterator[Found]:
        """Yields an output and all that is in it, each folder before its contents. The depth is not bounded by us."""
        pending = [iter([top])]
        while pending:
            if not (named := next(pending[-1], None)):
                pending.pop()
                continue
            found = self._examine(named)
            if found.stat and stat.S_ISDIR(found.stat.st_mode):
                try:
                    pending.append(self._contents(found))
                except OSError as error:
                    found = left_out(found, f"cannot be read: {error.strerror}")
            yield found

    def _examine(self, found: Found) -> Found:
        """Adds what a path leads to, or why it cannot be kept."""
        if len(os.fsencode(found.path)) > MAX_PATH:
            return left_out(found, f"has a path of more than {MAX_PATH:,} bytes")
        try:
            seen = os.lstat(found.real)
        except OSError as error:
            return left_out(found, f"cannot be read: {error.strerror}")
        if stat.S_ISLNK(seen.st_mode):
            return self._follow(found)
        if stat.S_ISREG(seen.st_mode) or stat.S_ISDIR(seen.st_mode):
            return found._replace(stat=seen)
        return found._replace(why="is a pipe, a socket or a device", holds_data=False)

    def _follow(self, link: Found) -> Found:
        """Returns the target of a link in its place, unless that leads nowhere, in a circle, or to too much."""

        def skipped(why: str) -> Found:
            return link._replace(why=f"is a link {why}", holds_data=False)

        try:
            os.stat(link.real)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return skipped("that leads nowhere")
            return skipped(f"that cannot be followed: {error.strerror}")
        real, above = os.path.realpath(link.real), link.parent
        while above and above.real != real:
            above = above.parent
        if above or is_within(link.real, real):
            return skipped("to a folder that it lies in")
        if os.path.islink(real):  # It has been changed meanwhile.
            return skipped("that leads nowhere")
        target = link._replace(real=real, through_link=bool(link.parent))
        if link.parent and not link.through_link and not self._fits(target):
            return skipped("to more than the node can copy")
        return self._examine(target)

    def _fits(self, target: Found) -> bool:
        """Whether all that a link leads to can be kept. This is asked first, so that none comes back in part."""
        room = self._room()
        for count, found in enumerate(self.walk(target)):
            self._measured += bool(count)
            if found.stat and stat.S_ISREG(found.stat.st_mode) and not is_within(found.real, self._work):
                room -= found.stat.st_size
            if room < 0 or count > MAX_LINKED or (count and self._measured > _MAX_MEASURED):
                return False
        return True

    def _contents(self, folder: Found) -> Iterator[Found]:
        assert folder.stat
        if ~folder.stat.st_mode & 0o500 and is_within(folder.real, self._work):
            with suppress(OSError):  # The task has closed its own folder, which is about to be deleted.
                os.chmod(folder.real, 0o700)
        names = sorted(os.listdir(folder.real))
        return (Found(f"{folder.path}/{name}", f"{folder.real}/{name}", folder.through_link, folder) for name in names)


def left_out(found: Found, why: str) -> Found:
    """Marks something as not kept. What a link leads to lies elsewhere too, so leaving that out is no loss."""
    return found._replace(stat=None, why=why, holds_data=not found.through_link)
