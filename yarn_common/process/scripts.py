"""Runs the scripts that an operator configures, such as a health check or a rack mapping."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from yarn_common.base.units import format_duration
from yarn_common.errors import TreadleError

_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.001, 0.05
_KILL_TIMEOUT = 1.0  # A script may be stuck on the very disk that it checks, and then outlives SIGKILL.


class ScriptKilled(TreadleError):
    """A script was not allowed to finish. The message follows the script's name, as in "took more than 5s"."""


class ScriptResult(NamedTuple):
    status: int  # Negative if a signal ended the script.
    output: bytes


class ScriptRunner:
    """Runs scripts with bounds on their time and output, from any number of threads, until it is stopped.

    A script past a bound is killed with its whole process group. What a script leaves running when it exits is left
    alone, since a health check may restart a daemon.
    """

    def __init__(self, max_output: int, *, show_stderr: bool) -> None:
        """`max_output` is in bytes. With `show_stderr`, scripts write to this process's own stderr."""
        self._max_output = max_output
        self._stderr = None if show_stderr else subprocess.DEVNULL
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = threading.Event()

    def run(self, command: Sequence[str], timeout: float) -> ScriptResult:
        """Runs a script and blocks until it exits. Raises OSError if it cannot be started, or else ScriptKilled."""
        self._raise_if_stopped()
        # Not a pipe: a daemon that the script starts would hold that open, and die of writing to it later.
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=self._stderr, start_new_session=True
            )
            self._running.add(process)
            try:
                status = self._wait(process, output, timeout)
            finally:
                _kill(process)
                self._running.remove(process)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_KILL_TIMEOUT)
            return ScriptResult(status, os.pread(output.fileno(), self._max_output, 0))

    def stop(self) -> None:
        """Kills the scripts that are running, and lets no other start. This does not block."""
        self._stopped.set()
        for process in self._running.copy():
            _kill(process)

    def _wait(self, process: subprocess.Popen[bytes], output: IO[bytes], timeout: float) -> int:
        """Returns the script's exit status, or raises as soon as it is past a bound."""
        deadline, interval = time.monotonic() + timeout, _MIN_POLL_INTERVAL
        while True:
            status = process.poll()
            self._raise_if_stopped()
            if os.fstat(output.fileno()).st_size > self._max_output:
                raise ScriptKilled(f"printed more than {self._max_output} bytes")
            if status is not None:
                return status
            if time.monotonic() >= deadline:
                raise ScriptKilled(f"took more than {format_duration(timeout)}")
            self._stopped.wait(interval)
            interval = min(2 * interval, _MAX_POLL_INTERVAL)

    def _raise_if_stopped(self) -> None:
        if self._stopped.is_set():
            raise ScriptKilled("was cut short by a shutdown")


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills a script's process group, unless the script has exited."""
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
