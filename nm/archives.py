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
from typing import IO

from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.launch import FileKind, LocalFile

_ZIP, _TAR = (".zip", ".jar"), (".tar", ".tar.gz", ".tgz")
_CHUNK = 1 << 20


class Abandoned(TreadleError):
    """No container wants the file any more."""


class Writer:
    """Writes one cache entry's files, read-only and executable as Hadoop has them."""

    def __init__(self, mode: int, abandoned: threading.Event) -> None:
        self._mode = mode
        self._abandoned = abandoned

    def write(self, path: str, read: Callable[[int], bytes]) -> int:
        if self._abandoned.is_set():
            raise Abandoned
        _make_room(path)
        with open(path, "xb") as file:
            while chunk := read(_CHUNK):
                if self._abandoned.is_set():
                    raise Abandoned
                file.write(chunk)
            os.fchmod(file.fileno(), self._mode)
            return file.tell()


def _make_room(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.lexists(path):  # An archive may hold a name twice, and the later one counts.
        os.unlink(path)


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
    try:
        if lowered.endswith(_TAR):
            _untar(fetched, folder, writer)
        else:
            _unzip(fetched, folder, writer, file.pattern if is_partial else "")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidInput(f"The archive is damaged, or not of the kind that its name says: {error}") from None
    except re.error as error:
        raise InvalidInput(f"The pattern {file.pattern!r} is not a regular expression: {error}") from None
    if is_partial:
        shutil.move(fetched, f"{folder}/{name}")
    else:
        os.unlink(fetched)
    return folder


def _unzip(archive: str, folder: str, writer: Writer, pattern: str) -> None:
    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            if pattern and not re.fullmatch(pattern, entry.filename):
                continue
            path = inside(folder, entry.filename.lstrip("/"))
            if entry.is_dir():
                os.makedirs(path, exist_ok=True)
            else:
                with opened.open(entry) as content:
                    writer.write(path, content.read)


def _untar(archive: str, folder: str, writer: Writer) -> None:
    # Symbolic links may point anywhere, as a virtual environment's do. They are made after every file and
    # folder, so that nothing is written through one.
    links: dict[str, str] = {}
    with tarfile.open(archive) as opened:
        for entry in opened:
            path = inside(folder, entry.name.lstrip("/"))
            links.pop(path, None)
            if entry.isdir():
                os.makedirs(path, exist_ok=True)
            elif entry.isfile():
                content: IO[bytes] = opened.extractfile(entry) or io.BytesIO()
                writer.write(path, content.read)
                os.utime(path, (entry.mtime, entry.mtime))  # Python's cached bytecode goes by it.
            elif entry.issym():
                _make_room(path)
                links[path] = entry.linkname
            elif entry.islnk() and (original := inside(folder, entry.linkname.lstrip("/"))) != path:
                _make_room(path)
                if original in links:
                    links[path] = links[original]
                else:
                    os.link(original, path)
    for path, target in links.items():
        if os.path.lexists(path):
            name = os.path.relpath(path, folder)
            raise InvalidInput(f"The archive has files beneath {name!r}, which is a link. Pack it without.")
        os.symlink(target, path)
