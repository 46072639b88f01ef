"""The metrics of a daemon's process, as against those of the work that it does."""

import resource
import time

from twisted.internet.interfaces import IReactorTime

from yarn_common import __version__
from yarn_common.telemetry.metrics import SHORT, Histogram, MetricsPage, labels

LAG_INTERVAL = 0.25  # Seconds between two measurements of the reactor's lag.


class Vitals:
    """The metrics of the process itself, which outlast an RM's term as leader."""

    def __init__(self) -> None:
        self._started = time.time()
        self._lag = Histogram(SHORT)
        self.internal_errors = self.rebuilds = 0  # Only an RM counts these.

    def watch(self, reactor: IReactorTime) -> None:
        """Measures how late the reactor runs a timer, from now until it stops."""

        def measure(due: float) -> None:
            now = time.monotonic()
            self._lag.observe(max(0.0, now - due))
            reactor.callLater(LAG_INTERVAL, measure, now + LAG_INTERVAL)

        reactor.callLater(LAG_INTERVAL, measure, time.monotonic() + LAG_INTERVAL)

    def page(self, daemon: str) -> MetricsPage:
        """Begins a scrape with the process's metrics."""
        import psutil

        page, process = MetricsPage(), psutil.Process()
        page.gauge("treadle_info", "The daemon and its version.", [(labels(daemon=daemon, version=__version__), 1)])
        page.histogram("treadle_reactor_lag_seconds", "How late the event loop runs a timer.", self._lag)
        page.counter("process_cpu_seconds_total", "CPU time, in user and kernel mode.", time.process_time())
        page.gauge("process_resident_memory_bytes", "Resident memory.", process.memory_info().rss)
        page.gauge("process_open_fds", "Open files and sockets.", process.num_fds())
        page.gauge("process_max_fds", "The limit on those.", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        page.gauge("process_start_time_seconds", "Since the Unix epoch.", self._started)
        return page


VITALS = Vitals()
