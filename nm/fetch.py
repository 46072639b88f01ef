"""Copies a file from where its URL points. All of this blocks, so it runs off the reactor."""

import base64
import hashlib
import os
import re
import stat
from collections.abc import Callable
from contextlib import closing
from urllib.parse import SplitResult, unquote, urlsplit

import attrs

from nm.archives import Writer
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.ids import Address
from yarn_common.launch import SHIPPED_SCHEME, LocalFile
from yarn_common.records import Token
from yarn_common.rpc.blocking import Channel
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

PATIENCE = 60.0  # Seconds for which a source may be silent.


@attrs.frozen
class Source:
    file: LocalFile
    rm: Address
    container_token: Token

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.file.url)


def fetch(source: Source, folder: str, writer: Writer) -> str:
    """Returns the copy, which has the source's name."""
    url = source.url
    if url.scheme not in _FETCHERS:
        raise InvalidInput(f"This node cannot fetch {url.scheme}: URLs. Use one of: {', '.join(_FETCHERS)}.")
    name = os.path.basename(unquote(url.path).rstrip("/"))
    path = f"{folder}/{'file' if name in ('', '.', '..') else name}"
    _FETCHERS[url.scheme](source, path, writer)
    return path


def without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url.partition("?")[0])


def _from_disk(source: Source, path: str, writer: Writer) -> None:
    origin, expected = unquote(source.url.path), source.file.timestamp_ms
    modified = os.stat(origin).st_mtime_ns // 1_000_000
    # Some versions of Java drop the milliseconds.
    if expected > 0 and expected not in (modified, modified - modified % 1000):
        raise InvalidInput(
            f"It changed after the job was submitted (its time is {modified}, not {expected}). Submit again."
        )
    _copy(origin, path, writer, ())


def _copy(origin: str, path: str, writer: Writer, above: tuple[tuple[int, int], ...]) -> None:
    found = os.stat(origin)
    if stat.S_ISREG(found.st_mode):
        with open(origin, "rb") as file:
            writer.write(path, file.read)
    elif not stat.S_ISDIR(found.st_mode):
        raise InvalidInput(f"{origin} is neither a file nor a folder.")
    elif (identity := (found.st_dev, found.st_ino)) in above:
        raise InvalidInput(f"{origin} leads back into the folder that is being copied.")
    else:
        os.makedirs(path)
        made = os.stat(path)
        for name in os.listdir(origin):
            _copy(f"{origin}/{name}", f"{path}/{name}", writer, (*above, identity, (made.st_dev, made.st_ino)))


def _from_web(source: Source, path: str, writer: Writer) -> None:
    import http.client  # Few nodes need these, and they are slow to import.
    import urllib.request

    url = source.url
    user, _, place = url.netloc.rpartition("@")
    request = urllib.request.Request(url._replace(netloc=place).geturl())
    if user:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(user).encode()).decode()}")
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            size = writer.write(path, response.read1)
            promised = response.headers.get("Content-Length", "")
    except http.client.HTTPException as error:
        raise TreadleError(f"The server's answer was broken: {error!r}") from None
    if promised.isdecimal() and size != int(promised):
        raise TreadleError(f"The download ended after {size} of {promised} bytes.")


def _from_rm(source: Source, path: str, writer: Writer) -> None:
    sha256 = source.url.path.lstrip("/").partition("/")[0]
    request = ours.GetFileRequest(sha256=sha256, container_token=convert.token_message(source.container_token))
    digest, is_whole = hashlib.sha256(), False

    def read(_: int) -> bytes:
        nonlocal is_whole
        if is_whole:
            return b""
        chunk = channel.call(methods.GET_FILE, request)
        digest.update(chunk.data)
        request.offset += len(chunk.data)
        is_whole = chunk.end
        return chunk.data

    with closing(Channel(source.rm, patience=PATIENCE)) as channel:
        writer.write(path, read)
    if digest.hexdigest() != sha256:
        raise TreadleError(f"The RM's copy is damaged: its SHA-256 is {digest.hexdigest()}. Submit again.")


_FETCHERS: dict[str, Callable[[Source, str, Writer], None]] = {
    "file": _from_disk,
    "http": _from_web,
    "https": _from_web,
    SHIPPED_SCHEME: _from_rm,
}
