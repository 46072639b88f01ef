"""Uploads each finished container's logs and outputs to the shared URL. What is still to do is kept on disk."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from nm.host.accounts import check_only_root_writes
from nm.host.background import Broadcast, run_in_background
from nm.host.folders import Folders, names_in
from nm.logs import local
from yarn_common.base.ids import ContainerId
from yarn_common.config.settings.nodemanager import DiskConfig, NodeManagerConfig
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.launch import OUTPUT_PREFIX
from yarn_common.process.threads import Threads
from yarn_common.shared_logs import SharedLogs
from yarn_common.twisted_types import Reactor

log = logging.getLogger(__name__)

MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 1.0, 300.0

Files = Iterator[tuple[str, IO[bytes], int]]  # Each one's name, its stream and the most bytes to take of it.


class LogUploader:
    """Uploads logs one container at a time, and tries again until each is done."""

    def __init__(
        self,
        reactor: Reactor,
        settings: NodeManagerConfig,
        node_name: str,
        folders: Folders,
        logs: local.Logs,
        outputs: Callable[[ContainerId], Files],
        *,
        for_users: bool,
    ) -> None:
        self._shared = SharedLogs(settings.shared_logs or "")
        self._disks = settings.disks
        self._for_users = for_users
        with suppress(OSError):  # It may not be mounted yet.
            self._check_folder()
        self._node_name = node_name
        self._markers = folders.uncopied
        self._logs = logs
        self._outputs = outputs
        self._threads = Threads(reactor, 1)
        self._pending: dict[ContainerId, None] = {}
        self._is_uploading = self._is_closed = False
        self._closed = Broadcast(reactor)
        self._done = Broadcast(reactor)

    def recover(self) -> None:
        """Queues the uploads that an earlier NM left undone."""
        for name in names_in(self._markers):
            with suppress(InvalidInput):
                self.add(ContainerId.parse(name))

    def add(self, container: ContainerId) -> None:
        """Queues a container's logs, and leaves a marker on disk until they are uploaded."""
        with suppress(OSError):
            os.close(os.open(f"{self._markers}/{container}", os.O_CREAT, 0o600))
        self._pending[container] = None
        if not self._is_uploading:
            self._is_uploading = True
            run_in_background(self._upload_all())

    async def close(self, timeout: float) -> None:
        """Waits for the queued uploads. What is not uploaded in time is left to the next NM."""
        self._is_closed = True
        self._closed.fire()
        if self._is_uploading:
            await self._done.wait(timeout)
        self._pending.clear()

    async def _upload_all(self) -> None:
        pause = MIN_RETRY_DELAY
        try:
            while self._pending:
                container = next(iter(self._pending))
                del self._pending[container]
                try:
                    await self._threads.run(partial(self._upload, container))
                    pause = MIN_RETRY_DELAY
                except (TreadleError, OSError) as error:
                    log.warning("The logs of %s are not copied yet. %s", container, error)
                    if self._is_closed:
                        return
                    self._pending[container] = None  # Last, so that it holds up no other for good.
                    await self._closed.wait(pause)
                    pause = min(2 * pause, _MAX_RETRY_DELAY)
        finally:
            self._is_uploading = False
            self._done.fire()

    def _upload(self, container: ContainerId) -> None:
        if folder := self._logs.folder_of(container):  # Or else they have expired.
            owner = os.stat(folder).st_uid
            task = local.task_in(folder) or ""
            self._check_folder()
            files = itertools.chain(_open_files(folder, self._disks), self._outputs(container))
            self._shared.add(container, task, self._node_name, files, None if owner == os.geteuid() else owner)
        with suppress(FileNotFoundError):
            os.unlink(f"{self._markers}/{container}")

    def _check_folder(self) -> None:
        """Refuses a shared folder that users could write, where containers run as their submitters."""
        if self._for_users and (folder := self._shared.folder):
            os.makedirs(folder, 0o755, exist_ok=True)
            check_only_root_writes(folder, "Change that, or set nodemanager.shared-logs to another folder.")


def _open_files(folder: str, bounds: DiskConfig) -> Files:
    """Yields each log's name, its open file and how many bytes of it to upload, the smallest first.

    The bounds apply here too, since a file with holes passes the disk checks at any size.
    """
    room = {False: bounds.logs_per_container << 20, True: bounds.work_per_container << 20}
    for name, size in sorted(local.files_in(folder).items(), key=lambda item: item[1]):
        with suppress(FileNotFoundError, InvalidInput), local.open_plain(folder, name) as file:
            is_result = name.startswith(OUTPUT_PREFIX)
            room[is_result] -= (allowed := min(size, room[is_result]))
            yield name, file, allowed
