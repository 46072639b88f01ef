"""Measures disks and folders. All of this blocks."""

import math
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from yarn_common.base.units import format_memory
from yarn_common.config.settings.nodemanager import DiskConfig

_BLOCK = 4096  # What an entry costs at least, so that empty ones are bounded too.


class Disk(NamedTuple):
    """The state of the disk that a folder lies on."""

    folder: str
    device: int | None  # None if it cannot be reached.
    free: int = 0  # Bytes.
    problem: str = ""
    shortfall: int = 0  # The bytes to delete for the problem to go. It is 0 if there is none, or if that is no cure.


def look_at(folder: str, config: DiskConfig) -> Disk:
    try:
        device, disk = os.stat(folder).st_dev, os.statvfs(folder)
    except OSError as error:
        return Disk(folder, None, problem=f"The folder {folder} cannot be reached: {error.strerror}.")
    free, used = disk.f_bavail * disk.f_frsize, (disk.f_blocks - disk.f_bfree) * disk.f_frsize
    under = max(1, config.min_free << 20) - free if disk.f_blocks else 0
    over = math.ceil(used - (used + free) * config.max_used_percent / 100)
    if disk.f_flag & os.ST_RDONLY:
        return Disk(folder, device, problem=f"The disk of {folder} is read-only.")
    if disk.f_files and not disk.f_favail:
        why = "it has no inodes left"
    elif under > 0:
        why = f"under {format_memory(config.min_free or 1)} is free"
    elif over > 0:
        why = f"over {config.max_used_percent:g}% is in use"
    else:
        return Disk(folder, device, free)
    return Disk(folder, device, free, f"The disk of {folder} is full: {why}.", max(1, under, over))


def look_at_all(folders: Iterable[str], config: DiskConfig) -> list[Disk]:
    return [look_at(folder, config) for folder in dict.fromkeys(folders)]


def size_of(top: str, without: str | None = None) -> int:
    """Returns the bytes that a folder takes on disk. No link is followed, even one that a user swaps in meanwhile.

    Files in `top` itself whose names start with `without` are left out. They may be growing, so their size cannot be
    measured apart and subtracted.
    """
    total, pending = 0, []
    with suppress(OSError):
        pending.append((top, os.lstat(top)))
    while pending:
        path, expected = pending.pop()
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
            if not os.path.samestat(os.fstat(folder), expected):
                continue
            for entry in stack.enter_context(os.scandir(folder)):
                with suppress(OSError):
                    if without and path == top and entry.name.startswith(without) and not entry.is_dir():
                        continue
                    found = entry.stat(follow_symlinks=False)
                    total += max(_BLOCK, 512 * found.st_blocks)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((f"{path}/{entry.name}", found))
    return total
