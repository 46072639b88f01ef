"""What one container has used, and whether that is past its limits."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

import attrs
import psutil

from nm.exits import ExitCause
from nm.isolation.cgroup import Cgroup, Limits
from nm.isolation.hierarchies import MEMORY, PIDS
from yarn_common.base.units import format_memory
from yarn_common.model.records import ExitStatus, Used

_BARELY_USED = 16 << 20


@attrs.frozen
class Sample:
    """One measurement of a container's processes. `resident` is in bytes."""

    resident: int
    threads: int = 0
    cpu_seconds: float = 0.0
    has_had_memory_kill: bool = False


class Meter:
    """Adds up one container's use from samples and from its cgroup, and checks the limits that no cgroup enforces."""

    def __init__(self, limits: Limits, cgroup: Cgroup | None, started: float) -> None:
        self.limits = limits
        self.cgroup = cgroup
        self.started = self._sampled = started
        self.polls_memory = not cgroup or MEMORY not in cgroup.by_controller
        self.polls_threads = not cgroup or PIDS not in cgroup.by_controller
        self.is_barely_used = False  # Set by `finish`: whether the cgroup holds too little memory to matter.
        self._resident = self._peak = 0
        self._byte_seconds = self._cpu_seconds = 0.0

    def measure(self, pids: Iterable[int]) -> Sample:
        """Takes a sample. This blocks and changes nothing. The pids are needed for what is polled."""
        processes, resident, threads, cpu_seconds = [], 0, 0, 0.0
        for pid in pids:
            with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
                resident += process.memory_info().rss
                threads += process.num_threads()
                cpu_seconds += sum(process.cpu_times()[:4])
                processes.append(process)
        if self.cgroup and (counted := self.cgroup.cpu_seconds()) is not None:
            cpu_seconds = counted
        if self.cgroup and not self.polls_memory:
            return Sample(self.cgroup.resident() or 0, threads, cpu_seconds, self.cgroup.has_had_memory_kill())
        if self.limits.memory_mib and resident > self.limits.memory_mib << 20:
            resident = sum(map(_proportional_size, processes))
        return Sample(resident, threads, cpu_seconds)

    def add_sample(self, sample: Sample) -> ExitCause | None:
        """Adds a sample to the totals. Returns why the container must be killed, if it is past a limit."""
        now, limits = time.time(), self.limits
        self._byte_seconds += sample.resident * max(0.0, now - self._sampled)
        self._sampled, self._resident, self._peak = now, sample.resident, max(self._peak, sample.resident)
        self._cpu_seconds = max(self._cpu_seconds, sample.cpu_seconds)
        if self.cgroup and sample.has_had_memory_kill:
            return self._killed_for_memory(self.cgroup.peak())
        if self.polls_memory and limits.memory_mib and sample.resident > limits.memory_mib << 20:
            return self._over_memory(self._peak)
        if self.polls_threads and limits.processes and sample.threads > limits.processes:
            return ExitCause(
                ExitStatus.OVER_LIMIT,
                f"It was killed with {sample.threads} processes and threads. {self._process_limit_text()}",
            )
        return None

    def so_far(self) -> Used:
        """Returns what the container had used at the last sample."""
        return Used(self._sampled - self.started, self._cpu_seconds, self._byte_seconds / (1 << 20), _mib(self._peak))

    def finish(self, waited_cpu_seconds: float, ended: float) -> tuple[Used, ExitCause | None]:
        """Returns what the container used, and a cause if the kernel killed it for memory. No process may be left."""
        cgroup, over_limit = self.cgroup, None
        peak = cgroup.peak() if cgroup else None
        cpu_seconds = cgroup.cpu_seconds() if cgroup else None
        if cpu_seconds is None:
            cpu_seconds = max(self._cpu_seconds, waited_cpu_seconds)
        if cgroup and not self.polls_memory and self._is_at_limit(peak) and cgroup.has_had_memory_kill():
            over_limit = self._killed_for_memory(peak)
        self.is_barely_used = self.polls_memory or (peak is not None and peak <= _BARELY_USED)
        if not self._peak:  # It was too short to be sampled.
            self._resident = self._peak = peak or 0
        byte_seconds = self._byte_seconds + self._resident * max(0.0, ended - self._sampled)
        highest = max(self._peak, peak or 0) if over_limit else self._peak
        return Used(max(0.0, ended - self.started), cpu_seconds, byte_seconds / (1 << 20), _mib(highest)), over_limit

    def failure_hint(self) -> str:
        """Returns a sentence, after a space, on what the kernel did that may explain a failure, or else ""."""
        if self.cgroup and self.cgroup.has_refused_a_fork():
            return f" It was refused a new process or thread. {self._process_limit_text()}"
        if self.cgroup and self.cgroup.has_had_memory_kill():
            return " The kernel killed one of its processes because the node, not the container, was out of memory."
        return ""

    def _process_limit_text(self) -> str:
        return f"Its limit is {self.limits.processes}, which grows with its vcores."

    def _is_at_limit(self, peak: int | None) -> bool:
        """Whether a peak is near enough to the container's memory limit to explain a kill.

        The kernel counts alike the kills that it makes when the whole machine runs out.
        """
        limit = self.limits.memory_mib
        return limit is not None and (peak is None or peak >= 0.9 * (limit << 20))

    def _killed_for_memory(self, peak: int | None) -> ExitCause | None:
        return self._over_memory(peak or (self.limits.memory_mib or 0) << 20) if self._is_at_limit(peak) else None

    def _over_memory(self, peak: int) -> ExitCause:
        limit = format_memory(self.limits.memory_mib or 0)
        return ExitCause(
            ExitStatus.OVER_MEMORY,
            f"It was killed for needing more memory than its limit of {limit}. "
            f"Its peak was {format_memory(_mib(peak))}. Ask for more memory.",
        )


def _proportional_size(process: psutil.Process) -> int:
    """Returns a process's memory, with each page divided among the processes that share it.

    That is slow to read, so it is done only before a kill.
    """
    try:
        memory = process.memory_full_info()
        return int(getattr(memory, "pss", memory.uss))
    except psutil.AccessDenied:
        with suppress(psutil.Error):
            return int(process.memory_info().rss)
    except psutil.Error:
        pass
    return 0


def _mib(size: int) -> int:
    return math.ceil(size / (1 << 20))
