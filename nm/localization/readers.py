"""Reads an archive's bytes in bounded memory, and notices when they are damaged."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

from yarn_common.errors import InvalidInput

_PIECE = 1 << 16
MAX_DICTIONARY = 1 << 28  # Bytes of memory that xz may ask for. `xz -9` needs a quarter of it.


class DamagedArchive(Exception):
    """An archive's bytes are not what its format demands."""


class BoundedReader:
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


class Decompressor(Protocol):
    """What the decompressors of bz2, lzma and zstd have in common."""

    @property
    def eof(self) -> bool: ...

    @property
    def needs_input(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def decompressor(compression: str) -> Decompressor:
    """Returns a new decompressor for bzip2, xz or zstd. Python may have been built without any of them."""
    try:
        if compression == "bzip2":
            import bz2

            return bz2.BZ2Decompressor()
        if compression == "xz":
            import lzma

            return lzma.LZMADecompressor(memlimit=MAX_DICTIONARY)
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        made: Decompressor = zstd.ZstdDecompressor()
        return made
    except ImportError as error:
        raise InvalidInput(f"This node's Python cannot read {compression} ({error}). Pack it with gzip.") from None


class DecompressingReader:
    """Reads one compressed stream after another, as parallel compressors write them.

    The standard library's readers stop without a word at a stream whose start is damaged, and this one raises.
    `read` gives compressed bytes, and `head` is put before them.
    """

    def __init__(self, read: Callable[[int], bytes], compression: str, head: bytes = b"") -> None:
        self._read = read
        self._compression = compression
        self._stream = decompressor(compression)
        self._input = head

    def read(self, size: int) -> bytes:
        """Returns up to `size` bytes, and none only at the end."""
        while True:
            if self._stream.eof and not self._start_next_stream():
                return b""
            data, self._input = self._input, b""
            if not data and self._stream.needs_input and not (data := self._read(_PIECE)):
                raise DamagedArchive("it is cut short")
            try:
                if output := self._stream.decompress(data, size):
                    return output
            except Exception as error:  # Each library has a class of its own.
                if "memory" in str(error).lower():
                    raise InvalidInput(
                        "The archive is damaged, or takes too much memory to unpack. "
                        "Pack it with a smaller dictionary: at most `xz -9` or `zstd --long=27`."
                    ) from None
                raise DamagedArchive(str(error)) from None

    def _start_next_stream(self) -> bool:
        rest = self._stream.unused_data
        while not (rest := rest.lstrip(b"\0")):  # Zeros may pad a stream.
            if not (rest := self._read(_PIECE)):
                return False
        self._stream, self._input = decompressor(self._compression), rest
        return True
