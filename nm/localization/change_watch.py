"""Has the kernel say whether anything has happened in some folders, which spares looking at each of their files."""

import ctypes
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress

# inotify's IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE, IN_DELETE_SELF and
# IN_MOVE_SELF. Reading a file is none of these.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800


class ChangeWatch:
    """An inotify watch on folders, which lasts as long as this object. Raises OSError if the kernel allows no more."""

    def __init__(self, folders: Iterable[str]) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self._events = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        weakref.finalize(self, os.close, self._events)
        for folder in folders:
            _checked(libc.inotify_add_watch(self._events, os.fsencode(folder), _CHANGES))

    def has_news(self) -> bool:
        """Whether anything has happened since the last call. A queue that overflows counts as news."""
        found = False
        with suppress(BlockingIOError):
            while os.read(self._events, 1 << 16):
                found = True
        return found


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
