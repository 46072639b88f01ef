"""Tells the kinds of archive apart. A client checks what it ships with this, and a node what it unpacks."""

import re
from typing import IO, Literal

ArchiveFormat = Literal["tar", "gzip", "bzip2", "xz", "zstd", "zip"]  # The four compressions each hold a tar.

TAR_SUFFIXES = (
    ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz", ".tar.lzma", ".tar.zst", ".tzst",
)  # fmt: skip
ARCHIVE_SUFFIXES = (*TAR_SUFFIXES, ".zip", ".jar")
NO_ARCHIVE = (
    "It is damaged, or no archive: it is neither a zip nor a tar (plain, gzip, bzip2, xz or zstd). "
    "Pack it again, or ship it as a file."
)

_SIGNATURES: dict[ArchiveFormat, bytes] = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ\x00|\x5d\x00\x00",  # The second is its forerunner, lzma.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # The second is a frame to skip, with which pzstd starts.
    "zip": rb"PK\x03\x04",
}


def format_of(file: IO[bytes]) -> ArchiveFormat | None:
    """Returns an archive's format, going by its content, or None if it is no archive. The file is left at its start."""
    import tarfile  # These are slow to import, and most jobs have no archive.
    import zipfile

    head = file.read(tarfile.BLOCKSIZE)
    try:
        if head != bytes(tarfile.BLOCKSIZE):  # That is how an empty tar starts.
            tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
        return "tar"
    except tarfile.HeaderError:
        named = next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), None)
        return named or ("zip" if zipfile.is_zipfile(file) else None)  # A zip may follow a script that runs it.
    finally:
        file.seek(0)
