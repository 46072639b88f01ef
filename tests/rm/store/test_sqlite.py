import contextlib
import random
import shutil
import sqlite3
import stat

import pytest

from rm.store.interface import MAX_IN_ONE_WRITE, StoreDamaged, StoreFailing, StoreTooNew
from rm.store.sqlite import SqliteStore

RECORDS = {f"kind/{number}": b"%d" % number * 100 for number in range(MAX_IN_ONE_WRITE)}


def contents(folder):
    """The index of the log is rebuilt by whoever reads it."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.endswith("-shm")}


@pytest.fixture(params=["closed", "crashed"])
def folder(request, tmp_path):
    first, copy = tmp_path / "first", tmp_path / "a copy?#%"
    first.mkdir()
    with contextlib.closing(SqliteStore(first)) as store:
        store.write(RECORDS)
        store.close()
        store.write({"kind/0": None, "kind/never": None, "kind/1": b"new"})
        if request.param == "closed":
            store.close()
        shutil.copytree(first, copy)
    return copy


EXPECTED = {key: value for key, value in RECORDS.items() if key != "kind/0"} | {"kind/1": b"new"}


def test_what_was_written_is_loaded_and_loading_changes_nothing(folder):
    before = contents(folder)
    assert SqliteStore(folder).load() == EXPECTED
    assert contents(folder) == before
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"not a database" * 1000,
        lambda data: data.replace(b"123123123", b"123124123", 1),
        lambda data: data.replace(b"kind/77", b"kind/7x"),
    ],
)
def test_a_damaged_store_is_refused_and_left_alone(folder, damage):
    path = folder / "state.db"
    path.write_bytes(damage(path.read_bytes()))
    before = contents(folder)
    with pytest.raises(StoreDamaged, match=r"state\.db is damaged.*Restore a back-up"):
        SqliteStore(folder).load()
    assert contents(folder) == before


def test_no_flipped_byte_gives_other_records(folder):
    path, chance = folder / "state.db", random.Random(1)
    whole = path.read_bytes()
    for place in [*range(120), *range(3950, 4096, 3), *chance.sample(range(len(whole)), 100)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :])
        with contextlib.suppress(StoreDamaged, StoreTooNew):
            assert SqliteStore(folder).load() == EXPECTED


def test_a_newer_store_is_refused_and_left_alone(folder):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as db:
        db.execute("PRAGMA user_version = 2")
    before = contents(folder)
    with pytest.raises(StoreTooNew, match="has version 2, and this release reads version 1"):
        SqliteStore(folder).load()
    assert contents(folder) == before


def test_a_log_without_its_store_is_not_taken_for_a_fresh_start(tmp_path):
    (tmp_path / "state.db-wal").write_bytes(b"x")
    with pytest.raises(StoreDamaged, match="missing"):
        SqliteStore(tmp_path).load()


def test_a_write_that_does_not_fit_leaves_nothing_and_can_be_repeated(folder):
    batch = {"kind/2": None, "kind/small": b"1", "kind/big": b"x" * 500_000}
    with contextlib.closing(SqliteStore(folder)) as store:
        store._connection().execute("PRAGMA max_page_count = 50")
        with pytest.raises(StoreFailing, match="disk is full"):
            store.write(batch)
        assert store.load() == EXPECTED
        store._connection().execute("PRAGMA max_page_count = 5000")
        store.write(batch)
        assert store.load().keys() == EXPECTED.keys() - {"kind/2"} | {"kind/small", "kind/big"}
