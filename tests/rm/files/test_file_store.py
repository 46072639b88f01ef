import hashlib
import random
import shutil

import pytest

from rm.files.blob_store import FORMAT, UPLOAD_TIMEOUT, FileStore, name_of
from rm.store.folder import StateFolder
from yarn_common.errors import InvalidInput, RemoteError
from yarn_common.wire.methods import MAX_CHUNK as MIB


def sha(data):
    return hashlib.sha256(data).hexdigest()


def content(seed, size=MIB):
    return random.Random(seed).randbytes(size)


def ship(store, data, app="a", user="ann"):
    offset = None
    while offset != len(data):
        start = offset or 0
        offset = store.put(user, app, sha(data), len(data), start, data[start : start + MIB])


def fetch(store, data, user="ann"):
    got, end = b"", False
    while not end:
        chunk, end = store.get(user, sha(data), len(got))
        got += chunk
    return got


def on_disk(folder):
    return sum(path.stat().st_size for path in (folder / FORMAT).glob("*/*"))


@pytest.fixture
def store(tmp_path):
    return FileStore(tmp_path, 3)


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, 3 * MIB])
def test_a_file_comes_back_and_is_not_sent_twice(store, size):
    data = content(0, size)
    ship(store, data)
    assert fetch(store, data) == data
    assert store.put("ann", "b", sha(data), size, 0, b"") == size


def test_users_do_not_share_files(store, tmp_path):
    ship(store, b"secret", user="../../ann")
    assert store.put("bob", "b", sha(b"secret"), 6, 0, b"") == 0
    with pytest.raises(RemoteError, match="no file of bob"):
        fetch(store, b"secret", user="bob")
    assert on_disk(tmp_path) == 6


@pytest.mark.parametrize("seed", range(10))
def test_chunks_may_be_repeated_overlap_and_come_out_of_turn(store, seed):
    data, chance, offset = content(seed, 500), random.Random(seed), 0
    while offset < 500:
        start = min(500, max(0, offset + chance.randint(-40, 20)))
        offset = store.put("ann", chance.choice("ab"), sha(data), 500, start, data[start : start + 50])
    assert fetch(store, data) == data


def test_bytes_with_another_hash_are_dropped(store, tmp_path):
    store.put("ann", "a", sha(b"right"), 5, 0, b"wr")
    with pytest.raises(InvalidInput, match="do not have the hash"):
        store.put("ann", "a", sha(b"right"), 5, 2, b"ong")
    assert store.used == on_disk(tmp_path) == 0
    ship(store, b"right")
    assert fetch(store, b"right") == b"right"


@pytest.mark.parametrize(
    ("name", "size", "offset", "data"),
    [
        ("../lock", 1, 0, b"x"),
        (sha(b"x") + "\n", 1, 0, b"x"),
        (sha(b"x"), -1, 0, b""),
        (sha(b"x"), 1, -1, b"x"),
        (sha(b"x"), 1, 0, b"xx"),
        (sha(b"x"), 2 * MIB, 0, bytes(MIB + 1)),
        (sha(b"there"), 9, 0, b""),
    ],
    ids=range(7),
)
def test_a_chunk_that_makes_no_sense_is_refused(store, name, size, offset, data):
    ship(store, b"there")
    used = store.used
    with pytest.raises(InvalidInput):
        store.put("ann", "a", name, size, offset, data)
    assert store.used == used


def test_the_least_recently_used_goes_and_pinned_files_stay(store, tmp_path):
    pinned, used, idle, new = map(content, range(4))
    ship(store, pinned, "running")
    for data in (pinned, used, idle):
        ship(store, data, "ended")
    store.release("ended")
    fetch(store, used), fetch(store, idle), fetch(store, used)
    ship(store, new)
    assert [fetch(store, data) for data in (pinned, used, new)] == [pinned, used, new]
    assert on_disk(tmp_path) == 3 * MIB


def test_what_cannot_fit_is_refused_at_once_and_evicts_nothing(store):
    ship(store, content(0, 2 * MIB), "running")
    ship(store, b"idle", "ended")
    store.release("ended")
    for size in (2 * MIB, 2**62):
        with pytest.raises(RemoteError, match=r"file-store-size is 3MiB, and unfinished .* hold 2MiB"):
            store.put("ann", "a", sha(b""), size, 0, b"")
    assert fetch(store, b"idle") == b"idle"


def test_a_half_upload_holds_its_room_until_it_stalls_or_its_application_ends(tmp_path):
    now = [0]
    store = FileStore(tmp_path, 1, lambda: now[0])
    store.put("ann", "a", sha(b"1"), MIB, 0, b"x")
    with pytest.raises(RemoteError, match="does not fit"):
        store.put("ann", "b", sha(b"2"), MIB, 0, b"x")
    now[0] = UPLOAD_TIMEOUT
    assert store.put("ann", "b", sha(b"2"), MIB, 0, b"x") == 1
    store.release("a"), store.release("b")
    assert store.used == on_disk(tmp_path) == 0


def test_a_restart_keeps_whole_files_and_a_lower_limit_spares_those_that_are_needed(store, tmp_path):
    ship(store, content(0)), ship(store, content(1))
    store.put("ann", "a", sha(b"half"), 4, 0, b"ha")
    assert fetch(FileStore(tmp_path, 3), content(0)) == content(0)
    assert on_disk(tmp_path) == 2 * MIB
    smaller = FileStore(tmp_path, 1)
    assert smaller.keep(name_of("ann", sha(content(1))), "a")
    smaller.release("a")
    ship(smaller, content(2))
    assert smaller.used == on_disk(tmp_path) == MIB


def test_a_file_that_someone_removed_can_be_shipped_again(store, tmp_path):
    ship(store, b"data")
    next((tmp_path / FORMAT / "whole").iterdir()).unlink()
    ship(store, b"data")
    store.release("a")
    assert fetch(store, b"data") == b"data"


def test_a_failed_write_is_a_clear_error_and_holds_no_room(store, tmp_path):
    shutil.rmtree(tmp_path / FORMAT)
    with pytest.raises(RemoteError, match="cannot write"):
        ship(store, b"data")
    assert store.used == 0


def test_a_state_folder_has_one_owner_at_a_time(tmp_path):
    first = StateFolder(str(tmp_path / "a" / "b"))
    with pytest.raises(InvalidInput, match=r"another RM \(process \d+\).*state-dir"):
        StateFolder(str(first.path))
    first.close()
    StateFolder(str(first.path)).close()
    with pytest.raises(InvalidInput, match="state-dir"):
        StateFolder(str(first.path / "lock" / "c"))
