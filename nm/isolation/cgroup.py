"""One container's cgroup: a folder in each hierarchy, under either version."""

import os
import signal
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import attrs

from nm.isolation import device_filter
from nm.isolation.device_filter import Device
from nm.isolation.hierarchies import CPU, CPU_TIME, DEVICES, FREEZER, MEMORY, PIDS, Place, read, write

_PERIOD_US = 100_000
_MAX_PIDS = 1 << 22


@attrs.frozen(kw_only=True)
class Limits:
    memory_mib: int | None = None
    processes: int | None = None
    vcores: int = 1
    processors: float | None = None  # A cap on its CPU time.
    denied: tuple[Device, ...] = ()


class Cgroup:
    def __init__(self, places: Mapping[str, Place]) -> None:
        self.places = places
        self._folders = list(dict.fromkeys(places.values()))
        # Writing 0 to one moves the writer in. Version 1's `tasks` does so without a machine-wide lock.
        self.attach_files = [f"{path}/{'tasks' if version == 1 else 'cgroup.procs'}" for path, version in self._folders]
        self.cpu_before = 0.0  # What earlier containers used of it.

    def create(self, limits: Limits) -> None:
        for folder in self._folders:
            os.mkdir(folder.path, 0o755)
        if limits.memory_mib and MEMORY in self.places:
            size = limits.memory_mib << 20
            self._set(MEMORY, ("memory.limit_in_bytes", size), ("memory.max", size))
            with suppress(FileNotFoundError):  # The kernel may count no swap.
                self._set(MEMORY, ("memory.memsw.limit_in_bytes", size), ("memory.swap.max", 0))
            with suppress(FileNotFoundError):
                self._set(MEMORY, ("memory.swappiness", 0), ("memory.oom.group", 1))
        if limits.processes and PIDS in self.places:
            write(f"{self.places[PIDS].path}/pids.max", min(limits.processes, _MAX_PIDS))
        if CPU in self.places:
            # Below each version's usual figure for a vcore, so that the top of the range is far off.
            self._set(
                CPU, ("cpu.shares", min(128 * limits.vcores, 1 << 18)), ("cpu.weight", min(10 * limits.vcores, 10_000))
            )
            if limits.processors:
                quota = max(1000, round(limits.processors * _PERIOD_US))
                self._set(CPU, ("cpu.cfs_quota_us", quota), ("cpu.max", f"{quota} {_PERIOD_US}"))
        if limits.denied and DEVICES in self.places:
            deny(self.places[DEVICES], limits.denied)

    def remove(self) -> None:
        for folder in self._folders:
            remove(folder.path)

    def pids(self) -> list[int]:
        found: list[int] = []
        for folder in _with_descendants(self.places[FREEZER].path):
            with suppress(FileNotFoundError):
                found += map(int, read(f"{folder}/cgroup.procs").split())
        return [pid for pid in found if pid]  # One in another pid namespace reads as 0.

    def freeze(self) -> bool:
        """Whether every process has come to rest."""
        self._set(FREEZER, ("freezer.state", "FROZEN"), ("cgroup.freeze", 1))
        state = self._get(FREEZER, "freezer.state", "cgroup.events")
        return "FROZEN" in state or "frozen 1" in state

    def thaw(self) -> None:
        with suppress(FileNotFoundError):
            self._set(FREEZER, ("freezer.state", "THAWED"), ("cgroup.freeze", 0))

    def kill(self) -> None:
        """No fork slips through: the kernel does it in one step, or else they are frozen first."""
        with suppress(FileNotFoundError):
            write(f"{self.places[FREEZER].path}/cgroup.kill", 1)
            return
        with suppress(FileNotFoundError):
            self.freeze()
        for pid in self.pids():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        self.thaw()
        if self.places[FREEZER].version == 1:  # One that the container froze itself would never die.
            for folder in _with_descendants(self.places[FREEZER].path):
                with suppress(FileNotFoundError):
                    write(f"{folder}/freezer.state", "THAWED")

    # The figures are None where there is no such controller or file.

    def cpu_seconds(self) -> float | None:
        text = self._get(CPU_TIME, "cpuacct.usage", "cpu.stat")
        if not text:
            return None
        total = int(text) / 1e9 if self.places[CPU_TIME].version == 1 else _figures(text)["usage_usec"] / 1e6
        return max(0.0, total - self.cpu_before)

    def resident(self) -> int | None:
        """In bytes. Files that are merely cached are left out."""
        if not (stat := _figures(self._get(MEMORY, "memory.stat", "memory.stat"))):
            return None
        is_old = self.places[MEMORY].version == 1
        names = ("total_rss", "total_shmem", "total_mapped_file") if is_old else ("anon", "shmem", "file_mapped")
        private, shared, mapped = (stat.get(name, 0) for name in names)
        return private + max(shared, mapped)

    def peak(self) -> int | None:
        """In bytes, with cached files."""
        text = self._get(MEMORY, "memory.max_usage_in_bytes", "memory.peak")
        return int(text) if text else None

    def has_had_memory_kill(self) -> bool:
        return bool(_figures(self._get(MEMORY, "memory.oom_control", "memory.events")).get("oom_kill"))

    def has_refused_a_fork(self) -> bool:
        return bool(_figures(self._get(PIDS, "pids.events", "pids.events")).get("max"))

    def _set(self, controller: str, *by_version: tuple[str, object]) -> None:
        path, version = self.places[controller]
        name, value = by_version[version - 1]
        write(f"{path}/{name}", value)

    def _get(self, controller: str, *by_version: str) -> str:
        if place := self.places.get(controller):
            with suppress(OSError):
                return read(f"{place.path}/{by_version[place.version - 1]}")
        return ""


def deny(place: Place, devices: Collection[Device]) -> None:
    if place.version == 2:
        device_filter.attach(place.path, devices)
        return
    for major, minor in devices:
        write(f"{place.path}/devices.deny", f"c {major}:{minor} rwm")


def remove(path: str) -> None:
    """Whatever still holds a process stays."""
    for folder in reversed(list(_with_descendants(path))):
        with suppress(OSError):
            os.rmdir(folder)


def _with_descendants(top: str) -> Iterator[str]:
    """A container that runs as root, or as the NM's user, may make cgroups of its own."""
    pending = [top]
    while pending:
        yield (folder := pending.pop())
        with suppress(FileNotFoundError):
            if os.stat(folder).st_nlink > 2:
                pending += [entry.path for entry in os.scandir(folder) if entry.is_dir()]


def _figures(text: str) -> dict[str, int]:
    words = text.split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))
