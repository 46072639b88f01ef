"""A container's processes: started under a shell wrapper, watched, found wherever they went, frozen and killed.

A process belongs to a container if it is in the wrapper's session, carries the container's mark, or
descends from one that does. The mark is a random number in the soft RLIMIT_LOCKS, a limit that Linux
inherits but does not enforce. So it outlasts setsid, double forks and a cleared environment, and a
process that merely reuses a pid does not have it.
"""

import logging
import math
import os
import resource
import secrets
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import psutil
from twisted.internet.interfaces import IReadDescriptor
from zope.interface import implementer

from nm.background import Signal
from nm.folders import names_in
from nm.record import Record
from nm.script import BASH

log = logging.getLogger(__name__)

_RLIMIT_LOCKS = 10
_YOUNG = 1.0  # Seconds within which pids cannot have gone full circle.
_MOST_PROBES = 2048
_AFTER_A_FAULT = 1.0  # Seconds until the next look.
_SLOWEST_FREEZE = 10.0  # Seconds between looks at a frozen tree, in case something woke a part of it.
# One that is deep in the kernel, as the parent of a vfork is, stops before it runs any code of its own.
_AT_REST = {psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_DISK_SLEEP, psutil.STATUS_ZOMBIE}
_DEFAULT_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}

# The trap lets it outlive a signal to its group, and so note the exit status. Descriptor 3 is the lifeline.
_WRAPPER = """\
ulimit -S -x "$1"
echo "{\\"pid\\": $$}" >>"$2"
trap : HUP INT QUIT TERM USR1 USR2
(cd "$3" && unset OLDPWD && set -- "$4" && . "$1") >>"$5" 2>>"$6" 3>&-
status=$?
echo "{\\"exit\\": $status}" >>"$2"
exit $status
"""


def withhold_descriptors() -> None:
    """Those that the NM inherited, such as a pipe whose reader waits for its end, must not reach tasks."""
    for number in map(int, names_in("/dev/fd")):
        if number > 2:
            with suppress(OSError):
                os.set_inheritable(number, False)


def new_mark() -> int:
    return 1 << 61 | secrets.randbits(61)


@implementer(IReadDescriptor)
class ProcessTree:
    def __init__(self, reactor: Any, record: Record, mark: int) -> None:
        self._reactor = reactor
        self._record = record
        self._mark = mark
        self._lifeline = -1
        self._session: int | None = None
        self._spawned_at: float | None = None  # Unset if another NM spawned it.
        self._kill_at = math.inf  # Until it is stopped.
        self._on_frozen: Callable[[], None] | None = None  # Set while it is to be frozen.
        self._changed = Signal(reactor)
        self._members: set[psutil.Process] = set()
        self._is_forking = False  # Whether any were born during the last look for them.
        self._has_had_term = False
        self.exit_status: int | None = None  # Of the main process, with 128+n for a signal.

    def spawn(self, script: str, folder: str, variables: Mapping[str, str], out: str, err: str) -> None:
        os.mkfifo(self._record.lifeline, 0o600)
        lifeline = os.open(self._record.lifeline, os.O_RDONLY | os.O_NONBLOCK)
        arguments = ["treadle-container", str(self._mark), self._record.path, folder, script, out, err]
        try:
            # This returns after the exec, so there is no moment in which a stop could miss the session.
            self._session = os.posix_spawn(
                BASH,
                [BASH, "--norc", "-c", _WRAPPER, *arguments],
                variables,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
                    (os.POSIX_SPAWN_DUP2, 0, 1),
                    (os.POSIX_SPAWN_DUP2, 0, 2),
                    (os.POSIX_SPAWN_OPEN, 3, self._record.lifeline, os.O_WRONLY, 0),
                ],
                setsid=True,
                setsigmask=(),
                setsigdef=_DEFAULT_SIGNALS,
            )
        except BaseException:
            os.close(lifeline)
            raise
        self._spawned_at = time.monotonic()
        self._lifeline = lifeline
        self._reactor.addReader(self)

    def adopt(self, *, has_had_term: bool) -> None:
        """Takes over from an earlier NM. The recorded pid is believed only while the wrapper lives."""
        with suppress(OSError):
            self._lifeline = os.open(self._record.lifeline, os.O_RDONLY | os.O_NONBLOCK)
            self._reactor.addReader(self)
            self.doRead()
        self._has_had_term = has_had_term
        facts = self._record.read()
        self.exit_status = facts.get("exit")
        if self._lifeline >= 0:
            self._session = facts.get("pid")

    @property
    def main_is_running(self) -> bool:
        return self._lifeline >= 0

    def stop(self, grace: float) -> None:
        """A later call may bring the KILL forward, but sends no second TERM."""
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        self._changed.fire()

    def freeze(self, on_frozen: Callable[[], None]) -> None:
        """`on_frozen` is called whenever every process is seen to have stopped."""
        self._on_frozen = on_frozen
        self._changed.fire()

    def thaw(self) -> None:
        self._on_frozen = None
        self._signal(signal.SIGCONT)
        self._changed.fire()

    def send(self, number: int) -> None:
        """The wrapper is spared, so that it notes the exit status even after a KILL."""
        for member in self._find():
            if member.pid != self._session:
                with suppress(psutil.Error):
                    member.send_signal(number)

    async def wait(self, grace: float) -> None:
        """Returns when no process is left. Once the main one exits, the rest have `grace` to follow."""
        while True:
            try:
                return await self._see_out(grace)
            except OSError as error:  # The NM is out of descriptors, say. Giving up would leak the room for good.
                log.warning("Cannot look at the processes of %s: %s", os.path.basename(self._record.path), error)
                await self._changed.wait(_AFTER_A_FAULT)

    async def _see_out(self, grace: float) -> None:
        pause = 0.001
        while self.main_is_running and self._kill_at == math.inf:
            if not self._on_frozen:
                pause = 0.001
                await self._changed.wait()
                continue
            if self._try_to_freeze():
                pause = max(pause, 1.0)
                self._on_frozen()
            await self._changed.wait(pause)
            pause = min(2 * pause, _SLOWEST_FREEZE)
        if self.main_is_running or not self._surely_gone():
            if self._kill_at == math.inf:
                self.stop(grace)
            await self._kill()

    async def _kill(self) -> None:
        pause, has_warned = 0.005, False
        if not self._has_had_term:
            self._signal(signal.SIGTERM, signal.SIGCONT)
            self._has_had_term = True
        # A look costs a pass over the machine's processes, and a grace may be long.
        while self.main_is_running and (left := self._kill_at - time.monotonic()) > 0:
            await self._changed.wait(left)
        while self.main_is_running or self._find() or self._is_forking:
            overdue = time.monotonic() - self._kill_at
            if overdue >= 0:
                self._signal(signal.SIGKILL)
            if overdue > 10 and not has_warned:
                has_warned = True
                pids = sorted(member.pid for member in self._members)
                log.warning("Processes %s of %s outlive SIGKILL", pids, os.path.basename(self._record.path))
            await self._changed.wait(min(pause, -overdue) if overdue < 0 else min(pause, 0.01 + overdue / 4))
            pause = min(2 * pause, 0.25)

    def _try_to_freeze(self) -> bool:
        """It is frozen if every process has stopped, and a second look finds none that was forked meanwhile."""
        self._signal(signal.SIGSTOP)
        if self._session:
            with suppress(OSError):
                os.kill(self._session, signal.SIGCONT)  # The wrapper only waits, and must notice a KILL.
        # With none but the wrapper, the command has yet to be forked.
        stopped = {member for member in self._members if member.pid != self._session}
        if not stopped or not all(map(_is_at_rest, stopped)):
            return False
        newcomers = {member.pid for member in self._find(signal.SIGSTOP) - stopped} - {self._session}
        return not newcomers and not self._is_forking

    def _signal(self, *numbers: int) -> None:
        """Each process gets each signal once: a second TERM often means "do not clean up"."""
        halt = numbers[0] if numbers[0] in (signal.SIGSTOP, signal.SIGKILL) else 0
        members = _oldest_first(self._find(halt))
        group = self._session if self.main_is_running else None
        for number in numbers:
            # Parents stop first and go on last, or a shell with job control would see its jobs stopped.
            is_waking = number == signal.SIGCONT
            if not is_waking:
                _signal_group(group, number)
            for member in reversed(members) if is_waking else members:
                with suppress(OSError, psutil.Error):
                    if os.getpgid(member.pid) != group and not (number == signal.SIGSTOP and self._is_watched(member)):
                        member.send_signal(number)
            if is_waking:
                _signal_group(group, number)

    def _is_watched(self, member: psutil.Process) -> bool:
        """Whether its parent may be such a shell, and has yet to come to rest."""
        parent = member.parent()
        if not parent or parent not in self._members or parent.pid == self._session:
            return False
        return os.getpgid(parent.pid) != os.getpgid(member.pid) and not _is_at_rest(parent)

    def _owns(self, pid: int) -> bool:
        try:
            if os.getsid(pid) == self._session:
                return True
            return hasattr(resource, "prlimit") and resource.prlimit(pid, _RLIMIT_LOCKS)[0] == self._mark
        except OSError:
            return False

    def _surely_gone(self) -> bool:
        """Spares a short task a look at every process: its own can only have pids issued since it began."""
        if not self._session or not self._spawned_at or time.monotonic() - self._spawned_at > _YOUNG:
            return False
        return self._owned_since(self._session) == []

    def _owned_since(self, pid: int, halt: int = 0) -> list[int] | None:
        """Goes on until no new pid appears, as a parent may fork and exit meanwhile. None if unsure."""
        found: list[int] = []
        for _ in range(20):
            newest = _newest_pid()
            if newest == pid:
                return found
            if not 0 < newest - pid < _MOST_PROBES:
                break
            for each in filter(self._owns, range(pid + 1, newest + 1)):
                found.append(each)
                with suppress(OSError):
                    os.kill(each, halt)
            pid = newest
        return found or None

    def _find(self, halt: int = 0) -> set[psutil.Process]:
        """A chain of short lives outruns any scan. So those born during this one get `halt` on the spot."""
        if self._session and not self.main_is_running and _is_alive(self._session):
            self._session = None  # The number has gone to a stranger.
        newest = _newest_pid()
        pids = psutil.pids()
        for pid in filter(self._owns, pids):
            with suppress(psutil.Error):
                self._members.add(psutil.Process(pid))
        self._members = {member for member in self._members if _still_runs(member)}
        if self._members:
            self._add_descendants(pids)
        self._is_forking = bool(self._owned_since(newest, halt)) or _newest_pid() < newest  # Or pids went round.
        return self._members

    def _add_descendants(self, pids: list[int]) -> None:
        children = defaultdict(list)
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
        pending = list(self._members)
        while pending:
            found = [child for child in children.pop(pending.pop().pid, ()) if _still_runs(child)]
            self._members.update(found)
            pending += found

    # What the reactor needs to watch the lifeline. Nothing is written to it: it only ever closes.

    def fileno(self) -> int:
        return self._lifeline

    def doRead(self) -> None:
        with suppress(BlockingIOError):
            if self.main_is_running and not os.read(self._lifeline, 4096):
                self._wrapper_ended()

    def connectionLost(self, reason: object) -> None:
        if self.main_is_running:
            self.doRead()

    def logPrefix(self) -> str:
        return "container"

    def _wrapper_ended(self) -> None:
        self._reactor.removeReader(self)
        os.close(self._lifeline)
        self._lifeline = -1
        if self._spawned_at and self._session:
            with suppress(ChildProcessError):
                code = os.waitstatus_to_exitcode(os.waitpid(self._session, 0)[1])
                self.exit_status = code if code >= 0 else 128 - code
        if self.exit_status is None:
            self.exit_status = self._record.read().get("exit")
        self._changed.fire()


def _signal_group(group: int | None, number: int) -> None:
    """In one step, so that a fork cannot slip through."""
    if group:
        with suppress(OSError):
            os.killpg(group, number)


def _oldest_first(processes: set[psutil.Process]) -> list[psutil.Process]:
    ages = {}
    for process in processes:
        with suppress(psutil.Error):
            ages[process] = (process.create_time(), process.pid)
    return sorted(ages, key=ages.__getitem__)


def _is_at_rest(process: psutil.Process) -> bool:
    try:
        return process.status() in _AT_REST
    except psutil.Error:
        return True


def _newest_pid() -> int:
    """The last one that the kernel issued, or -1 where it does not say."""
    try:
        with open("/proc/sys/kernel/ns_last_pid", "rb", buffering=0) as file:
            return int(file.read(32))
    except (OSError, ValueError):
        return -1


def _is_alive(pid: int) -> bool:
    try:
        return _still_runs(psutil.Process(pid))
    except psutil.Error:
        return False


def _still_runs(process: psutil.Process) -> bool:
    """A zombie holds nothing, and where pid 1 reaps no orphans it stays for ever."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
