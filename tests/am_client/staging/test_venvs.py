import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from am_client import Ask, TreadleError
from am_client.staging import tar_stream, venvs
from am_client.staging.files import Shipper
from am_client.transport.capabilities import Capabilities
from tests.am_client.support import SMALL, Ran, by_task, job
from yarn_common.base.ids import ApplicationId
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

SYSTEM = "/usr/bin/python3"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def make(folder, python=SYSTEM, *flags):
    if not os.path.exists(python):
        pytest.skip(f"This needs {python}.")
    subprocess.run([python, "-m", "venv", "--without-pip", *flags, folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "greeting.py").write_text("WORD = 'hello'")
    return site


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def editable(site, name, line):
    write(site / f"{name}.pth", line + "\n")
    write(site / f"{name}-1.dist-info/direct_url.json", json.dumps({"url": "file:///", "dir_info": {"editable": True}}))
    write(site / f"{name}-1.dist-info/RECORD", f"{name}.pth,,\n")


def shipped(client, venv):
    """Its URL, once the original is gone."""
    new = client._rm.new_application()
    url = Shipper(client._rm, new.id, new.capabilities).venv(venv)
    shutil.rmtree(venv.parent)
    return url


def test_an_environment_runs_where_its_original_is_gone(client, tmp_path):
    home = tmp_path / "my home"
    site = make(venv := home / "env")
    write(home / "flat/flat_package/__init__.py", "WORD = 'flat'")
    write(home / "flat/data/huge.csv", "stays behind")
    editable(site, "flat", str(home / "flat"))
    write(home / "hooked/lib/__init__.py", "WORD = 'hooked'")
    write(site / "__editable___hooked_finder.py", f"MAPPING: dict[str, str] = {{'hooked': '{home}/hooked/lib'}}")
    editable(site, "hooked", "import __editable___hooked_finder; __editable___hooked_finder.install()")
    write(home / "store/linked.py", "WORD = 'linked'")
    (site / "linked.py").symlink_to(home / "store/linked.py")
    body = (
        "import greeting, flat_package, hooked, linked\nfor m in greeting, flat_package, hooked, linked: print(m.WORD)"
    )
    write(venv / "bin/short", f"#!{venv}/bin/python3\n{body}")
    write(venv / "bin/long", f"#!/bin/sh\n'''exec' \"{venv}/bin/python\" \"$0\" \"$@\"\n' '''\n{body}")
    assert not [member for member in venvs.members(str(venv)) if "huge" in member.name]

    command = 'short; long; echo "${PATH#"$VIRTUAL_ENV/bin:"}"'
    ran = Ran(client, job(command, venv=shipped(client, venv), env={"PATH": "/usr/bin:/bin:/my own"}, chdir="/"))
    assert ran.out == {"t.0": b"hello\nflat\nhooked\nlinked\n" * 2 + b"/usr/bin:/bin:/my own\n"}, ran.err


def test_an_interpreter_that_is_not_the_systems_goes_along(client, tmp_path):
    if sys.base_prefix == "/usr":
        pytest.skip("This needs a Python that is not the system's.")
    make(venv := tmp_path / "env", sys.executable)
    code = (
        "import greeting, ssl, sqlite3, sys\n"
        "print([line for line in [*sys.path, *open('/proc/self/maps')] if sys.argv[1] in line])"
    )
    ran = Ran(client, job(["python3", "-c", code, sys.base_prefix], venv=venv, resources={"memory": "256MiB"}))
    assert ran.out == {"t.0": b"[]\n"}, ran.err


def test_it_is_packed_sent_and_unpacked_once_until_it_changes(client, tmp_path):
    site = make(venv := tmp_path / "env")
    look = job("""python -c 'import greeting, os; print(os.path.realpath(greeting.__file__), greeting.WORD)'""",
               venv=venv, nodes="n1", strict=True)  # fmt: skip
    first = Ran(client, look)
    subprocess.run([venv / "bin/python", "-c", "import greeting"], check=True)
    second = Ran(client, look)
    (site / "greeting.py").write_text("WORD = 'howdy'")
    third = Ran(client, look)
    assert [sum("Packing" in note for note in ran.notes) for ran in (first, second, third)] == [1, 0, 1]
    assert first.out == second.out and first.out["t.0"].endswith(b" hello\n")
    assert third.out["t.0"].endswith(b" howdy\n")


def test_a_submitted_job_and_a_managed_am_get_one(client, tmp_path):
    make(venv := tmp_path / "env")
    command = ["python", "-c", "import greeting; print(greeting.WORD)"]
    am = client.submit(command, venv=venv, ask=Ask(resources=SMALL), max_attempts=1)
    assert by_task(client.logs(client.submit_job(job(command, venv=venv)), follow=True)) == {"t.0": b"hello\n"}
    assert by_task(client.logs(am, follow=True)) == {"am": b"hello\n"}


def test_an_archive_is_activated_and_a_missing_interpreter_is_named(client, tmp_path):
    with tarfile.open(archive := tmp_path / "env.tar.gz", "w:gz") as packed:
        link = tarfile.TarInfo("bin/python")
        link.type, link.linkname = tarfile.SYMTYPE, "/usr/bin/python2.1"
        packed.addfile(link)
    ran = Ran(client, job("true", venv=archive))
    assert ran.exit_code == 127 and b"/usr/bin/python2.1 must be installed there" in ran.err["t.0"]


def test_what_cannot_be_moved_is_refused(tmp_path):
    def refusal(name):
        with pytest.raises(TreadleError) as raised:
            venvs.members(str(tmp_path / name))
        return str(raised.value)

    editable(make(tmp_path / "built"), "fast", "import _fast_editable_loader")
    make(tmp_path / "orphan")
    (tmp_path / "orphan/bin/python").unlink()
    (tmp_path / "conda/conda-meta").mkdir(parents=True)
    assert "fast.pth" in refusal("built") and "without -e" in refusal("built")
    assert "is gone" in refusal("orphan")
    assert "conda pack" in refusal("conda")
    assert "no pyvenv.cfg" in refusal("built/bin")
    assert "There is no environment" in refusal("absent")


class ForgetfulStore:
    """Takes chunks in order, and now and then loses some, as an RM that restarts does."""

    def __init__(self, losses):
        self.data, self._losses = b"", list(losses)

    def call(self, method, request, *_):
        assert len(request.data) <= methods.MAX_CHUNK
        if request.offset <= len(self.data):
            self.data += request.data[len(self.data) - request.offset :]
        if self._losses:
            self.data = self.data[: max(0, len(self.data) - self._losses.pop())]
        return ours.PutFileResponse(offset=len(self.data))


@settings(max_examples=25)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 511, 512, 2**20 - 512, 2**20, 2**20 + 1]), max_size=3),
    losses=st.lists(st.sampled_from([0, 1, 2**20, 2**30]), max_size=4),
)
def test_a_folder_arrives_whole_however_the_rm_steps_back(tmp_path_factory, sizes, losses):
    folder = tmp_path_factory.mktemp("folder")
    files = {f"{'é' * 60}{number}": os.urandom(size) for number, size in enumerate(sizes)}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    store = ForgetfulStore(losses)
    Shipper(store, ApplicationId(1, 1), Capabilities.of(is_treadle=True)).resolve([folder])
    with tarfile.open(fileobj=io.BytesIO(store.data)) as archive:
        assert {entry.name: archive.extractfile(entry).read() for entry in archive} == files


def test_a_file_that_changes_while_it_is_packed_is_refused(tmp_path):
    (tmp_path / "file").write_text("four")
    members = list(tar_stream.of_folder(str(tmp_path)))
    for text in ("five!", "two"):
        Path(tmp_path / "file").write_text(text)
        with pytest.raises(TreadleError, match="changed while"):
            list(tar_stream.pieces(members))
