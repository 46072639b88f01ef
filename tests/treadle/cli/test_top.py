"""`top`, and the tables that it shares with the other commands."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from am_client import Job, Task
from tests.cluster.support import TREADLE, eventually
from treadle.cli.commands.top import frame
from yarn_common.base.ids import ApplicationId
from yarn_common.base.resources import Resources
from yarn_common.model.overview import ApplicationOverview, Obstacle, Overview

NAMES = st.text(st.sampled_from("ab 日本é\x1b\n\u202e"), max_size=60)


@given(st.lists(NAMES, max_size=30), st.integers(2, 200), st.integers(1, 60))
def test_a_frame_fits_any_window(names, width, height):
    lines = tuple(
        ApplicationOverview(
            id=ApplicationId(1, index),
            name=name,
            user=name,
            queue="root.a",
            submit_time=0,
            containers=1,
            wanted=1,
            obstacles=(Obstacle(code="plugin", text=name),),
        )
        for index, name in enumerate(names)
    )
    counts = {"running_applications": len(lines), "waiting_applications": len(lines) + 7}
    overview = Overview(capacity=Resources(1024, 1), running=lines, waiting=lines, **counts)
    shown = [line.removeprefix("\x1b[1m").removesuffix("\x1b[0m") for line in frame(overview, width, height)]
    assert len(shown) <= height
    assert all(cell_len(line) <= width and line.isprintable() for line in shown)
    if names and height >= 12 and width >= 80:
        assert [line.split()[0] for line in shown if line.startswith(("WAITING", "RUNNING"))] == ["WAITING", "RUNNING"]


@pytest.mark.parametrize("end", ["q", signal.SIGTERM])
def test_top_follows_the_cluster_and_gives_the_terminal_back(end, treadle_cluster_factory):
    cluster = treadle_cluster_factory(0)
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 200, 0, 0))
    before, seen = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return text.encode() in seen

    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "", "LINES": ""}
    top = subprocess.Popen([TREADLE, "top", "--interval", "100ms"], stdin=theirs, stdout=theirs, env=environment)
    try:
        eventually(lambda: shows("Nodes: none"))
        if end == "q":
            with cluster.client() as client:
                app = client.submit_job(Job(name="a\x1b[2Jb", tasks={"t": Task(command="true")}))
            eventually(lambda: shows("no-nodes: there are no nodes"))
            assert not shows("\x1b[2J")
            piped = subprocess.check_output([TREADLE, "top"], text=True)
            assert str(app) in piped and "\x1b" not in piped
            assert json.loads(subprocess.check_output([TREADLE, "top", "--json"]))["waiting"][0]["wanted"] == 1
            cluster.stop_daemon("rm")
            eventually(lambda: shows("Out of date."))
            os.write(ours, b"q")
        else:
            top.send_signal(end)
        eventually(lambda: shows("\x1b[?1049l"))
        assert top.wait(60) == (0 if end == "q" else 128 + end)
        assert termios.tcgetattr(theirs) == before
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(theirs)
