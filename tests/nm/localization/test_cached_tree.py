"""What a container gets of a cached file or folder, and which changes to one are noticed."""

import os
import subprocess
import time

import pytest
from pytest_twisted import ensureDeferred

from nm.host.folders import remove_tree
from nm.launch import work_folder
from nm.localization import cached_tree
from nm.localization.cached_tree import CachedTree, Sharing
from yarn_common.base.ids import ApplicationId
from yarn_common.errors import TreadleError
from yarn_common.model.launch import LocalFile

FIRST, SECOND = ApplicationId(1, 1), ApplicationId(1, 2)
LIBRARY = {"TREADLE_WORK_DIR": "$PWD"}


@pytest.fixture
def cache(tmp_path):
    """Makes a cached folder of files with the given sizes, and puts it at `placed`."""

    def make(sizes, sharing):
        for name, size in sizes.items():
            (path := tmp_path / "cached" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"x" * size)
            os.utime(path, (1000, 1000))
        tree = CachedTree(str(tmp_path / "cached"), sharing, is_roots=False)
        tree.place(str(tmp_path / "placed"), None, lambda: None)
        return tree

    yield make
    remove_tree(str(tmp_path / "cached"))


def test_a_folders_code_is_copied_before_its_data_and_the_rest_is_read_only(cache, tmp_path, monkeypatch):
    for name, bound in {"FILE": 50, "BYTES": 100, "FILES": 5}.items():
        monkeypatch.setattr(cached_tree, f"MAX_COPIED_{name}", bound)
    data = {f"data/{number}": 1 for number in range(5)}
    cache({"large": 51, "a": 40, "b": 41, "c": 42, "src/main": 9, **data}, Sharing.COPIES)
    placed = {str(path.relative_to(tmp_path / "placed")): path.lstat() for path in (tmp_path / "placed").rglob("*")}
    files = {name: found for name, found in placed.items() if name not in ("data", "src")}
    assert {name for name, found in files.items() if found.st_nlink == 1} == {"a", "b", "src/main", "data/0"}
    assert all(bool(found.st_mode & 0o222) == (found.st_nlink == 1) for found in files.values())
    assert {found.st_mtime for found in files.values()} == {1000}
    assert not any(path.is_symlink() for path in [tmp_path / "placed", *(tmp_path / "placed").rglob("*")])


@pytest.mark.parametrize(("count", "is_link"), [(3, False), (4, True)])
def test_a_large_archive_is_one_link(cache, tmp_path, monkeypatch, count, is_link):
    monkeypatch.setattr(cached_tree, "MAX_SMALL_ARCHIVE", 3)
    cache({str(number): 1 for number in range(count)}, Sharing.ARCHIVE)
    assert (tmp_path / "placed").is_symlink() == is_link
    assert bool((tmp_path / "placed").stat().st_mode & 0o200) != is_link
    assert (tmp_path / "placed/0").samefile(tmp_path / "cached/0")


@pytest.mark.parametrize("is_watched", [False, True])
@pytest.mark.parametrize(
    ("change", "is_noticed"),
    [
        ("cat lib/m.py; ls -lR", False),
        ("echo > lib/__pycache__/m.cpython-311.pyc", False),
        ("chmod u+w lib; echo > lib/new.py", True),
        ("chmod u+w lib; mkdir lib/package", True),
        ("chmod u+w lib; rm -f lib/m.py", True),
        ("chmod u+w lib; mv lib/m.py lib/n.py", True),
        ("chmod u+w lib/m.py; printf y > lib/m.py; chmod u-w lib/m.py; touch -d @1000 lib/m.py", True),
    ],
)
def test_changes_to_an_environment(cache, tmp_path, monkeypatch, change, is_noticed, is_watched):
    monkeypatch.setattr(cached_tree, "_MIN_WATCHED", 0 if is_watched else 100)
    tree = cache({"lib/m.py": 1}, Sharing.ENVIRONMENT)
    assert tree.is_unchanged(time.monotonic(), FIRST)
    subprocess.run(change, shell=True, cwd=tmp_path / "placed", check=True, stdout=subprocess.DEVNULL)
    assert [tree.is_unchanged(time.monotonic(), each) for each in (FIRST, FIRST, SECOND)] == [not is_noticed] * 3


@pytest.mark.parametrize("write", ["echo >> f", "printf y > f"])
def test_a_write_through_a_hard_link_is_noticed(cache, tmp_path, write):
    tree = cache({"f": 1, "g": 1}, Sharing.ARCHIVE)
    subprocess.run("rm -f g; echo > new", shell=True, cwd=tmp_path / "placed", check=True)
    assert tree.is_unchanged(time.monotonic(), FIRST)
    subprocess.run(f"chmod u+w f; {write}; chmod u-w f", shell=True, cwd=tmp_path / "placed", check=True)
    assert not tree.is_unchanged(time.monotonic(), FIRST)


def test_an_environment_is_looked_through_once_for_each_application(cache, monkeypatch):
    monkeypatch.setattr(cached_tree, "_MIN_WATCHED", 0)
    tree, walks, walk = cache({"lib/m.py": 1}, Sharing.ENVIRONMENT), [], cached_tree._walk
    if not tree._watch:
        pytest.skip("The kernel allows no more inotify watches.")
    monkeypatch.setattr(cached_tree, "_walk", lambda *args: walks.append(args) or walk(*args))
    assert all(tree.is_unchanged(time.monotonic(), each) for each in [FIRST, SECOND] * 20)
    assert len(walks) == 2


def test_nothing_is_copied_from_a_folder_that_took_the_cached_ones_place(cache, tmp_path):
    tree = cache({"f": 1}, Sharing.COPIES)
    (tmp_path / "cached").rename(tmp_path / "away")
    (tmp_path / "cached").mkdir()
    with pytest.raises(TreadleError, match="replaced"):
        tree.place(str(tmp_path / "again"), None, lambda: None)
    assert not tree.is_unchanged(time.monotonic(), FIRST)


@ensureDeferred
async def test_hadoops_ams_share_a_file_until_it_changes(am, web):
    files = {"f": LocalFile(f"{web.url}/f")}
    assert await am.output("stat -c %h:%a f", files=files) == "2:500\n"
    await am.output("chmod u+w f; echo more >> f; chmod u-w f", files=files)
    assert len(web.asked) == 1
    assert [await am.output("wc -c < f", files=files) for _ in range(2)] == ["600000\n"] * 2
    assert len(web.asked) == 2


@ensureDeferred
async def test_the_librarys_tasks_change_their_own_copies_of_one_fetch(am, web):
    context = {"files": {name: LocalFile(f"{web.url}/f") for name in ("f", "d/g")}, "environment": LIBRARY}
    for _ in range(2):
        assert await am.output("echo >> f; wc -c < f; wc -c < d/g", **context) == "600001\n600000\n"
    assert len(web.asked) == 1


@ensureDeferred
async def test_past_a_bound_on_all_its_copies_a_task_shares_its_largest_files(am, tmp_path, monkeypatch):
    monkeypatch.setattr(work_folder, "MAX_COPIED_IN_ALL", 50)
    for name, size in {"a": 40, "b": 20, "c": 30}.items():
        (tmp_path / name).write_bytes(b"x" * size)
        (tmp_path / name).chmod(0o644)
    files = {name: LocalFile((tmp_path / name).as_uri()) for name in "abc"}
    assert await am.output("stat -c %h:%a a b c", files=files, environment=LIBRARY) == "2:444\n1:644\n1:644\n"


@ensureDeferred
async def test_a_url_is_fetched_as_written(am, web):
    paths = ["/o/dir%2Ff.csv", "/a+b,c=d:e@f", "/%7e%2b%FF", "//a//b/../c", "/q?x=%2F+y&z=?", "/a%3Fb?c", "/bare?"]
    await am.output("true", files={str(number): LocalFile(web.url + path) for number, path in enumerate(paths)})
    await am.output("true", files={"f": LocalFile(f"{web.url}/a b/é?c d")})
    assert sorted(web.asked) == sorted([*paths, "/a%20b/%C3%A9?c%20d"])
