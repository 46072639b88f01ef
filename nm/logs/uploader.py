"""Copies each finished container's logs to the shared URL. What is still to do is kept on disk."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from nm.host.accounts import check_only_root_writes
from nm.host.background import Broadcast, begin
from nm.host.folders import Folders, names_in
from nm.logs import local
from yarn_common.base.ids import ContainerId
from yarn_common.config.settings.nodemanager import DiskConfig, NodeManagerConfig
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.launch import OUTPUT_PREFIX
from yarn_common.process.threads import Threads
from yarn_common.shared_logs import SharedLogs

log = logging.getLogger(__name__)

FIRST_RETRY, _SLOWEST_RETRY = 1.0, 300.0


class LogUploader:
    def __init__(
        self,
        reactor: Any,
        settings: NodeManagerConfig,
        node: str,
        folders: Folders,
        log_store: local.Logs,
        *,
        for_users: bool,
    ) -> None:
        self._shared = SharedLogs(settings.shared_logs or "")
        self._disks = settings.disks
        self._for_users = for_users
        with suppress(OSError):  # It may not be mounted yet.
            self._check_folder()
        self._node = node
        self._notes = folders.uncopied
        self._logs = log_store
        self._threads = Threads(reactor, 1)
        self._pending: dict[ContainerId, None] = {}
        self._is_copying = self._is_closed = False
        self._closed = Broadcast(reactor)
        self._done = Broadcast(reactor)

    def recover(self) -> None:
        for name in names_in(self._notes):
            with suppress(InvalidInput):
                self.add(ContainerId.parse(name))

    def add(self, container: ContainerId) -> None:
        with suppress(OSError):
            os.close(os.open(f"{self._notes}/{container}", os.O_CREAT, 0o600))
        self._pending[container] = None
        if not self._is_copying:
            self._is_copying = True
            begin(self._copy_all())

    async def close(self, patience: float) -> None:
        """What is not copied in time is left to the next NM."""
        self._is_closed = True
        self._closed.fire()
        if self._is_copying:
            await self._done.wait(patience)
        self._pending.clear()

    async def _copy_all(self) -> None:
        pause = FIRST_RETRY
        try:
            while self._pending:
                container = next(iter(self._pending))
                del self._pending[container]
                try:
                    await self._threads.run(lambda container=container: self._copy(container))  # type: ignore[misc]
                    pause = FIRST_RETRY
                except (TreadleError, OSError) as error:
                    log.warning("The logs of %s are not copied yet. %s", container, error)
                    if self._is_closed:
                        return
                    self._pending[container] = None  # Last, so that it holds up no other for good.
                    await self._closed.wait(pause)
                    pause = min(2 * pause, _SLOWEST_RETRY)
        finally:
            self._is_copying = False
            self._done.fire()

    def _copy(self, container: ContainerId) -> None:
        if folder := self._logs.folder_of(container):  # Or else they have expired.
            owner = os.stat(folder).st_uid
            task = local.task_in(folder) or ""
            self._check_folder()
            files = _opened(folder, self._disks)
            self._shared.add(container, task, self._node, files, None if owner == os.geteuid() else owner)
        with suppress(FileNotFoundError):
            os.unlink(f"{self._notes}/{container}")

    def _check_folder(self) -> None:
        if self._for_users and (folder := self._shared.folder):
            os.makedirs(folder, 0o755, exist_ok=True)
            check_only_root_writes(folder, "Change that, or set nodemanager.shared-logs to another folder.")


def _opened(folder: str, bounds: DiskConfig) -> Iterator[tuple[str, IO[bytes], int]]:
    """Each with how much of it to copy. A file with holes passes the disk checks at any size."""
    room = {False: bounds.logs_per_container << 20, True: bounds.work_per_container << 20}
    for name, size in sorted(local.files_in(folder).items(), key=lambda item: item[1]):
        with suppress(FileNotFoundError, InvalidInput), local.open_plain(folder, name) as file:
            is_result = name.startswith(OUTPUT_PREFIX)
            room[is_result] -= (most := min(size, room[is_result]))
            yield name, file, most
