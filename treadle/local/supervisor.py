"""The process that starts a local cluster's daemons, restarts them, and cleans up after its owner.

Daemons are forked from here, so that Twisted is imported once however many there are, and a restart is
immediate. Standard input is a socket to the owner: a JSON request a line, each answered with null or a
problem. When it closes, which the owner's death also causes, everything is stopped.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import attrs
import psutil

from treadle import daemons
from treadle.local import settings
from treadle.local.folder import Folder, write_atomically
from treadle.node_shape import RM
from yarn_common.config.load import load
from yarn_common.errors import TreadleError

_READY = b"\0"
_DISMISSED = 3  # The exit status of an NM that the RM has sent away.
_HANDLED = (signal.SIGCHLD, signal.SIGTERM)
_STOP_TIMEOUT = 15
_PAUSE_AFTER_FAILED_START = 1
_PR_SET_CHILD_SUBREAPER = 36


class _OwnerGone(Exception):
    pass


@attrs.define
class _Child:
    pid: int
    status_pipe: int  # On which the daemon writes _READY, or why it cannot start.
    ready: bool = False


class Supervisor:
    """Forks, stops and restarts the daemons, on one thread that waits in `select`."""

    def __init__(self, path: str, source: str | None, restart: bool, temporary: bool) -> None:
        self._folder = Folder(Path(path))
        self._sources = [self._folder.conf, self._folder.hadoop_conf, *([Path(source)] if source else [])]
        self._restart = restart
        self._temporary = temporary
        self._owner = socket.socket(fileno=0)
        self._requests = b""
        self._children: dict[str, _Child] = {}
        self._to_restart: set[str] = set()  # The daemons to start again if they die.
        self._due: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._stopping = False
        self._lifeline = os.pipe()  # Daemons stop when this closes, should the supervisor itself be killed.
        self._signals = os.pipe()
        os.set_blocking(self._signals[1], False)
        signal.set_wakeup_fd(self._signals[1], warn_on_full_buffer=False)
        for number in _HANDLED:
            signal.signal(number, lambda *_: None)

    def run(self) -> None:
        """Serves the owner's requests until the owner goes or SIGTERM comes, and then stops everything."""
        try:
            with contextlib.suppress(_OwnerGone, ConnectionError):
                while True:
                    self._wait_until(lambda: b"\n" in self._requests)
                    line, _, self._requests = self._requests.partition(b"\n")
                    self._owner.sendall(json.dumps(self._serve(json.loads(line))).encode() + b"\n")
        finally:
            self._stop_everything()

    def _serve(self, request: dict[str, Any]) -> str | None:
        """Carries out one request, and returns the problem if there is one."""
        if "env" in request:  # For the daemons, and through them for the tasks.
            os.environ.update(request["env"])
            return None
        if "stop" in request:
            self._stop([request["stop"]], request["signal"])
            return None
        names = request["start"]
        if RM in names:
            self._fork(RM)
            importlib.import_module("nm.daemon")  # While the RM starts.
            # An NM that found no RM would back off before it tried again.
            if problem := self._await_start([RM]):
                return problem
        for name in names:
            self._fork(name)
        return self._await_start(names)

    def _await_start(self, names: list[str]) -> str | None:
        def failed() -> list[str]:
            return [name for name in names if name not in self._children]

        self._wait_until(lambda: bool(failed()) or all(self._children[name].ready for name in names))
        if failed():
            return self._problems[failed()[0]]
        if self._restart:
            self._to_restart.update(names)
        return None

    def _stop(self, names: list[str], number: int) -> None:
        self._to_restart.difference_update(names)
        for sig, patience in ((number, _STOP_TIMEOUT), (signal.SIGKILL, None)):
            for name in self._children.keys() & names:
                os.kill(self._children[name].pid, sig)
            self._wait_until(lambda: not self._children.keys() & names, patience)

    def _stop_everything(self) -> None:
        self._stopping = True
        self._to_restart.clear()
        self._folder.env.unlink(missing_ok=True)
        # NMs first: they stop their containers, and have an RM to tell.
        self._stop([name for name in self._children if name != RM], signal.SIGTERM)
        self._stop([RM], signal.SIGTERM)
        give_up = time.monotonic() + _STOP_TIMEOUT
        while (strays := psutil.Process().children(recursive=True)) and time.monotonic() < give_up:
            for stray in strays:
                with contextlib.suppress(psutil.Error):
                    stray.kill()
            self._poll(0.05)
        if self._temporary:
            from nm.host.folders import remove_tree

            with contextlib.suppress(OSError):  # A node's cache has folders that are read-only.
                remove_tree(str(self._folder.path))

    def _wait_until(self, done: Callable[[], bool], patience: float | None = None) -> None:
        give_up = None if patience is None else time.monotonic() + patience
        while not done() and (give_up is None or time.monotonic() < give_up):
            times = [due for due in (give_up, *self._due.values()) if due is not None]
            self._poll(max(0, min(times) - time.monotonic()) if times else None)

    def _poll(self, timeout: float | None) -> None:
        """Waits once for signals, requests and daemons' reports, handles them, and makes the restarts that are due."""
        starting = {child.status_pipe: name for name, child in self._children.items() if child.status_pipe >= 0}
        watched = [self._signals[0], *starting] + ([] if self._stopping else [0])
        readable = select.select(watched, [], [], timeout)[0]
        for descriptor in starting.keys() & readable:
            self._read_status(starting[descriptor])
        caught = os.read(self._signals[0], 4096) if self._signals[0] in readable else b""
        self._reap()
        if signal.SIGTERM in caught and not self._stopping:
            raise _OwnerGone
        if 0 in readable:
            if not (data := self._owner.recv(65536)):
                raise _OwnerGone
            self._requests += data
        for name in [name for name, due in self._due.items() if due <= time.monotonic()]:
            del self._due[name]
            if name in self._to_restart:
                self._fork(name)

    def _read_status(self, name: str) -> None:
        child = self._children[name]
        said = os.read(child.status_pipe, 65536)
        os.close(child.status_pipe)
        child.status_pipe = -1
        child.ready = said == _READY
        if said and not child.ready:
            self._problems[name] = f"{name} could not start: {said.decode(errors='replace')}"

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for name in [name for name, child in self._children.items() if child.pid == ended[0]]:
                    self._on_exit(name, os.waitstatus_to_exitcode(ended[1]))

    def _on_exit(self, name: str, code: int) -> None:
        """Notes why a daemon ended, and schedules its restart if it is to have one."""
        if self._children[name].status_pipe >= 0:
            self._read_status(name)
        child = self._children.pop(name)
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        problem = self._problems.setdefault(name, f"{name} {how}; see {self._folder.log_of(name)}.")
        if code == _DISMISSED and child.ready:
            self._to_restart.discard(name)  # Starting it again would undo its decommissioning.
        if name not in self._to_restart:
            self._folder.pid_file(name).unlink(missing_ok=True)
            return
        self._due[name] = time.monotonic() + (0 if child.ready else _PAUSE_AFTER_FAILED_START)
        with contextlib.suppress(OSError):
            os.write(1, f"{problem} Starting it again.\n".encode(errors="replace"))

    def _fork(self, name: str) -> None:
        if name in self._children:
            return
        assert "twisted.internet.reactor" not in sys.modules, "The daemons would share one reactor."
        self._problems.pop(name, None)
        status_pipe, report = os.pipe()
        gc.freeze()  # Keeps the pages of what is imported shared.
        # Until the child has dropped the supervisor's handlers, they would swallow a signal meant for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        if (pid := os.fork()) == 0:
            self._run_daemon(name, report)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
        os.close(report)
        self._children[name] = _Child(pid, status_pipe)
        with contextlib.suppress(OSError):  # Someone may have removed the folder.
            write_atomically(self._folder.pid_file(name), f"{pid}\n")

    def _run_daemon(self, name: str, report: int) -> NoReturn:
        """Runs a daemon in the forked child.

        The child ends with `os._exit`, since unwinding would run the supervisor's `finally`, which stops the cluster.
        """

        def say(status: bytes) -> None:
            with contextlib.suppress(OSError):  # The supervisor listens only once.
                os.write(report, status[-4096:])

        try:
            signal.set_wakeup_fd(-1)
            for number in _HANDLED:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
            for descriptor in (self._lifeline[1], *self._signals):
                os.close(descriptor)
            log = os.open(self._folder.log_of(name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
            for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            with contextlib.suppress(OSError):  # For `ps` and `top`, on Linux.
                Path("/proc/self/comm").write_text(f"treadle-{name}")
            threading.Thread(target=_stop_on_close, args=[self._lifeline[0]], daemon=True).start()
            if name == RM:
                self._run_rm(lambda: say(_READY))
            else:
                daemons.run_nm(load(self._folder.conf_of(name)), lambda: say(_READY))
        except BaseException as error:
            problem = str(error) if isinstance(error, TreadleError) else traceback.format_exc()
            say(problem.encode(errors="replace"))
            print(problem, file=sys.stderr, flush=True)
            from nm.rpc.heartbeat import Dismissed

            os._exit(_DISMISSED if isinstance(error, Dismissed) else 1)
        os._exit(0)

    def _run_rm(self, on_ready: Callable[[], None]) -> None:
        config = load(self._folder.conf)
        reread = functools.partial(settings.last_edited, config, self._sources)
        try:
            config = reread()  # A restart must not undo a reload.
        except TreadleError as error:
            print(f"{error}\nThe RM starts from {self._folder.conf} instead.", file=sys.stderr, flush=True)
        daemons.run_rm(config, on_ready, reread)


def _stop_on_close(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    options, lock = sys.argv[1:]
    os.set_inheritable(int(lock), False)  # The daemons hold the folder too, but their tasks must not.
    if sys.platform == "linux":
        # The tasks of an NM that was killed become children of this process, where they can be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    importlib.import_module("yarn_common.rpc.server")  # Once here, or the RM and the NMs would each import it.
    Supervisor(**json.loads(options)).run()


if __name__ == "__main__":
    main()
