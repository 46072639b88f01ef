import subprocess
import sys
import threading

import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import defer

from yarn_common.process import threads
from yarn_common.process.threads import Threads


def pool(most):
    from twisted.internet import reactor

    return Threads(reactor, most)


@ensureDeferred
async def test_one_thread_serves_calls_that_do_not_overlap():
    four = pool(4)
    [used] = {await four.run(threading.current_thread) for _ in range(20)}
    assert used is not threading.current_thread()


@ensureDeferred
async def test_calls_run_side_by_side_in_no_more_threads_than_allowed():
    three, together = pool(3), threading.Barrier(3, timeout=60)

    def meet():
        together.wait()
        return threading.current_thread()

    assert len(set(await defer.gatherResults([three.submit(meet) for _ in range(12)]))) == 3


@pytest.mark.parametrize("error", [KeyError, SystemExit])
@ensureDeferred
async def test_an_exception_reaches_the_caller_and_costs_no_thread(error):
    def fail():
        raise error

    one = pool(1)
    with pytest.raises(error):
        await one.run(fail)
    assert await one.run(lambda: 7) == 7


@ensureDeferred
async def test_a_cancelled_call_keeps_its_thread_if_it_has_started_and_is_dropped_if_not():
    one, started, may_end, ran = pool(1), threading.Event(), threading.Event(), []

    def first():
        started.set()
        may_end.wait(60)
        ran.append(("first", threading.current_thread()))

    running = defer.ensureDeferred(one.run(first))
    queued = defer.ensureDeferred(one.run(lambda: ran.append(("second", None))))
    assert started.wait(60)
    for call in (running, queued):
        call.cancel()
        with pytest.raises(defer.CancelledError):
            await call
    last = one.submit(lambda: ran.append(("third", threading.current_thread())))
    assert one.queued == 1
    may_end.set()
    await last
    assert ran == [("first", ran[0][1]), ("third", ran[0][1])]


def test_join_waits_for_the_calls_that_are_queued_unless_it_runs_out_of_time():
    one, may_end, ran = pool(1), threading.Event(), []
    one.submit(lambda: may_end.wait(60))
    for number in range(50):
        one.submit(lambda number=number: ran.append(number))
    one.join(0)
    assert not ran
    may_end.set()
    one.join()
    assert ran == list(range(50))


@ensureDeferred
async def test_an_idle_thread_ends_and_the_next_call_gets_a_new_one(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_TIMEOUT", 0)
    one = pool(1)
    first = await one.run(threading.current_thread)
    first.join(60)
    assert not first.is_alive() and await one.run(threading.current_thread) is not first


def test_a_call_that_hangs_does_not_hold_up_exit():
    script = (
        "import threading; from twisted.internet import reactor; from yarn_common.process.threads import Threads\n"
        "started = threading.Event()\n"
        "Threads(reactor, 1).submit(lambda: (started.set(), threading.Event().wait()))\n"
        "started.wait()"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
