"""What it takes to run the RM or the NM as a process: logging, signals, and saying that it is ready."""

import logging
import resource
import sys
from collections.abc import Callable
from typing import Any, Protocol

from twisted.internet import defer
from twisted.logger import STDLibLogObserver, globalLogBeginner


class Daemon(Protocol):
    async def start(self) -> None:
        """Returns once it is serving. A TreadleError says why it cannot."""

    async def stop(self) -> None:
        """Also called after a start that failed or is still under way."""


def run(make: Callable[[Any], Daemon], on_ready: Callable[[], None] = lambda: None) -> None:
    """Runs the daemon that `make` builds from the reactor, until SIGTERM or SIGINT.

    Raises whatever kept it from starting.
    """
    from twisted.internet import reactor as installed

    reactor: Any = installed
    logging.basicConfig(stream=sys.stderr, level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("twisted").setLevel(logging.WARNING)
    globalLogBeginner.beginLoggingTo([STDLibLogObserver()], redirectStandardIO=False)
    _allow_many_connections()
    daemon = make(reactor)
    failures: list[Exception] = []

    async def start() -> None:
        try:
            await daemon.start()
        except defer.CancelledError:
            return
        except Exception as error:
            failures.append(error)
            reactor.stop()
        else:
            on_ready()

    reactor.callWhenRunning(lambda: defer.ensureDeferred(start()))
    reactor.addSystemEventTrigger("before", "shutdown", lambda: defer.ensureDeferred(daemon.stop()))
    reactor.run()
    if failures:
        raise failures[0]


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
