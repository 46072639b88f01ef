"""Archives as the usual tools make them, whole and damaged."""

import bz2
import gzip
import io
import lzma
import os
import random
import shutil
import subprocess
import tarfile
import threading
import types
import zipfile

import pytest

from nm.localization import archives
from nm.localization.bounded_writer import BoundedWriter
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import FileKind, LocalFile

try:
    from compression import zstd
except ImportError:
    from backports import zstd

CONTENT = {"a": random.Random(1).randbytes(300), "d/b": b"text " * 200, "d/c": b""}
COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}


def unpack(folder, data):
    """Unpacks bytes as for the library, where the name does not count. Returns the files' contents."""
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    (folder / "packed").write_bytes(data)
    writer = BoundedWriter(0o755, threading.Event(), 16, keeps_modes=True)
    archives.unpack(LocalFile("", FileKind.ARCHIVE), str(folder / "packed"), str(out), writer, by_name=False)
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def tar_of(content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as opened:
        for name, data in content.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            opened.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def zip_of(content, method=zipfile.ZIP_DEFLATED, zip64=False):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as opened:
        for name, data in content.items():
            with opened.open(name, "w", force_zip64=zip64) as entry:
                entry.write(data)
    return packed.getvalue()


def piped_zip_of(content):
    """Each entry's size and checksum follow it, since the writer cannot go back."""
    pieces = []
    pipe = types.SimpleNamespace(write=lambda data: pieces.append(data) or len(data), flush=lambda: None)
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, data in content.items():
            opened.writestr(name, data)
    return b"".join(pieces)


PACKED = {
    **{name: compress(tar_of(CONTENT)) for name, compress in COMPRESSORS.items()},
    **{
        f"{name} in two streams": compress(tar_of(CONTENT)[:1024]) + compress(tar_of(CONTENT)[1024:])
        for name, compress in COMPRESSORS.items()
    },
    "zip": zip_of(CONTENT),
    "zip, stored": zip_of(CONTENT, zipfile.ZIP_STORED),
    "zip, bzip2": zip_of(CONTENT, zipfile.ZIP_BZIP2),
    "zip, lzma": zip_of(CONTENT, zipfile.ZIP_LZMA),
    "zip64": zip_of(CONTENT, zip64=True),
}


@pytest.mark.parametrize(
    "command",
    [
        "tar -cf - .",
        "tar -cf - --format=v7 .",
        "tar -cf - --format=posix --sparse .",
        "tar -cf - --listed-incremental=../list .",
        "tar -cf - --label=backup .",
        "tar -czf - .",
        "tar -cf - . | bzip2",
        "tar -cf - . | xz -9",
        "tar -cf - . | xz --format=lzma",
        "tar -cf - . | zstd -19",
        "tar -cf - . | pzstd",
        "zip -qry ../z.zip . && cat ../z.zip",
        "zip -qry -Z bzip2 ../z.zip . && cat ../z.zip",
        "zip -qry -fz ../z.zip . && cat ../z.zip",
        "LC_ALL=C zip -qry ../z.zip . && cat ../z.zip",
    ],
)
def test_what_the_tools_make_keeps_its_links_modes_and_times(tmp_path, command):
    (top := tmp_path / "top").mkdir()
    for name, mode in (("données", 0o640), ("tool", 0o750)):
        (top / name).write_text(name * 100)
        (top / name).chmod(mode)
        os.utime(top / name, (1_600_000_000, 1_600_000_000))
    (top / "empty").mkdir()
    (top / "link").symlink_to("tool")
    made = subprocess.run(command, shell=True, cwd=top, capture_output=True, check=False)
    if made.returncode == 127:
        pytest.skip(made.stderr.decode())
    assert made.returncode == 0, made.stderr
    assert unpack(tmp_path, made.stdout) == {name: (top / name).read_bytes() for name in ("données", "tool", "link")}
    out = tmp_path / "out"
    assert (os.readlink(out / "link"), (out / "empty").is_dir()) == ("tool", True)
    found = [(out / name).stat() for name in ("données", "tool")]
    assert [(each.st_mode & 0o777, each.st_mtime) for each in found] == [(0o640, 1.6e9), (0o750, 1.6e9)]


@pytest.mark.parametrize("name", PACKED)
def test_a_flipped_bit_or_a_cut_never_gives_other_files(tmp_path, name):
    whole, chance = PACKED[name], random.Random(name)
    assert unpack(tmp_path, whole) == CONTENT
    refused = 0
    for _ in range(60):
        flipped = bytearray(whole)
        flipped[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        try:
            assert unpack(tmp_path, flipped) == CONTENT  # Some bits mean nothing, such as those of gzip's time.
        except InvalidInput:
            refused += 1
    assert refused > 30
    for size in [*chance.sample(range(len(whole)), 10), len(whole) - 1]:
        with pytest.raises(InvalidInput, match="damaged"):
            unpack(tmp_path, whole[:size])


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(tar_of(CONTENT)[:1024], id="a tar cut between two files"),
        pytest.param(tar_of(CONTENT).replace(b"d/b", b"d/B"), id="a tar with a damaged header"),
        pytest.param(tar_of(CONTENT)[:1024] + bytes(512) + tar_of(CONTENT)[1536:], id="a tar with a blank header"),
        pytest.param(tar_of(CONTENT) + tar_of({"more": b""}), id="two tars"),
        *(pytest.param(PACKED[name] + b"junk" + PACKED[name], id=f"junk in {name}") for name in COMPRESSORS),
        pytest.param(PACKED["zip"] + zip_of({"more": b""}), id="two zips"),
        pytest.param(zip_of({"in": PACKED["zip"], "b": b""}, zipfile.ZIP_STORED)[:-130], id="a zip cut after another"),
    ],
)
def test_damage_that_hides_files_is_refused(tmp_path, data):
    with pytest.raises(InvalidInput, match="damaged"):
        unpack(tmp_path, data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "no archive"), (b"a,b\n" * 500, "no archive"), (gzip.compress(b"a,b\n" * 500), "other than a tar")],
    ids=["nothing", "text", "compressed text"],
)
def test_what_is_no_archive_is_refused(tmp_path, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        unpack(tmp_path, data)


def test_a_later_volume_of_a_tar_is_refused(tmp_path):
    (tmp_path / "f").write_bytes(b"x" * 15_000)
    subprocess.run(["tar", "-cM", "-L10", "-f1.tar", "-f2.tar", "f"], cwd=tmp_path, check=True)
    for name, cause in {"1.tar": "damaged", "2.tar": "one of several volumes"}.items():
        with pytest.raises(InvalidInput, match=cause):
            unpack(tmp_path, (tmp_path / name).read_bytes())


def test_a_dictionary_that_is_too_large_is_named_as_the_cause(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 30})
    with pytest.raises(InvalidInput, match="too much memory"):
        unpack(tmp_path, compressor.compress(tar_of(CONTENT)) + compressor.flush())


@pytest.mark.parametrize(
    ("data", "content"),
    [
        pytest.param(tar_of({}), {}, id="an empty tar"),
        pytest.param(zip_of({}), {}, id="an empty zip"),
        pytest.param(tar_of({"BZh9": b"x"}), {"BZh9": b"x"}, id="a tar that starts like bzip2"),
        pytest.param(b"#!/usr/bin/env python3\n" + PACKED["zip"], CONTENT, id="a zip after a script"),
        pytest.param(piped_zip_of(CONTENT), CONTENT, id="a zip that was written to a pipe"),
        pytest.param(PACKED["xz"] + bytes(8), CONTENT, id="padding"),
    ],
)
def test_unusual_archives(tmp_path, data, content):
    assert unpack(tmp_path, data) == content


def test_a_zip_from_windows_has_folders(tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as opened:
        entry = zipfile.ZipInfo("d\\f")
        entry.create_system = 0
        opened.writestr(entry, "x")
    assert unpack(tmp_path, packed.getvalue()) == {"d/f": b"x"}


def test_nothing_is_written_through_a_zips_link(tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as opened:
        link = zipfile.ZipInfo("d")
        link.external_attr = 0o120777 << 16
        opened.writestr(link, str(tmp_path))
        opened.writestr("d/escaped", "x")
    with pytest.raises(InvalidInput, match="which is a link"):
        unpack(tmp_path, packed.getvalue())
    assert not (tmp_path / "escaped").exists()
