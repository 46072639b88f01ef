"""Puts a fetched file into the form that its kind asks for. Nothing is written outside the given folder."""

import io
import json
import math
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
import zlib
from typing import IO, Any, Self

from nm.localization.bounded_writer import CHUNK, MAX_ENTRIES, BoundedWriter, inside
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import FileKind, LocalFile

PATTERN_TIMEOUT = 10.0  # Seconds.
_MAX_HEADER = 1 << 20
_MAX_ZIP_LIST = 64 << 20
_MAX_GLOBAL_FIELDS = 16
_MATCH = "import json, re, sys; p, *names = json.load(sys.stdin); print(*(re.fullmatch(p, n) and 1 for n in names))"
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_ZIP, _TAR = (".zip", ".jar"), (".tar", ".tar.gz", ".tgz")


class _BoundedReader:
    """A file that refuses to be read past a total size.

    tarfile and zipfile read an archive's headers whole into memory, whatever size it gives them.
    """

    def __init__(self, file: Any, max_bytes: float) -> None:
        self._file = file
        self.max_bytes = max_bytes
        self._taken = 0

    def read(self, size: int = -1) -> bytes:
        # With no size, zipfile reads only the archive's last 64 KiB.
        self._taken += max(0, size)
        if self._taken > self.max_bytes:
            raise InvalidInput(f"The archive is refused: a header takes more than {self.max_bytes} bytes.")
        data: bytes = self._file.read(size)
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _TarEntry(tarfile.TarInfo):
    """An entry of a tar whose headers are bounded in size."""

    @classmethod
    def fromtarfile(cls, opened: Any) -> Self:
        """Reads one entry's headers, with its long names and its map of holes. Each extension calls this again."""
        file = opened.fileobj
        opened.fileobj = _BoundedReader(file, _MAX_HEADER)
        try:
            if len(opened.pax_headers) > _MAX_GLOBAL_FIELDS:
                raise InvalidInput(f"The archive is refused: it has over {_MAX_GLOBAL_FIELDS} global fields.")
            return super().fromtarfile(opened)
        finally:
            opened.fileobj = file

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        if (entry := super().frombuf(buf, encoding, errors)).size < 0:
            raise tarfile.ReadError("an entry's size is negative")
        return entry


def unpack(file: LocalFile, fetched: str, folder: str, writer: BoundedWriter) -> str:
    """Unpacks a fetched archive into `folder` and returns that. Anything else is left alone, and `fetched` returned."""
    name = os.path.basename(fetched)
    lowered = name.lower()
    if file.kind is FileKind.FILE or os.path.isdir(fetched) or not lowered.endswith(_ZIP + _TAR):
        return fetched
    is_partial = file.kind is FileKind.PATTERN and lowered.endswith(".jar")
    os.mkdir(folder)
    writer = writer.restarted()
    try:
        if lowered.endswith(_TAR):
            with tarfile.open(fetched, tarinfo=_TarEntry) as opened:
                _untar(opened, folder, writer)
        else:
            _unzip(fetched, folder, writer, file.pattern if is_partial else "")
    except _DAMAGED as error:
        raise InvalidInput(f"The archive is damaged, or not of the kind that its name says: {error}") from None
    if is_partial:
        shutil.move(fetched, f"{folder}/{name}")
    else:
        os.unlink(fetched)
    return folder


def unpack_stream(stream: IO[bytes], folder: str, writer: BoundedWriter) -> None:
    """Unpacks the files and folders of a tar as it arrives. Symbolic links in it are left out."""
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK, tarinfo=_TarEntry) as opened:
            _untar(opened, folder, writer, has_links=False)
    except _DAMAGED as error:
        raise InvalidInput(f"The copy broke off: {error}") from None


def _unzip(archive: str, folder: str, writer: BoundedWriter, pattern: str) -> None:
    with open(archive, "rb") as file:
        bounded: Any = _BoundedReader(file, _MAX_ZIP_LIST)
        opened = zipfile.ZipFile(bounded)
        bounded.max_bytes = math.inf
        wanted = _matching(pattern, opened.infolist()) if pattern else opened.infolist()
        writer.expect(sum(entry.file_size for entry in wanted), len(wanted))
        for entry in wanted:
            path = inside(folder, entry.filename.lstrip("/"))
            if entry.is_dir():
                writer.make_folder(path)
            elif entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with opened.open(entry) as content:
                    writer.write(path, content.read)
            else:  # zipfile would expand it in memory, to any size. Java reads only those two as well.
                raise InvalidInput(f"{entry.filename!r} is neither stored nor deflated. Pack it with plain `zip`.")


def _matching(pattern: str, entries: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """Returns the entries whose names match a pattern.

    That is done in a process of its own: a match can take for ever, and stops every thread while it does.
    """
    given = json.dumps([pattern, *(entry.filename for entry in entries)])
    command = [sys.executable, "-I", "-S", "-c", _MATCH]
    try:
        done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=PATTERN_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise InvalidInput(f"The pattern {pattern[:200]!r} takes over {PATTERN_TIMEOUT:g} s. Simplify it.") from None
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2][:200]
        raise InvalidInput(f"The pattern {pattern[:200]!r} is not a regular expression: {why}")
    return [entry for entry, said in zip(entries, done.stdout.split(), strict=True) if said == "1"]


def _untar(opened: tarfile.TarFile, folder: str, writer: BoundedWriter, *, has_links: bool = True) -> None:
    # Symbolic links may point anywhere, as a virtual environment's do. They are made after every file and
    # folder, so that nothing is written through one.
    links: dict[str, str] = {}
    for number, entry in enumerate(iter(opened.next, None), 1):
        opened.members.clear()  # type: ignore[attr-defined]  # It would remember them all.
        writer.expect(entry.size)
        if number > MAX_ENTRIES:  # Those that make nothing take time too.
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
