"""The daemons' reactor, in a process of its own since the tests have Twisted's."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the reactor is Twisted's own.")

SET_UP = """
import socket, time
from twisted.internet.protocol import Factory, Protocol
from yarn_common.process import reactor as ours

reactor, now, pauses = ours.install(), [time.monotonic() + 1], []
ours.time = type("Time", (), {"monotonic": lambda: now[0], "sleep": pauses.append})
ours.EVENTS_A_ROUND, ours.FEW_SOCKETS = 4, 5

class Slow(Protocol):
    def dataReceived(self, data):
        now[0] += 1

factory = Factory.forProtocol(Slow)
port = reactor.listenTCP(0, factory, interface="127.0.0.1")
peers = [socket.create_connection(("127.0.0.1", port.getHost().port)) for _ in range(10)]
while len(reactor._selectables) < 12:
    reactor.doIteration(0.01)
reactor.doIteration(0)
pauses.clear()
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", SET_UP + textwrap.dedent(script)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_backlog_is_the_age_of_the_oldest_call_that_may_be_unread():
    run("""
        for peer in peers:
            peer.send(b"x")
        reactor.doIteration(1)
        reactor.doIteration(1)
        assert reactor.backlog() == 8 and reactor.utilization() > 0.9
        reactor.doIteration(1)
        reactor.doIteration(0)
        assert reactor.backlog() == 0
    """)


def test_calls_gather_only_when_nothing_else_is_to_be_done():
    run("""
        reactor.doIteration(0)
        assert not pauses
        reactor.doIteration(0.001)
        assert len(pauses) == 1
        next(each for each in reactor.getReaders() if hasattr(each, "protocol")).write(b"x")
        reactor.doIteration(0.001)
        assert len(pauses) == 1
    """)


def test_timers_do_not_follow_the_wall_clock():
    run("assert abs(reactor.seconds() - time.monotonic()) < 60")
