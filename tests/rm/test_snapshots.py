import os

import pytest
import pytest_twisted
from twisted.internet import defer, reactor, task

from rm.services.snapshots import Snapshots
from yarn_common.errors import InvalidInput, TryAgain


class Reactor(task.Clock):
    """Real threads, and a clock that stands still."""

    getThreadPool = staticmethod(reactor.getThreadPool)
    callFromThread = staticmethod(reactor.callFromThread)


@pytest_twisted.ensureDeferred
async def test_one_copy_answers_all_until_it_is_stale():
    clock = Reactor()
    snapshots = Snapshots(clock)
    hung_up, *answers = (snapshots.get("pid", os.getpid) for _ in range(3))
    hung_up.addErrback(lambda failure: failure.trap(defer.CancelledError)).cancel()
    first, second = await defer.gatherResults(answers)
    assert first == second == await snapshots.get("pid", os.getpid) != os.getpid()
    clock.advance(60)
    assert await snapshots.get("pid", os.getpid) != first


@pytest_twisted.ensureDeferred
async def test_a_failure_reaches_all_and_is_not_kept():
    def fail():
        raise InvalidInput("No.")

    snapshots = Snapshots(Reactor())
    for answer in [snapshots.get("key", fail) for _ in range(2)]:
        with pytest.raises(InvalidInput, match="No"):
            await answer
    assert await snapshots.get("key", lambda: 1) == 1


@pytest_twisted.ensureDeferred
async def test_too_many_at_once_are_refused(monkeypatch):
    monkeypatch.setattr("rm.services.snapshots.MOST_KEPT", 3)
    snapshots = Snapshots(Reactor())
    answers = [snapshots.get(key, os.getpid) for key in range(3)]
    with pytest.raises(TryAgain):
        snapshots.get("more", os.getpid)
    assert len(set(await defer.gatherResults(answers))) == 3
