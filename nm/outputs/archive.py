"""Reads kept outputs as a tar archive, from any offset. The archive is made as it is read, and never stored."""

import os
from typing import NamedTuple

from yarn_common.errors import InvalidInput
from yarn_common.model.outputs import LIST_NAME, OutputEntry, decode_header

_BLOCK = 512
_NAME_FIELD = 100  # A longer name takes blocks of its own.
END = bytes(2 * _BLOCK)


class Position(NamedTuple):
    """The start of a member in the archive, and of its line in the list."""

    in_archive: int = 0
    in_list: int = 0


def size_of(entry: OutputEntry) -> int:
    """Returns the bytes that an entry takes in the archive."""
    if not entry.is_kept:
        return 0
    name = len(os.fsencode(entry.path)) + (entry.kind == "folder")
    return _BLOCK + (_BLOCK + _padded(name + 1) if name > _NAME_FIELD else 0) + _padded(entry.size)


def read(folder: int, offset: int, size: int, start: Position) -> tuple[bytes, Position]:
    """Returns up to `size` bytes of the archive of an open folder, and the position from which to go on.

    `start` is any position that is not past `offset`, and saves reading the list up to there. This blocks.
    """
    data, (at, in_list) = bytearray(), start
    with open(os.open(LIST_NAME, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as listing:
        listing.seek(in_list)
        if not in_list:
            decode_header(listing.readline())
            in_list = listing.tell()
        for line in listing:
            entry = OutputEntry.decode(line)
            end = at + size_of(entry)
            if end > offset + len(data):
                data += _member(folder, entry, offset + len(data) - at, size - len(data))
                if len(data) == size:
                    break
            at, in_list = end, in_list + len(line)
        else:
            data += END[offset + len(data) - at :][: size - len(data)]
    return bytes(data), Position(at, in_list)


def _member(folder: int, entry: OutputEntry, offset: int, size: int) -> bytes:
    """Returns up to `size` bytes of one member, which is a header, the content and padding."""
    import tarfile  # The collector needs only `size_of`.

    info = tarfile.TarInfo(entry.path)
    info.type = tarfile.DIRTYPE if entry.kind == "folder" else tarfile.REGTYPE
    info.size, info.mode = entry.size, 0o755 if entry.executable or entry.kind == "folder" else 0o644
    header = info.tobuf(tarfile.GNU_FORMAT)
    data, start = header[offset : offset + size], max(0, offset - len(header))
    if (wanted := min(size - len(data), entry.size - start)) > 0:
        data += _content(folder, entry, start, wanted)
    return data.ljust(min(size, size_of(entry) - offset), b"\0")


def _content(folder: int, entry: OutputEntry, offset: int, size: int) -> bytes:
    try:
        file = os.open(entry.sha256, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except FileNotFoundError:
        raise InvalidInput(f"{entry.path!r} has been deleted from the node.") from None
    try:
        data = os.pread(file, size, offset)
    finally:
        os.close(file)
    if len(data) < size:
        raise InvalidInput(f"{entry.path!r} has been cut short on the node.")
    return data


def _padded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
