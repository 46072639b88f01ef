"""Helpers for tests on the running reactor."""

import socket
import time

from twisted.internet import task

from yarn_common.base.ids import Address


async def until(condition, timeout=60):
    from twisted.internet import reactor

    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await task.deferLater(reactor, 0.005)
    return result


def mute_listener():
    """A port that takes connections and never says anything."""
    listener = socket.create_server(("127.0.0.1", 0))
    return listener, Address(*listener.getsockname())
