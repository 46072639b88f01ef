"""Unpacks one try's outputs out of sight, checks them, and only then puts them among the user's files."""

import errno
import filecmp
import hashlib
import io
import itertools
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from yarn_common.base import path_patterns
from yarn_common.errors import InvalidInput
from yarn_common.model.outputs import OutputEntry, is_beneath

_CHUNK = 1 << 20
_END_OF_ARCHIVE = 1024  # Bytes of zeros.
_PREFIX = ".treadle-"
_MAX_NAME = 255


class _Member(NamedTuple):
    path: str
    draft: str | None  # Where its content lies meanwhile. None for a folder.


class _Stream(io.RawIOBase):
    """A readable file over pieces of bytes."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.size = self.end_of_data = 0  # Of what has come so far: in all, and without the zeros at its end.
        self._pieces = pieces
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._held:
            piece = next(self._pieces, b"")
            if data := len(piece.rstrip(b"\0")):
                self.end_of_data = self.size + data
            self.size, self._held = self.size + len(piece), memoryview(piece)
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


class Draft:
    """A hidden folder in the destination, which holds one try's outputs until all have come. It must be closed.

    Its methods raise InvalidInput if the outputs are not right, and OSError if they cannot be written.
    """

    def __init__(self, destination: Path) -> None:
        destination.mkdir(parents=True, exist_ok=True)
        self.moved: dict[str, str] = {}  # The outputs that were put beside the user's own, with their new paths.
        self.spared: list[str] = []  # The user's files that differ from a shipped one, and were not replaced by it.
        self._shipped_times: dict[str, int] = {}  # Of the shipped files that the task did not change.
        self._folder = tempfile.mkdtemp(prefix=_PREFIX, dir=destination)
        self._members: list[_Member] = []

    @property
    def is_empty(self) -> bool:
        return not self._members

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def lacks(self, patterns: Iterable[str]) -> list[str]:
        """Returns those of some paths and patterns of which there is nothing here."""
        paths = [member.path for member in self._members]
        return [each for each in patterns if not any(path_patterns.covers(each, path) for path in paths)]

    def fill(
        self, pieces: Iterator[bytes], listed: Iterable[OutputEntry] | None, declared: Sequence[str] | None
    ) -> None:
        """Takes the plain files and folders in a tar archive. They must be the `listed` ones, and be `declared`."""
        stream, expected = _Stream(pieces), None if listed is None else iter(listed)
        drafts: dict[str, str] = {}  # For the hard links in an archive that a launch has packed.
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                    found = self._take(archive, member, drafts)
                    if expected is not None:
                        drafts.clear()
                        if (wanted := next(expected, None)) and wanted.shipped_time:
                            self._shipped_times[wanted.path] = wanted.shipped_time
                        if found != (wanted and wanted._replace(shipped_time=0)):
                            raise InvalidInput(f"{wanted.path if wanted else member.name!r} is not as it was taken.")
                end = archive.offset
        except tarfile.TarError as error:
            raise InvalidInput(f"They are damaged or cut short: {error}.") from None
        while stream.read(_CHUNK):
            pass
        # tarfile takes a header that is damaged or missing for the end.
        if stream.end_of_data > end or stream.size < end + _END_OF_ARCHIVE or (expected and next(expected, None)):
            raise InvalidInput("They are damaged or cut short.")
        for path in self._outermost() if declared is not None else ():
            if not any(path_patterns.covers(pattern, path) for pattern in declared or ()):
                raise InvalidInput(f"They hold {path!r}, which is not an output.")

    def put_over(self, into: Path, *, may_hold_sources: bool = False) -> Iterator[Path]:
        """Puts the outputs in place of any files of the same names, and yields each file's path.

        With `may_hold_sources`, a shipped file that the task did not change replaces only one that is older.
        """
        for path, draft in self._members:  # First, so that such a clash leaves no mix of old and new.
            if os.path.lexists(place := into / path) and place.is_dir() != (draft is None):
                what = "a folder, and the output is a file" if draft else "no folder, and the output is one"
                raise InvalidInput(f"{place} is {what}. Move it, or fetch them into another folder.")
        return _put((each for each in self._members if not (may_hold_sources and self._spares(each, into))), into)

    def put_beside(self, into: Path) -> Iterator[Path]:
        """Does as `put_over`, but gives another name to each output that differs from what is there."""
        members = sorted(self._members, key=lambda member: member.path.replace("/", "\0"))
        start = 0
        for top in self._outermost():
            end = start
            while end < len(members) and path_patterns.is_within(members[end].path, top):
                end += 1
            for name in _names_beside(top):
                renamed = [_Member(name + path[len(top) :], draft) for path, draft in members[start:end]]
                if not os.path.lexists(into / name) or _is_there(renamed, into):
                    break
            if name != top:
                self.moved[top] = name
            yield from _put(renamed, into)
            start = end

    def _spares(self, member: _Member, into: Path) -> bool:
        time, place = self._shipped_times.get(member.path), into / member.path
        if not (time and member.draft and place.is_file() and max(1, place.stat().st_mtime) >= time):
            return False
        if not filecmp.cmp(member.draft, place, shallow=False):
            self.spared.append(member.path)
        return True

    def _outermost(self) -> list[str]:
        return path_patterns.outermost(member.path for member in self._members)

    def _take(self, archive: tarfile.TarFile, member: tarfile.TarInfo, drafts: dict[str, str]) -> OutputEntry | None:
        """Keeps a member if it is a plain file or a folder, and returns its entry as the node's list would have it."""
        if not is_beneath(path := str(PurePosixPath(member.name))):
            raise InvalidInput(f"They hold {member.name!r}, which is not an output.")
        if member.isdir():
            self._members.append(_Member(path, None))
            return OutputEntry("folder", path)
        if member.isfile():
            content = archive.extractfile(member)
        elif member.islnk() and member.linkname in drafts:
            content = open(drafts[member.linkname], "rb")  # noqa: SIM115
        else:
            return None
        assert content
        draft, is_executable = f"{self._folder}/{len(self._members)}", bool(member.mode & 0o100)
        with content:
            digest = _write(draft, content, 0o777 if is_executable else 0o666)
        drafts[member.name] = draft
        self._members.append(_Member(path, draft))
        return OutputEntry("file", path, member.size, digest, is_executable)


def _write(path: str, content: IO[bytes], mode: int) -> str:
    """Writes a new file, and returns its checksum."""
    digest = hashlib.sha256()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def _put(members: Iterable[_Member], into: Path) -> Iterator[Path]:
    for path, draft in members:
        place = into / path
        (place.parent if draft else place).mkdir(parents=True, exist_ok=True)
        if draft:
            _replace(draft, place)
            yield place


def _replace(draft: str, place: Path) -> None:
    try:
        os.replace(draft, place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy = place.with_name(f"{_PREFIX}{os.urandom(6).hex()}")  # A folder on the way lies on another disk.
        try:
            shutil.copy(draft, copy)
            copy.replace(place)
        finally:
            copy.unlink(missing_ok=True)


def _names_beside(path: str) -> Iterator[str]:
    """Yields a path, and then `path.failed`, `path.failed-2` and so on."""
    yield path
    folder, name = os.path.split(path)
    for number in itertools.count(1):
        suffix = ".failed" if number == 1 else f".failed-{number}"
        while len(os.fsencode(name + suffix)) > _MAX_NAME:
            name = name[:-1]
        yield os.path.join(folder, name + suffix)


def _is_there(members: Sequence[_Member], into: Path) -> bool:
    """Whether an output is there already, or is a folder and so is an empty one."""
    top = into / members[0].path
    if not members[0].draft and top.is_dir() and not any(top.iterdir()):
        return True
    return all(
        (into / path).is_file() and filecmp.cmp(draft, into / path, shallow=False) if draft else (into / path).is_dir()
        for path, draft in members
    )
