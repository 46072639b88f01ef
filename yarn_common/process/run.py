"""What it takes to run the RM or the NM as a process: logging, signals, and saying that it is ready."""

import contextlib
import resource
import signal
from collections.abc import Callable
from typing import Protocol

from twisted.internet import defer
from twisted.internet.error import ReactorNotRunning
from twisted.logger import STDLibLogObserver, globalLogBeginner

from yarn_common.config.settings.monitoring import MonitoringConfig
from yarn_common.process.gc_tuning import GcTuner
from yarn_common.process.reactor import install as install_reactor
from yarn_common.telemetry import logs
from yarn_common.telemetry.vitals import VITALS
from yarn_common.twisted_types import Reactor


class Daemon(Protocol):
    """The RM or the NM, as `run` sees it."""

    async def start(self) -> None:
        """Starts the daemon, and returns once it is serving. A TreadleError says why it cannot."""

    async def stop(self) -> None:
        """Stops the daemon. This is also called after a start that failed, or that a signal cancelled."""


def run(
    make: Callable[[Reactor], Daemon],
    on_ready: Callable[[], None] = lambda: None,
    monitoring: MonitoringConfig | None = None,
) -> None:
    """Runs the daemon that `make` builds from the reactor, until SIGTERM or SIGINT.

    Raises whatever kept it from starting. A daemon that may give up later has `failed`, a Deferred that
    fires with the exception to raise.
    """
    reactor = install_reactor()
    logs.start(monitoring or MonitoringConfig())
    globalLogBeginner.beginLoggingTo([STDLibLogObserver()], redirectStandardIO=False)
    _allow_many_connections()
    daemon = make(reactor)
    failures: list[Exception] = []
    starting: list[defer.Deferred[None]] = []

    def halt() -> None:
        with contextlib.suppress(ReactorNotRunning):  # It is stopping already.
            reactor.stop()

    def fail(error: Exception) -> None:
        failures.append(error)
        halt()

    async def start() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: reactor.callFromThread(halt))
        # Twisted's handler would wake the reactor for each container's end. Nothing here uses its `spawnProcess`.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            await daemon.start()
            on_ready()
        except defer.CancelledError:
            halt()
        except Exception as error:
            fail(error)
        else:
            if failed := getattr(daemon, "failed", None):
                failed.addCallback(fail)

    async def stop() -> None:
        if starting:
            starting.pop().cancel()
        await daemon.stop()

    reactor.callWhenRunning(VITALS.watch, reactor)
    reactor.callWhenRunning(GcTuner().start, reactor)
    reactor.callWhenRunning(lambda: starting.append(defer.ensureDeferred(start())))
    reactor.addSystemEventTrigger("before", "shutdown", lambda: defer.ensureDeferred(stop()))
    reactor.run()
    if failures:
        raise failures[0]


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
