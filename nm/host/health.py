"""The node's health: the operator's scripts, judged by Hadoop's rules, and what the disk check found."""

import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from twisted.internet import defer

from nm.host.background import Broadcast, begin
from yarn_common.base.units import format_duration
from yarn_common.config.settings.nodemanager import HealthCheckerConfig, HealthScript
from yarn_common.process.threads import Threads
from yarn_common.wire.utf8 import printable

log = logging.getLogger(__name__)

_MAX_REPORT = 4096


class Health:
    def __init__(self, reactor: Any, config: HealthCheckerConfig) -> None:
        self._config = config
        self._threads = Threads(reactor, max(1, len(config.scripts)))
        self._ailments: dict[str, str] = {}  # By what found them.
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_stopped = False
        self._stopped = Broadcast(reactor)
        self._on_change: Callable[[], None] = lambda: None

    @property
    def ailment(self) -> str:
        """Empty while the node is healthy."""
        return "\n".join(filter(None, self._ailments.values()))

    async def start(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        first_runs = []
        for name, command in self._commands().items():
            first_runs.append(first_run := defer.Deferred[None]())
            begin(self._keep_checking(name, command, first_run))
        if self._config.run_before_startup:
            await defer.gatherResults(first_runs)
        if self._is_stopped:
            raise defer.CancelledError

    def note_disks(self, ailment: str) -> None:
        self._note("The disk check", ailment)

    def stop(self) -> None:
        self._is_stopped = True
        self._stopped.fire()
        for process in self._processes:
            _kill(process)

    def _commands(self) -> dict[str, list[str]]:
        """As in Hadoop, a script that cannot be run at the start is left out."""
        config, commands = self._config, {}
        wanted = config.enabled or tuple(config.scripts)
        for name in dict.fromkeys([*wanted, *config.scripts]):
            script = config.scripts.get(name, HealthScript())
            path = os.path.expanduser(script.path or "")
            if name not in wanted:
                problem = "it is not in nodemanager.health-checker.enabled"
            elif not path:
                problem = "it has no path"
            elif not (os.path.isfile(path) and os.access(path, os.X_OK)):
                problem = f"{path} is not an executable file"
            else:
                commands[name] = [os.path.abspath(path), *script.opts]
                continue
            if name != "script" or name in config.scripts:  # Hadoop's default list has that name.
                log.warning("The health script %r will not be run: %s.", name, problem)
        return commands

    async def _keep_checking(self, name: str, command: list[str], first_run: defer.Deferred[None]) -> None:
        script = self._config.scripts[name]
        while not self._is_stopped:
            try:
                ailment = await self._check(command, script.timeout or self._config.timeout)
            except OSError as error:
                ailment = f"The health script {command[0]} cannot be run: {error.strerror}."
            if not self._is_stopped:
                self._note(f"The health script {name!r}", ailment)
            if not first_run.called:
                first_run.callback(None)
            if not self._is_stopped:
                await self._stopped.wait(script.interval or self._config.interval)

    def _note(self, name: str, ailment: str) -> None:
        ailment = printable(ailment)
        before, self._ailments[name] = self._ailments.get(name, ""), ailment
        if ailment and not before:
            log.warning("%s finds the node unhealthy: %s", name, ailment)
        elif before and not ailment:
            log.info("%s finds the node healthy again", name)
        if ailment != before:
            self._on_change()

    async def _check(self, command: list[str], timeout: float) -> str:
        # Not a pipe, which a daemon that the script restarts would hold open.
        with tempfile.TemporaryFile() as output:
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(command, stdin=quiet, stdout=output, stderr=quiet, start_new_session=True)
            self._processes.add(process)
            try:
                return await self._threads.run(lambda: _judge(process, output, timeout))
            except subprocess.TimeoutExpired:
                return f"The health script {command[0]} took more than {format_duration(timeout)}."
            finally:
                self._processes.remove(process)


def _judge(process: subprocess.Popen[bytes], output: IO[bytes], timeout: float) -> str:
    """A script that fails is taken to be broken itself, so that one typo cannot empty the cluster."""
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        _kill(process)
        with suppress(subprocess.TimeoutExpired):  # It may be stuck on the very disk that it checks.
            process.wait(1)
        raise
    if status > 0:
        log.warning("%s exited with status %d, so its output is ignored", process.args, status)
    if status:
        return ""
    output.seek(0)
    report, is_line_start = b"", True
    while len(report) < _MAX_REPORT and (line := output.readline(_MAX_REPORT)):
        if is_line_start and line.startswith(b"ERROR"):
            report += line
        is_line_start = line.endswith(b"\n")
    return report[:_MAX_REPORT].decode(errors="replace").rstrip()


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
