import io
import os
import tarfile
import tempfile
import threading
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nm.localization import archives, zips
from nm.localization.bounded_writer import BoundedWriter
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import FileKind, LocalFile


def unpack(path, kind=FileKind.ARCHIVE, pattern=""):
    writer = BoundedWriter(0o500, threading.Event(), 4)
    return Path(archives.unpack(LocalFile("", kind, pattern=pattern), str(path), f"{path.parent}/out", writer))


def make_tar(path, entries, mode="w"):
    with tarfile.open(path, mode) as opened:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.size = kind, target, 4 * (kind == tarfile.REGTYPE)
            opened.addfile(entry, io.BytesIO(b"data"))
    return path


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.tar.gz", "w:gz"), ("A.TGZ", "w:gz")])
def test_a_tar_keeps_its_links(tmp_path, name, mode):
    entries = [
        ("./", tarfile.DIRTYPE, ""),
        ("./lib/f", tarfile.REGTYPE, ""),
        ("./same", tarfile.LNKTYPE, "./lib/f"),
        ("./lib64", tarfile.SYMTYPE, "lib"),
        ("./bin/python", tarfile.SYMTYPE, "/usr/bin/python3"),
    ]
    out = unpack(make_tar(tmp_path / name, entries, mode))
    assert (out / "same").read_text() == (out / "lib64/f").read_text() == "data"
    assert os.readlink(out / "bin/python") == "/usr/bin/python3"
    assert (out / "lib/f").stat().st_mode & 0o777 == 0o500


def test_a_pattern_unpacks_what_matches_and_keeps_the_jar(tmp_path):
    with zipfile.ZipFile(tmp_path / "job.jar", "w") as jar:
        jar.writestr("lib/a.jar", "")
        jar.writestr("Main.class", "")
    out = unpack(tmp_path / "job.jar", FileKind.PATTERN, "(?:classes/|lib/).*")
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == ["job.jar", "lib", "lib/a.jar"]


def test_an_unknown_kind_of_archive_is_left_as_it_is(tmp_path):
    (path := tmp_path / "a.7z").write_text("data")
    assert unpack(path).read_text() == "data"


def test_a_zip_entry_cannot_climb_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as opened:
        opened.writestr("../escaped", "")
    with pytest.raises(InvalidInput, match="outside"):
        unpack(tmp_path / "a.zip")
    assert not (tmp_path / "escaped").exists()


NAMES = st.sampled_from(
    ["a", "b", "a/b", "a/f", "a/b/f", ".", "..", "../outside", "../outside/f", "OUTSIDE", "OUTSIDE/f"]
)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(NAMES, KINDS, NAMES), max_size=4))
def test_no_tar_touches_anything_outside_its_folder(entries):
    with tempfile.TemporaryDirectory() as top:
        (outside := Path(top, "outside")).mkdir()
        (outside / "f").write_text("mine")
        entries = [
            (name.replace("OUTSIDE", str(outside)), kind, to.replace("OUTSIDE", str(outside)))
            for name, kind, to in entries
        ]
        with suppress(InvalidInput, OSError):
            unpack(make_tar(Path(top, "a.tar"), entries))
        assert [(path.name, path.read_text(), path.stat().st_nlink) for path in outside.iterdir()] == [("f", "mine", 1)]
        assert set(os.listdir(top)) <= {"outside", "out", "a.tar"}
        assert not Path(top, "out").is_symlink()


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize(("count", "size", "cause"), [(5, 1 << 20, "more than 4MiB"), (30, 0, "more than 20 files")])
def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch, name, count, size, cause):
    for module in ("nm.localization.archives", "nm.localization.bounded_writer"):
        monkeypatch.setattr(f"{module}.MAX_ENTRIES", 20)
    (tmp_path / "f").write_bytes(bytes(size))
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as z,
        tarfile.open(tmp_path / "a.tgz", "w:gz") as t,
    ):
        for number in range(count):
            z.write(tmp_path / "f", str(number))
            t.add(tmp_path / "f", str(number))
    with pytest.raises(InvalidInput, match=cause):
        unpack(tmp_path / name)
    assert sum(path.stat().st_size for path in (tmp_path / "out").iterdir()) <= 4 << 20


@pytest.mark.parametrize("kind", [tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.FIFOTYPE])
def test_entries_of_every_kind_count(tmp_path, monkeypatch, kind):
    for module in ("nm.localization.archives", "nm.localization.bounded_writer"):
        monkeypatch.setattr(f"{module}.MAX_ENTRIES", 20)
    with pytest.raises(InvalidInput, match="more than 20"):
        unpack(make_tar(tmp_path / "a.tar", [("same", kind, "x")] * 30))


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_huge_header_is_not_read_into_memory(tmp_path, form):
    with tarfile.open(tmp_path / "a.tgz", "w:gz", format=form) as opened:
        opened.addfile(tarfile.TarInfo("x" * (2 << 20)))
    with pytest.raises(InvalidInput, match="a header takes"):
        unpack(tmp_path / "a.tgz")


def test_a_map_of_holes_is_not_read_into_memory(tmp_path):
    entry, numbers = tarfile.TarInfo("f"), b"1000000\n" + b"1000000\n" * 200_000
    entry.pax_headers, entry.size = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}, len(numbers)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as opened:
        opened.addfile(entry, io.BytesIO(numbers))
    with pytest.raises(InvalidInput, match="a header takes"):
        unpack(tmp_path / "a.tgz")


def test_a_zips_huge_list_is_not_read_into_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MAX_ZIP_LIST", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as opened:
        for number in range(100):
            opened.writestr(str(number), "data")
    with pytest.raises(InvalidInput, match="a header takes"):
        unpack(tmp_path / "a.zip")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zips_entry_is_expanded_a_piece_at_a_time(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as opened:
        opened.writestr("f", bytes(3 << 20))
    with zipfile.ZipFile(tmp_path / "a.zip") as opened:
        read = zips.reader_of(opened, opened.getinfo("f"))
        assert read(10) == bytes(10)
        tracemalloc.start()
        size = sum(map(len, iter(lambda: read(1000), b"")))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (size, peak < 1 << 20) == ((3 << 20) - 10, True)


@pytest.mark.parametrize(("pattern", "timeout", "cause"), [("(a*)*b", 0.2, "takes over"), ("(", 60, "not a regular")])
def test_a_pattern_cannot_stop_the_nm(tmp_path, monkeypatch, pattern, timeout, cause):
    monkeypatch.setattr(archives, "PATTERN_TIMEOUT", timeout)
    with zipfile.ZipFile(tmp_path / "job.jar", "w") as jar:
        jar.writestr("a" * 100, "")
    with pytest.raises(InvalidInput, match=cause):
        unpack(tmp_path / "job.jar", FileKind.PATTERN, pattern)
