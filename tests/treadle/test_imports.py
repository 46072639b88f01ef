"""Imports are most of a short command's time and of an idle daemon's memory. These must stay out of each."""

import re
import subprocess
import sys

import pytest

from treadle.local import LocalCluster

WEB = ["klein", "werkzeug", "twisted.web"]
FOR_TWISTED = ["OpenSSL", "http.client", "urllib.request", "email"]  # Twisted imports them, so a daemon has them.
LOADER = ["yarn_common.config.load", "yarn_common.config.settings.model"]
NOWHERE = [*WEB, "rich", "fsspec", "kazoo", "treadle.local"]
IN_NO_CLIENT = [
    *NOWHERE,
    *LOADER,
    *FOR_TWISTED,
    "twisted",
    "asyncio",
    "xml",
    "ssl",
    "psutil",
    "shutil",
    *(f"yarn_common.model.{name}" for name in ("admin", "dry_runs", "history", "overview", "usage")),
    "tarfile",
    "logging",
    "rm",
    "nm",
]

# It lists the modules once the command has run, as a daemon is about to serve, or as a cluster is started.
_PROGRAM = """
import os, sys
from treadle.cli import main

def tell(*_):
    print("modules:", *(name for name, module in list(sys.modules.items()) if module is not None), flush=True)
    os._exit(0)

if sys.argv[1] in ("rm", "nm"):
    sys.addaudithook(lambda event, _: event == "socket.bind" and tell())
if "--nodes" in sys.argv:
    sys.addaudithook(lambda event, _: event == "subprocess.Popen" and tell())
if main() == 0:
    tell()
"""


def unwanted(modules, names):
    assert "yarn_common.errors" in modules
    return sorted(module for module in modules if any(f"{module}.".startswith(f"{name}.") for name in names))


def modules_of(*words, env):
    done = subprocess.run([sys.executable, "-c", _PROGRAM, *words], env=env, capture_output=True, text=True, timeout=60)
    assert "modules:" in done.stdout, done.stderr
    return done.stdout.partition("modules:")[2].split()


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        yield cluster


@pytest.mark.parametrize("command", ["run", "submit"])
def test_a_job_command(cluster, command):
    assert unwanted(modules_of(command, "--", "true", env=cluster.env), IN_NO_CLIENT) == []


def test_a_job_starts_its_own_cluster_before_it_imports_the_client(tmp_path):
    modules = modules_of("run", "--nodes", "1", "--", "true", env={"TMPDIR": str(tmp_path)})
    assert unwanted(modules, ["google", "am_client.transport", "yarn_common.config.writers", "twisted"]) == []


def test_the_stock_am():
    done = subprocess.run([sys.executable, "-Ximporttime", "-m", "am_client.stock"], capture_output=True, text=True)
    assert "was given no job" in done.stderr
    modules = re.findall(r"(?m)^import time:.*\| +(\S+)$", done.stderr)
    assert unwanted(modules, [*IN_NO_CLIENT, "yaml", "argparse", "am_client.client"]) == []


@pytest.mark.parametrize(("daemon", "others"), [("rm", ["nm", "psutil"]), ("nm", ["rm", "xml", "tarfile", "zipfile"])])
def test_a_daemon(tmp_path, daemon, others):
    (tmp_path / "treadle.yaml").write_text(
        "version: 1\nresourcemanager: {address: '127.0.0.1:0', webapp-address: '127.0.0.1:0', state-dir: state}\n"
        "nodemanager: {address: '127.0.0.1:0', local-dirs: [work], log-dirs: [logs], isolation: {cgroups: none}}\n"
    )
    modules = modules_of(daemon, "--conf", tmp_path, env=None)
    assert unwanted(modules, [*NOWHERE, *others, "am_client", "twisted.internet.endpoints"]) == []
