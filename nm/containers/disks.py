"""Keeps the node's disks within their bounds: free space, each container's folders, old logs and the cache."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from functools import partial

from nm.containers.container import NodeContainer
from nm.containers.table import ContainerTable
from nm.host.folders import applications_in, names_in
from nm.services import NodeServices
from yarn_common.base.ids import ApplicationId
from yarn_common.base.units import format_memory
from yarn_common.config.settings.nodemanager import DiskConfig
from yarn_common.model.launch import OUTPUT_PREFIX
from yarn_common.model.records import ExitStatus
from yarn_common.process.threads import Threads

_BLOCK = 4096  # What an entry costs at least, so that empty ones are bounded too.


def space_problems(folders: Iterable[str], config: DiskConfig) -> str:
    """Returns a line for each folder whose disk is full, read-only or out of reach, or "" if none is."""
    problems = []
    for folder in dict.fromkeys(folders):
        try:
            disk = os.statvfs(folder)
        except OSError as error:
            problems.append(f"The folder {folder} cannot be reached: {error.strerror}.")
            continue
        used = disk.f_blocks - disk.f_bfree
        if disk.f_flag & os.ST_RDONLY:
            problems.append(f"The disk of {folder} is read-only.")
        elif disk.f_files and not disk.f_favail:
            problems.append(f"The disk of {folder} is full: it has no inodes left.")
        elif disk.f_blocks and disk.f_bavail * disk.f_frsize < max(1, config.min_free << 20):
            problems.append(f"The disk of {folder} is full: under {format_memory(config.min_free or 1)} is free.")
        elif 100 * used > config.max_used_percent * (used + disk.f_bavail):
            problems.append(f"The disk of {folder} is full: over {config.max_used_percent:g}% is in use.")
    return "\n".join(problems)


def size_of(top: str, without: str | None = None) -> int:
    """Returns the bytes that a folder takes on disk. No link is followed, even one that a user swaps in meanwhile.

    Files in `top` itself whose names start with `without` are left out. They may be growing, so their size cannot be
    measured apart and subtracted.
    """
    total, pending = 0, []
    with suppress(OSError):
        pending.append((top, os.lstat(top)))
    while pending:
        path, expected = pending.pop()
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
            if not os.path.samestat(os.fstat(folder), expected):
                continue
            for entry in stack.enter_context(os.scandir(folder)):
                with suppress(OSError):
                    if without and path == top and entry.name.startswith(without) and not entry.is_dir():
                        continue
                    found = entry.stat(follow_symlinks=False)
                    total += max(_BLOCK, 512 * found.st_blocks)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((f"{path}/{entry.name}", found))
    return total


class DiskChecks:
    """The periodic checks of the node's disks. The scanning is done off the reactor."""

    def __init__(self, services: NodeServices, containers: ContainerTable) -> None:
        self._services = services
        self._config = services.settings.disks
        self._containers = containers
        self._threads = Threads(services.reactor, 3)
        self._sizes: dict[tuple[str, float], int] = {}  # Of finished applications' logs, by folder and its time.

    async def check_space(self) -> str:
        """Returns the node's problems with disk space. If there are any, it drops the cached files not in use."""
        folders = self._services.folders
        if problem := await self._threads.run(partial(space_problems, folders.local + folders.logs, self._config)):
            self._services.cache.drop_idle()
        return problem

    async def enforce_container_limits(self) -> None:
        """Kills each container whose work folder or logs take more than their limit."""
        running = {
            each: (each.launch.work_folder, each.launch.log_folder)
            for each in self._containers.running.values()
            if each.launch.work_folder and each.launch.log_folder
        }
        if running:
            for container, why in (await self._threads.run(partial(self._oversized, running))).items():
                container.stop(ExitStatus.OVER_LIMIT, why, grace=0)

    async def expire(self) -> None:
        """Deletes the cached files and the finished applications' logs that are too old, or past the bound on logs."""
        services, live = self._services, self._containers.applications
        services.cache.expire(services.settings.cache_retention)
        for application, folder in await self._threads.run(partial(self._expired_logs, set(live))):
            if application not in live:
                services.folders.delete(folder)

    def _oversized(self, running: dict[NodeContainer, tuple[str, str]]) -> dict[NodeContainer, str]:
        """Measures each container's work and log folders, and returns the diagnostics of those past a limit."""
        found = {}
        for container, (work, logs) in running.items():
            results = 0
            with suppress(OSError):
                names = (name for name in names_in(logs) if name.startswith(OUTPUT_PREFIX))
                results = sum(512 * os.lstat(f"{logs}/{name}").st_blocks for name in names)
            for what, size, limit, setting in (
                ("work folder", size_of(work) + results, self._config.work_per_container, "work-per-container"),
                ("logs", size_of(logs, without=OUTPUT_PREFIX), self._config.logs_per_container, "logs-per-container"),
            ):
                if size > limit << 20:
                    found[container] = (
                        f"It was killed because its {what} took {format_memory(-(-size >> 20))}. "
                        f"The limit, nodemanager.disks.{setting}, is {format_memory(limit)}."
                    )
        return found

    def _expired_logs(self, live: Collection[ApplicationId]) -> list[tuple[ApplicationId, str]]:
        """Returns the finished applications' log folders to delete. The newest are the first to be kept."""
        finished = []
        for root in self._services.folders.logs:
            for application in applications_in(root):
                with suppress(OSError):
                    if application not in live:
                        finished.append((os.stat(folder := f"{root}/{application}").st_mtime, folder, application))
        oldest, total, sizes, expired = time.time() - self._services.settings.log_retention, 0, {}, []
        for ended, folder, application in sorted(finished, reverse=True):
            if ended >= oldest:
                size = sizes[folder, ended] = self._sizes.get((folder, ended)) or size_of(folder)
                if total + size <= self._config.finished_logs << 20:
                    total += size
                    continue
            expired.append((application, folder))
        self._sizes = sizes
        return expired
