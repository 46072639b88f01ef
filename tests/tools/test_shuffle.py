"""The order that `tools/test --shuffle` gives the tests."""

import itertools
import re
import shutil
import subprocess
import sys

import pytest

from tests.cluster.support import ROOT

NAMES = [f"test_{file}.py::test_it[{number}]" for file in "abcd" for number in range(5)]
SHORT = "import pytest\n@pytest.mark.parametrize('number', range(5))\ndef test_it(number): pass\n"
LONG = (
    "import pytest\n@pytest.mark.timeout(600)\n@pytest.mark.parametrize('number', range(2))\ndef test_it(number): pass"
)


@pytest.fixture
def run(tmp_path):
    """Runs a small suite under this suite's conftest.py, and returns what pytest prints."""
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    for file in "abcd":
        (tmp_path / f"test_{file}.py").write_text(SHORT)

    def run(*words):
        command = [sys.executable, "-m", "pytest", "-v", f"--basetemp={tmp_path / 'tmp'}", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    return run


def order(printed):
    return re.findall(r"(?m)^(\S+::\S+) PASSED", printed)


def test_the_printed_seed_repeats_the_order_of_all_files_or_of_one(run):
    printed = run("--shuffle")
    flag, shuffled = re.search(r"--shuffle-seed=\d+", printed)[0], order(printed)
    assert sorted(shuffled) == NAMES != shuffled
    files = [file for file, _ in itertools.groupby(name.partition("::")[0] for name in shuffled)]
    assert len(files) == 4
    assert order(run(flag)) == shuffled
    assert order(run(flag, "test_b.py")) == [name for name in shuffled if name.startswith("test_b.py")]


def test_workers_agree_on_the_order_and_each_starts_with_a_long_test(run, tmp_path):
    (tmp_path / "test_long.py").write_text(LONG)
    ran = re.findall(r"\[(gw\d)\] .* PASSED (\S+)", run("--shuffle", "-n2", "--dist=worksteal"))
    assert len(ran) == len(NAMES) + 2
    assert sorted(dict(reversed(ran)).values()) == ["test_long.py::test_it[0]", "test_long.py::test_it[1]"]
