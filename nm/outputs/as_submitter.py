"""Runs the collector with a submitter's rights, so that no link of theirs leads root to a file they cannot read."""

import json
import os
import subprocess
import sys

from nm.host.accounts import LocalAccount
from nm.outputs import collector
from nm.outputs.collector import Collected, Order
from yarn_common.errors import TreadleError

_PACKAGES = os.path.abspath(f"{os.path.dirname(__file__)}/../..")


def collect_as(account: LocalAccount, order: Order, into: int) -> Collected:
    """Does as `Collector.collect`, in a process of its own. This blocks."""
    ids = (account.uid, account.gid, os.getgrouplist(account.name, account.gid))
    os.fchown(into, account.uid, account.gid)
    with subprocess.Popen(
        [sys.executable, "-S", "-B", "-X", "utf8", "-m", collector.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[into],
        cwd=_PACKAGES,
        env={name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ},
        start_new_session=True,  # A terminal's Ctrl-C is for the NM, which waits for the outputs.
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps([into, ids, order]).encode() + b"\n")
        process.stdin.flush()  # It stays open, and the collector ends if it closes.
        said = process.stdout.read().decode(errors="replace").strip().rpartition("\n")[2]
        status = process.wait()
    if status:
        raise TreadleError(said or f"The process that takes them ended with status {status}")
    return Collected(*json.loads(said))
