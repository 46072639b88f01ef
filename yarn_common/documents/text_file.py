"""The one place where a file's bytes become text.

A file is UTF-8, UTF-16 or UTF-32, with or without a byte order mark. JSON, YAML and XML all tell these apart by the
first four bytes, so the standard library's rule for JSON serves for every format. Nothing is guessed from the rest.
"""

import io
import json
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

from yarn_common.errors import InvalidInput

if TYPE_CHECKING:
    from gzip import GzipFile

MAX_BYTES = 16 * 1024**2
_SAVE_AS_UTF8 = "Save the file as UTF-8."


def read_bytes(path: Path) -> bytes:
    """Reads a whole file of at most MAX_BYTES."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{path} is larger than {MAX_BYTES // 1024**2} MiB, the most that is read.")
    return content


def read_text(path: Path) -> str:
    """Reads a whole file of at most MAX_BYTES as text. Its line ends are left as they are."""
    return decode(read_bytes(path), path)


def decode(content: bytes, path: Path, encoding: str | None = None, advice: str = _SAVE_AS_UTF8) -> str:
    """Decodes the content of the file at `path`. `encoding` is for a format that declares its own."""
    try:
        text = _as_text(io.BufferedReader(io.BytesIO(content)), encoding=encoding, newline="")
    except LookupError:
        raise InvalidInput(f"{path}:1: The encoding {encoding} is not known. {advice}") from None
    try:
        return text.read()
    except UnicodeError as error:
        raise _undecodable(path, 1, text.encoding, error, advice) from None


def read_lines(path: Path, max_length: int, *, errors: str = "strict") -> Generator[tuple[int, str], None, None]:
    """Streams the numbered lines of a file of any size, which may be gzipped. `errors` is as for `open`."""
    import gzip  # Only a command that reads a trace should pay for these imports.
    import zlib

    number = 0
    try:
        with path.open("rb") as file:
            text = _as_text(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file, errors)
            for number, line in enumerate(iter(lambda: text.readline(max_length), ""), 1):
                if len(line) == max_length:
                    raise InvalidInput(f"{path}:{number}: This line is too long, at {max_length:,} characters or more.")
                yield number, line
    except UnicodeError as error:
        raise _undecodable(path, number + 1, text.encoding, error, _SAVE_AS_UTF8) from None
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from None


def _as_text(
    file: "io.BufferedReader | GzipFile",
    errors: str = "strict",
    *,
    encoding: str | None = None,
    newline: str | None = None,
) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)), errors, newline)


def _unreadable(path: Path, error: Exception) -> InvalidInput:
    return InvalidInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.")


def _undecodable(path: Path, line: int, encoding: str, error: UnicodeError, advice: str) -> InvalidInput:
    """The error for bytes that are not text. `line` is the one in which the chunk that failed begins."""
    if isinstance(error, UnicodeDecodeError):
        line += error.object.count(b"\n", 0, error.start)
    return InvalidInput(f"{path}:{line}: This is not {encoding.upper().removesuffix('-SIG')} text. {advice}")
