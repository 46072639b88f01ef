"""Files for a container: written as `SOURCE` or `SOURCE#NAME`, where the source is a path or a URL."""

import hashlib
import os
import re
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import quote, unquote, urlsplit

from am_client.cluster import QUICK_TIMEOUT, Cluster, printable
from yarn_common.errors import InvalidInput
from yarn_common.ids import ApplicationId
from yarn_common.launch import SHIPPED_SCHEME, FileKind, LocalFile
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

Source = str | os.PathLike[str]


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", source))


def written(name: str, file: LocalFile) -> str:
    """The text that names this file again."""
    return f"{file.url}#{quote(name)}"


class Shipper:
    """Puts local files and folders in the RM's store. Hadoop has none, so there the nodes must see them."""

    def __init__(self, cluster: Cluster, application: ApplicationId, is_treadle: bool) -> None:
        self._cluster = cluster
        self._application = application
        self._is_treadle = is_treadle
        self._lock = threading.Lock()
        self._shipped: dict[object, str] = {}  # URLs, by the state that the source was in.

    def resolve(self, files: Iterable[Source], archives: Iterable[Source] = ()) -> dict[str, LocalFile]:
        """By name in the working folder."""
        found: dict[str, LocalFile] = {}
        for sources, kind in ((files, FileKind.FILE), (archives, FileKind.ARCHIVE)):
            for given in [sources] if isinstance(sources, str | os.PathLike) else sources:
                source, name = _split(os.fspath(given))
                try:
                    file = self._remote(source, kind) if is_url(source) else self._local(Path(source), kind)
                except OSError as error:
                    raise InvalidInput(f"Cannot ship {error.filename or source}: {error.strerror}.") from None
                if found.setdefault(name, file) != file:
                    raise InvalidInput(f"Two files would be named {name!r}. Rename one: {source}#OTHER-NAME")
        return found

    def _remote(self, url: str, kind: FileKind) -> LocalFile:
        if url.startswith("file:") and not self._is_treadle:
            return self._local(Path(unquote(urlsplit(url).path)), kind)
        return LocalFile(url, kind)

    def _local(self, path: Path, kind: FileKind) -> LocalFile:
        path = Path(os.path.abspath(path))
        status = path.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if not is_folder and not stat.S_ISREG(status.st_mode):
            raise InvalidInput(f"Cannot ship {path}: it is neither a file nor a folder.")
        if not self._is_treadle:
            return LocalFile(path.as_uri(), kind, size=status.st_size, timestamp_ms=status.st_mtime_ns // 10**6)
        members = list(_walk(path)) if is_folder else [path]
        statuses = map(os.lstat, members) if is_folder else [status]
        state = (path, *((m, s.st_size, s.st_ctime_ns) for m, s in zip(members, statuses, strict=True)))
        with self._lock:
            if state not in self._shipped:
                with _pack(path, members) if is_folder else path.open("rb") as stream:
                    self._shipped[state] = self._put(stream, path.name + ".tar" * is_folder)
        return LocalFile(self._shipped[state], FileKind.ARCHIVE if is_folder else kind)

    def _put(self, stream: IO[bytes], name: str) -> str:
        digest = hashlib.sha256()
        while data := stream.read(methods.LARGEST_CHUNK):
            digest.update(data)
        request = ours.PutFileRequest(
            application_id=convert.application_id_message(self._application),
            sha256=digest.hexdigest(),
            size=stream.tell(),
            offset=0,
        )
        while True:
            stream.seek(request.offset)
            wanted = min(methods.LARGEST_CHUNK, request.size - request.offset)
            request.data = stream.read(wanted)
            if len(request.data) < wanted:
                raise InvalidInput(f"{name} changed while it was being shipped. Try again.")
            request.offset = self._cluster.call(methods.PUT_FILE, request, QUICK_TIMEOUT).offset
            if request.offset >= request.size:
                return f"{SHIPPED_SCHEME}:///{request.sha256}/{quote(printable(name))}"


def _split(text: str) -> tuple[str, str]:
    """The source, and its name in the working folder."""
    if is_url(text):
        if text != printable(text):
            raise InvalidInput(f"{text!r} has bytes that are not UTF-8. In a URL, write such a byte like %FF.")
        source, _, name = text.partition("#")
        try:
            parts = urlsplit(source)
            _ = parts.port
        except ValueError as error:
            raise InvalidInput(f"{text!r} is not a URL: {error}.") from None
        name = unquote(name) or PurePosixPath(unquote(parts.path)).name
    else:
        source, name = text, ""
        if "#" in text and not os.path.lexists(text):
            source, _, name = text.rpartition("#")
        if not source or "\0" in source:
            raise InvalidInput(f"{text!r} is not a path or a URL.")
        name = name or os.path.basename(os.path.abspath(source))
    link = PurePosixPath(name)
    if not link.parts or link.is_absolute() or ".." in link.parts or name != printable(name):
        raise InvalidInput(
            f"{name!r} cannot be a name in the working folder. Give the file one: {printable(source)}#NAME"
        )
    return source, str(link)


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.is_symlink() or entry.is_file():
            yield entry
        elif entry.is_dir():
            yield entry
            yield from _walk(entry)


def _pack(folder: Path, members: Iterable[Path]) -> IO[bytes]:
    """A link that leads out of the folder would dangle on a node, so the file behind it goes instead."""
    import tarfile
    import tempfile

    stream = tempfile.TemporaryFile()  # noqa: SIM115
    root = folder.resolve()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for member in members:
            source = member
            if member.is_symlink():
                target = Path(os.path.realpath(member))
                if member.readlink().is_absolute() or not target.is_relative_to(root):
                    if not target.is_file():
                        raise InvalidInput(
                            f"Cannot ship {member}: it is a link to {target}, which is not a file. "
                            "Ship that by itself, or make the link relative and inside the folder."
                        )
                    source = target
            archive.add(source, member.relative_to(folder), recursive=False)
    stream.seek(0)
    return stream
