"""Puts a fetched file into the form that its kind asks for. Nothing is written outside the given folder."""

import io
import os
import re
import shutil
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Self

from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.launch import FileKind, LocalFile
from yarn_common.units import format_memory

MOST_ENTRIES = 1_000_000
_LONGEST_HEADER = 1 << 20
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_ZIP, _TAR = (".zip", ".jar"), (".tar", ".tar.gz", ".tgz")
_CHUNK = 1 << 20


class Abandoned(TreadleError):
    """No container wants the file any more."""


class Writer:
    """Writes one cache entry's files, read-only and executable as Hadoop has them."""

    def __init__(self, mode: int, abandoned: threading.Event, most_mib: int) -> None:
        self._mode = mode
        self._abandoned = abandoned
        self._most_mib = most_mib
        self._bytes = self._entries = 0

    def afresh(self) -> "Writer":
        return Writer(self._mode, self._abandoned, self._most_mib)

    def count(self, size: int = 0, entries: int = 0) -> None:
        self.expect(size, entries)
        self._bytes += size
        self._entries += entries

    def expect(self, size: int, entries: int = 0) -> None:
        """Raises if that much more would be too much, or is no longer wanted."""
        if self._abandoned.is_set():
            raise Abandoned
        if self._bytes + size > self._most_mib << 20:
            limit = format_memory(self._most_mib)
            raise InvalidInput(f"It takes more than {limit}, which is this node's nodemanager.disks.largest-file.")
        if self._entries + entries > MOST_ENTRIES:
            raise InvalidInput(f"It has more than {MOST_ENTRIES:,} files and folders. Split it.")

    def write(self, path: str, read: Callable[[int], bytes]) -> int:
        self.count(entries=1)
        self.make_room(path)
        with open(path, "xb") as file:
            while chunk := read(_CHUNK):
                self.count(len(chunk))
                file.write(chunk)
            os.fchmod(file.fileno(), self._mode)
            return file.tell()

    def make_folder(self, path: str) -> None:
        missing = []
        while not os.path.isdir(path):
            missing.append(path)
            path = os.path.dirname(path)
        self.count(entries=len(missing))
        for folder in reversed(missing):
            os.mkdir(folder)

    def make_room(self, path: str) -> None:
        self.make_folder(os.path.dirname(path))
        if os.path.lexists(path):  # An archive may hold a name twice, and the later one counts.
            os.unlink(path)


class _TarEntry(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        """tarfile reads long names and other extensions whole into memory."""
        entry = super().frombuf(buf, encoding, errors)
        if entry.type in b"xXgLK" and not 0 <= entry.size <= _LONGEST_HEADER:
            raise tarfile.ReadError(f"a header takes {entry.size} bytes")
        return entry


def inside(folder: str, name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise InvalidInput(f"The name {name!r} leads outside its folder. Use a relative path without '..'.")
    return "/".join([folder, *parts])


def unpack(file: LocalFile, fetched: str, folder: str, writer: Writer) -> str:
    """Returns what the container is to see: `folder` if something was unpacked, or else `fetched`."""
    name = os.path.basename(fetched)
    lowered = name.lower()
    if file.kind is FileKind.FILE or os.path.isdir(fetched) or not lowered.endswith(_ZIP + _TAR):
        return fetched
    is_partial = file.kind is FileKind.PATTERN and lowered.endswith(".jar")
    os.mkdir(folder)
    writer = writer.afresh()
    try:
        if lowered.endswith(_TAR):
            with tarfile.open(fetched, tarinfo=_TarEntry) as opened:
                _untar(opened, folder, writer)
        else:
            _unzip(fetched, folder, writer, file.pattern if is_partial else "")
    except _DAMAGED as error:
        raise InvalidInput(f"The archive is damaged, or not of the kind that its name says: {error}") from None
    except re.error as error:
        raise InvalidInput(f"The pattern {file.pattern!r} is not a regular expression: {error}") from None
    if is_partial:
        shutil.move(fetched, f"{folder}/{name}")
    else:
        os.unlink(fetched)
    return folder


def unpack_stream(stream: IO[bytes], folder: str, writer: Writer) -> None:
    """The files and folders of a tar, which should hold nothing else."""
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK, tarinfo=_TarEntry) as opened:
            _untar(opened, folder, writer, has_links=False)
    except _DAMAGED as error:
        raise InvalidInput(f"The copy broke off: {error}") from None


def _unzip(archive: str, folder: str, writer: Writer, pattern: str) -> None:
    with zipfile.ZipFile(archive) as opened:
        wanted = [entry for entry in opened.infolist() if not pattern or re.fullmatch(pattern, entry.filename)]
        writer.expect(sum(entry.file_size for entry in wanted), len(wanted))
        for entry in wanted:
            path = inside(folder, entry.filename.lstrip("/"))
            if entry.is_dir():
                writer.make_folder(path)
            else:
                with opened.open(entry) as content:
                    writer.write(path, content.read)


def _untar(opened: tarfile.TarFile, folder: str, writer: Writer, *, has_links: bool = True) -> None:
    # Symbolic links may point anywhere, as a virtual environment's do. They are made after every file and
    # folder, so that nothing is written through one.
    links: dict[str, str] = {}
    for number, entry in enumerate(iter(opened.next, None), 1):
        opened.members.clear()  # type: ignore[attr-defined]  # It would remember them all.
        writer.expect(entry.size)
        if number > MOST_ENTRIES:  # Those that make nothing take time too.
            writer.expect(0, number)
        path = inside(folder, entry.name.lstrip("/"))
        links.pop(path, None)
        if entry.isdir():
            writer.make_folder(path)
        elif entry.isfile():
            content: IO[bytes] = opened.extractfile(entry) or io.BytesIO()
            writer.write(path, content.read)
            os.utime(path, (entry.mtime, entry.mtime))  # Python's cached bytecode goes by it.
        elif entry.issym() and has_links:
            writer.count(len(path) + len(entry.linkname), 1)
            writer.make_room(path)
            links[path] = entry.linkname
        elif entry.islnk() and (original := inside(folder, entry.linkname.lstrip("/"))) != path:
            writer.count(entries=1)
            writer.make_room(path)
            if original in links:
                links[path] = links[original]
            else:
                os.link(original, path)
    for path, target in links.items():
        if os.path.lexists(path):
            name = os.path.relpath(path, folder)
            raise InvalidInput(f"The archive has files beneath {name!r}, which is a link. Pack it without.")
        os.symlink(target, path)
