"""Tar archives made on the fly, so that one of many GiB needs neither memory nor a temporary file."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from yarn_common.errors import InvalidInput

_PIECE = 2**20


class TarMember(NamedTuple):
    """A folder, a link, or a file whose content is at a path or is given."""

    name: str
    kind: bytes
    source: str | bytes = ""  # A link's is its target.
    size: int = 0
    mtime: int = 0
    change: int = 0  # Differs whenever the content may.
    mode: int = 0o755

    @classmethod
    def folder(cls, name: str, mode: int = 0o755) -> Self:
        return cls(name, tarfile.DIRTYPE, mode=mode & 0o777)

    @classmethod
    def link(cls, name: str, target: str) -> Self:
        return cls(name, tarfile.SYMTYPE, target)

    @classmethod
    def text(cls, name: str, content: bytes) -> Self:
        return cls(name, tarfile.REGTYPE, content, len(content))

    @classmethod
    def file(cls, name: str, path: str) -> Self:
        found = os.stat(path)
        return cls(
            name, tarfile.REGTYPE, path, found.st_size, int(found.st_mtime), found.st_ctime_ns, found.st_mode & 0o777
        )

    @property
    def path(self) -> str | None:
        """Where a file's content is read from."""
        return self.source if self.kind == tarfile.REGTYPE and isinstance(self.source, str) else None


def of_folder(root: str, top: str | None = None, beneath: str = "") -> Iterator[TarMember]:
    """Yields a folder's members. A link that leads out would dangle on a node, so its file goes instead.

    `top` is a folder above it of which everything is shipped, and within which links may lead anywhere.
    """
    top = top or root
    for entry in sorted(os.scandir(os.path.join(root, beneath)), key=lambda entry: entry.name):
        name = os.path.join(beneath, entry.name)
        if entry.is_symlink():
            written, target = os.readlink(entry), os.path.realpath(entry)
            on_a_node = os.path.normpath(os.path.join(os.path.relpath(os.path.dirname(entry), top), written))
            stays_inside = not os.path.isabs(written) and on_a_node.partition("/")[0] != ".."
            if stays_inside and is_within(target, os.path.realpath(top)):
                yield TarMember.link(name, written)
            elif os.path.isfile(target):
                yield TarMember.file(name, target)
            else:
                raise InvalidInput(
                    f"Cannot ship {entry.path}: it is a link to {target}, which is not a file. "
                    "Ship that by itself, or make the link relative and inside the folder."
                )
        elif entry.is_dir():
            yield TarMember.folder(name, entry.stat().st_mode)
            yield from of_folder(root, top, name)
        elif entry.is_file():
            yield TarMember.file(name, entry.path)


def is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def pieces(members: Iterable[TarMember]) -> Iterator[bytes]:
    """Yields the bytes of an archive of `members`. Owners are left out, since a node sets its own."""
    for member in members:
        header = tarfile.TarInfo(member.name)
        header.type, header.size, header.mtime, header.mode = member.kind, member.size, member.mtime, member.mode
        if member.kind == tarfile.SYMTYPE:
            header.linkname = os.fsdecode(member.source)
        yield header.tobuf(tarfile.GNU_FORMAT)
        if member.path:
            yield from file_pieces(member.path, member.size)
        elif isinstance(member.source, bytes):
            yield member.source
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def file_pieces(path: str, size: int) -> Iterator[bytes]:
    """Yields a file's bytes, and raises if it does not have the size that was announced."""
    with open(path, "rb", buffering=0) as stream:
        while size and (data := stream.read(min(size, _PIECE))):
            size -= len(data)
            yield data
        if size or stream.read(1):
            raise InvalidInput(f"{path} changed while it was being shipped. Try again.")
