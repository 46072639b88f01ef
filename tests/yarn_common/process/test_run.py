import signal
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from twisted.internet import defer, task
from yarn_common.process import run
from yarn_common.errors import TreadleError

class Daemon:
    def __init__(self, reactor):
        self.reactor, self.failed = reactor, defer.Deferred()

    async def start(self):
        print("starting", flush=True)
        if sys.argv[1] == "fails":
            raise TreadleError("no port")
        if sys.argv[1] == "gives-up":
            self.reactor.callLater(0, self.failed.callback, TreadleError("dismissed"))
        if sys.argv[1] == "slow":
            await defer.Deferred()

    async def stop(self):
        print("stopping", flush=True)
        sys.stdin.read()
        await task.deferLater(self.reactor, 0.01)
        print("stopped")

try:
    run.run(Daemon, lambda: print("ready", flush=True))
except TreadleError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def start():
    started = []

    def start(mode):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen([sys.executable, "-c", PROGRAM, mode], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("mode", "said"), [("slow", ["starting"]), ("quick", ["starting", "ready"])])
def test_signals_stop_it_cleanly_during_or_after_the_start(start, number, mode, said):
    process = start(mode)
    assert [process.stdout.readline().strip() for _ in said] == said
    process.send_signal(number)
    assert process.stdout.readline() == "stopping\n"
    process.send_signal(number)
    assert process.communicate(timeout=60) == ("stopped\n", "")
    assert process.returncode == 0


@pytest.mark.parametrize(("mode", "cause"), [("fails", "no port\n"), ("gives-up", "dismissed\n")])
def test_a_failure_stops_it_and_is_raised(start, mode, cause):
    output, errors = start(mode).communicate(timeout=60)
    assert output.endswith("stopped\n") and errors == cause
