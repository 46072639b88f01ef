"""Finds, signals and freezes a container's processes where there is no cgroup to do it.

A process belongs to a container if it is in the wrapper's session, carries the container's mark, or
descends from one that does. The mark is a random number in the soft RLIMIT_LOCKS, a limit that Linux
inherits but does not enforce. So it outlasts setsid, double forks and a cleared environment, and a
process that merely reuses a pid does not have it.
"""

import os
import resource
import secrets
import signal
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import psutil

from nm.launch.wrapper import Wrapper

_RLIMIT_LOCKS = 10
_YOUNG = 1.0  # Seconds within which pids cannot have gone full circle.
_MAX_PROBES = 2048
# One that is deep in the kernel, as the parent of a vfork is, stops before it runs any code of its own.
_AT_REST = {psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_DISK_SLEEP, psutil.STATUS_ZOMBIE}


def new_mark() -> int:
    return 1 << 61 | secrets.randbits(61)


class Scan:
    def __init__(self, wrapper: Wrapper, mark: int) -> None:
        self.wrapper = wrapper
        self.mark = mark
        self._members: set[psutil.Process] = set()
        self._is_forking = False  # Whether any were born during the last look for them.

    def pids(self) -> list[int]:
        return [member.pid for member in self._find()]

    def any_left(self) -> bool:
        """Spares a short task a look at every process: its own can only have pids issued since it began."""
        session, spawned_at = self.wrapper.pid, self.wrapper.spawned_at
        if session and spawned_at and time.monotonic() - spawned_at < _YOUNG and self._owned_since(session) == []:
            return False
        return bool(self._find()) or self._is_forking

    def terminate(self) -> None:
        self._signal(signal.SIGTERM, signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def send_signal(self, number: int) -> None:
        for member in self._find():
            if member.pid != self.wrapper.pid:
                with suppress(psutil.Error):
                    member.send_signal(number)

    def freeze(self) -> bool:
        """It is frozen if every process has stopped, and a second look finds none that was forked meanwhile."""
        self._signal(signal.SIGSTOP)
        if session := self.wrapper.pid:
            with suppress(OSError):
                os.kill(session, signal.SIGCONT)  # The wrapper only waits, and must notice a KILL.
        # With none but the wrapper, the command has yet to be forked.
        stopped = {member for member in self._members if member.pid != session}
        if not stopped or not all(map(_is_at_rest, stopped)):
            return False
        newcomers = {member.pid for member in self._find(signal.SIGSTOP) - stopped} - {session}
        return not newcomers and not self._is_forking

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, *numbers: int) -> None:
        """Each process gets each signal once: a second TERM often means "do not clean up"."""
        halt = numbers[0] if numbers[0] in (signal.SIGSTOP, signal.SIGKILL) else 0
        members = _oldest_first(self._find(halt))
        for number in numbers:
            # Parents stop first and go on last, or a shell with job control would see its jobs stopped.
            is_waking = number == signal.SIGCONT
            if not is_waking:
                self.wrapper.signal_group(number)
            for member in reversed(members) if is_waking else members:
                with suppress(OSError, psutil.Error):
                    if not (self.wrapper.leads(member.pid) or (number == signal.SIGSTOP and self._is_watched(member))):
                        member.send_signal(number)
            if is_waking:
                self.wrapper.signal_group(number)

    def _is_watched(self, member: psutil.Process) -> bool:
        """Whether its parent may be such a shell, and has yet to come to rest."""
        parent = member.parent()
        if not parent or parent not in self._members or parent.pid == self.wrapper.pid:
            return False
        return os.getpgid(parent.pid) != os.getpgid(member.pid) and not _is_at_rest(parent)

    def _owns(self, pid: int) -> bool:
        try:
            return os.getsid(pid) == self.wrapper.pid or _mark_of(pid) == self.mark
        except OSError:
            return False

    def _owned_since(self, pid: int, halt: int = 0) -> list[int] | None:
        """Goes on until no new pid appears, as a parent may fork and exit meanwhile. None if unsure."""
        found: list[int] = []
        for _ in range(20):
            newest = _newest_pid()
            if newest == pid:
                return found
            if not 0 < newest - pid < _MAX_PROBES:
                break
            for each in filter(self._owns, range(pid + 1, newest + 1)):
                found.append(each)
                with suppress(OSError):
                    os.kill(each, halt)
            pid = newest
        return found or None

    def _find(self, halt: int = 0) -> set[psutil.Process]:
        """A chain of short lives outruns any scan. So those born during this one get `halt` on the spot."""
        if self.wrapper.pid and not self.wrapper.is_running and _is_alive(self.wrapper.pid):
            self.wrapper.pid = None  # The number has gone to a stranger.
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


def census(scans: Collection[Scan]) -> dict[Scan, list[int]]:
    """The processes of many containers in one pass, less their wrappers. It may run off the reactor."""
    found: dict[Scan, list[int]] = {scan: [] for scan in scans}
    by_session = {scan.wrapper.pid: scan for scan in scans if scan.wrapper.is_running}
    by_mark = {scan.mark: scan for scan in scans}
    for pid in psutil.pids() if scans else ():
        with suppress(OSError):
            if pid not in by_session and (scan := by_session.get(os.getsid(pid)) or by_mark.get(_mark_of(pid))):
                found[scan].append(pid)
    return found


def _mark_of(pid: int) -> int:
    if not hasattr(resource, "prlimit"):
        return 0
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:
        if os.geteuid():
            raise
    with open(f"/proc/{pid}/limits", "rb") as limits:  # Root in a container may lack CAP_SYS_RESOURCE.
        soft = next((line.split()[3] for line in limits if line.startswith(b"Max file locks")), b"")
    return int(soft) if soft.isdigit() else 0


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
