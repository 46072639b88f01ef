"""Reads the entries of a zip, and checks each against its checksum."""

import copy
import math
import os
import stat
import struct
import time
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from nm.localization.readers import BoundedReader, DamagedArchive, DecompressingReader
from yarn_common.errors import InvalidInput

_COMPRESSIONS = {zipfile.ZIP_BZIP2: "bzip2", zipfile.ZIP_LZMA: "xz", 93: "zstd"}
_UNIX = 3
_IS_ENCRYPTED, _HAS_END_MARK, _IS_UTF8 = 0x1, 0x2, 0x800  # An entry's flags.
_END_RECORD = struct.Struct("<4s6xH10x")  # Its signature, and the number of entries.


def open_whole(file: IO[bytes], max_list: int) -> zipfile.ZipFile:
    """Opens a zip, and raises if its list leaves out entries or takes over `max_list` bytes."""
    starts_with_entry = file.read(4) == b"PK\x03\x04"
    bounded: Any = BoundedReader(file, max_list)
    opened = zipfile.ZipFile(bounded)
    bounded.max_bytes = math.inf
    entries = opened.infolist()
    file.seek(max(0, file.seek(0, os.SEEK_END) - _END_RECORD.size - (1 << 16)))
    tail = file.read()
    _, count = _END_RECORD.unpack_from(tail, tail.rfind(b"PK\x05\x06", 0, len(tail) - _END_RECORD.size + 4))
    is_miscounted = count not in (0xFFFF, len(entries) & 0xFFFF)  # With the first, the number is zip64's to give.
    if is_miscounted or (starts_with_entry and all(entry.header_offset for entry in entries)):
        raise DamagedArchive("it has entries that its list leaves out")
    if any(entry.header_offset < 0 for entry in entries):
        raise DamagedArchive("its start is missing")
    return opened


def name_of(entry: zipfile.ZipInfo) -> str:
    """Returns an entry's name as `unzip` reads it."""
    if entry.create_system != _UNIX:
        return entry.filename.replace("\\", "/")  # PowerShell writes those.
    return entry.filename if entry.flag_bits & _IS_UTF8 else os.fsdecode(entry.filename.encode("cp437"))


def mode_of(entry: zipfile.ZipInfo) -> int | None:
    """Returns an entry's type and permissions, if the zip has them. Python's `writestr` leaves only a default."""
    mode = entry.external_attr >> 16
    return mode if entry.create_system == _UNIX and (stat.S_IFMT(mode) or mode not in (0, 0o600)) else None


def time_of(entry: zipfile.ZipInfo) -> float:
    return time.mktime((*entry.date_time, 0, 0, -1))


def reader_of(opened: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Callable[[int], bytes]:
    """Returns a function that reads an entry's content, and raises by its end if that is damaged."""
    if entry.flag_bits & _IS_ENCRYPTED:
        raise InvalidInput(f"{entry.filename!r} is encrypted. Pack it without a password.")
    if entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return _checked(entry, opened.open(entry).read)
    if entry.compress_type not in _COMPRESSIONS:
        raise InvalidInput(
            f"{entry.filename!r} is damaged, or compressed by a method ({entry.compress_type}) other than deflate, "
            "bzip2, lzma and zstd. Pack it with plain `zip`."
        )
    # zipfile would expand these in memory, to any size. So it is made to hand over the compressed bytes.
    stored = copy.copy(entry)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, entry.compress_size
    del stored.CRC
    raw, head = opened.open(stored), b""
    if entry.compress_type == zipfile.ZIP_LZMA:  # A .lzma file starts with the same properties, and then the size.
        head = raw.read(9)[4:] + (
            b"\xff" * 8 if entry.flag_bits & _HAS_END_MARK else struct.pack("<Q", entry.file_size)
        )
    return _checked(entry, DecompressingReader(raw.read, _COMPRESSIONS[entry.compress_type], head).read)


def _checked(entry: zipfile.ZipInfo, read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    size = crc = 0

    def read_and_check(most: int) -> bytes:
        nonlocal size, crc
        data = read(most)
        size, crc = size + len(data), zlib.crc32(data, crc)
        if not data and (size, crc) != (entry.file_size, entry.CRC):
            raise DamagedArchive(f"{entry.filename!r} does not match its checksum")
        return data

    return read_and_check
