"""Reads the files that people write, however their editors save them."""

import codecs
from pathlib import Path

from yarn_common.errors import InvalidInput

MAX_BYTES = 16 * 1024**2


def read_bytes(path: Path) -> bytes:
    """A file that a person wrote, up to MAX_BYTES."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{path} is larger than {MAX_BYTES // 1024**2} MiB, the most that is read.")
    return content


def read_text(path: Path) -> str:
    """The same as text: UTF-8, or UTF-16 with a BOM."""
    content = read_bytes(path)
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}:{line}: This is not UTF-8 text. Save the file as UTF-8.") from None
