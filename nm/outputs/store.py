"""The outputs that a node keeps: taking them in, what each user's take, and deleting them."""

import logging
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from nm.host.accounts import LocalAccount
from nm.host.background import Broadcast, run_in_background
from nm.host.folders import Folders, applications_in, remove_tree
from nm.outputs import layout
from nm.outputs.as_submitter import collect_as
from nm.outputs.collector import Collector, Order
from nm.outputs.layout import FETCHED, UNFETCHED, Holding, Kept
from nm.outputs.reader import OutputReader
from yarn_common.base.ids import ApplicationId, ContainerId
from yarn_common.errors import AccessDenied
from yarn_common.model.records import OutputsSummary
from yarn_common.process.per_user import PerUser
from yarn_common.process.threads import Threads
from yarn_common.twisted_types import Reactor

log = logging.getLogger(__name__)

_MAX_COLLECTORS = 8  # Of one user, whose files may lie on a disk that never answers.


class OutputStore:
    """Keeps a total for each application, so that no check has to look at containers' folders.

    Folders are renamed and totals changed only on the reactor, and so together. What is slow is done in threads.
    """

    def __init__(self, reactor: Reactor, folders: Folders) -> None:
        self.reader = OutputReader(folders.outputs)
        self.on_change: Callable[[], None] = lambda: None  # Called when a user's total has changed.
        self._holdings: dict[str, Holding] = {}  # By folder.
        self.unfetched: dict[str, int] = {}  # Bytes, by user.
        self._folders = folders
        self._threads = Threads(reactor, sys.maxsize)
        self._per_user = PerUser(_MAX_COLLECTORS)
        self._unended = set(applications_in(folders.unended))
        self._taken_during_scan: set[str] | None = set()  # None once the scan is over.
        self._scanned = Broadcast(reactor)
        run_in_background(self._scan())

    @property
    def size(self) -> int:
        """The bytes that all outputs take, fetched or not."""
        return sum(holding.fetched + holding.unfetched for holding in self._holdings.values())

    async def take(
        self, container: ContainerId, task: str, user: str, account: LocalAccount | None, order: Order
    ) -> Kept:
        """Takes a container's outputs, or returns those that an earlier NM took. They are kept whole or not at all."""
        if kept := self.reader.kept(container):
            return kept
        folder = f"{self._folders.outputs_beside(order.work)}/{container.application}"
        layout.create(folder, user)
        if container.application not in self._unended:
            os.close(os.open(f"{self._folders.unended}/{container.application}", os.O_CREAT, 0o600))
            self._unended.add(container.application)
        draft = f"{folder}/.{container}"
        try:
            collect = partial(_collect, draft, task, account, order)
            kept = await self._per_user.run(user, lambda: self._threads.run(collect))
            os.makedirs(f"{folder}/{UNFETCHED}", 0o700, exist_ok=True)
            place = f"{folder}/{UNFETCHED}/{container}"
            if self._taken_during_scan is not None:
                self._taken_during_scan.add(place)
            os.rename(draft, place)
        except Exception:
            self._folders.discard(draft)
            raise
        layout.renew(folder)
        self._add(Holding(folder, container.application, user, time.time(), unfetched=kept.disk_use))
        return kept

    async def mark_fetched(self, application: ApplicationId, containers: Collection[ContainerId], user: str) -> None:
        """Notes that their owner has some containers' outputs, so that they may be deleted for room."""
        await self.ready()
        for holding in self._of(application):
            for container in containers if holding.user == user else ():
                if kept := layout.read_kept(place := f"{holding.folder}/{UNFETCHED}/{container}"):
                    os.makedirs(f"{holding.folder}/{FETCHED}", 0o700, exist_ok=True)
                    os.rename(place, f"{holding.folder}/{FETCHED}/{container}")
                    holding.fetched += kept.disk_use
                    self._charge(holding, -kept.disk_use)

    async def discard(self, application: ApplicationId, user: str) -> None:
        """Deletes all the outputs that an application has left so far, if they are that user's."""
        await self.ready()
        for holding in list(self._of(application)):
            if holding.user != user:
                raise AccessDenied(f"The outputs of {application} are {holding.user}'s, who alone may discard them.")
            self._folders.discard(f"{holding.folder}/{UNFETCHED}")
            self._charge(holding, -holding.unfetched)
            self._drop_fetched(holding)

    def make_room(self, size: int, roots: Collection[str]) -> int:
        """Deletes about `size` bytes of fetched outputs under some local folders, oldest first. Returns how many."""
        freed = 0
        for holding in sorted(self._holdings.values(), key=lambda holding: holding.since):
            if freed < size and holding.fetched and os.path.dirname(os.path.dirname(holding.folder)) in roots:
                freed += holding.fetched
                self._drop_fetched(holding)
        return freed

    async def expire(self, live: Collection[ApplicationId], retention: float) -> None:
        """Deletes the outputs of applications that ended too long ago, and forgets those that an operator deleted."""
        await self.ready()
        for application in self._unended.difference(live):
            self._unended.remove(application)
            with suppress(OSError):
                os.unlink(f"{self._folders.unended}/{application}")
        folders = list(self._holdings)
        gone = await self._threads.run(lambda: {folder for folder in folders if not os.path.isdir(folder)})
        for holding in list(self._holdings.values()):
            is_gone = holding.folder in gone and not os.path.isdir(holding.folder)
            if holding.application in live and not is_gone:
                holding.since = time.time()
                layout.renew(holding.folder)
            elif is_gone or holding.since < time.time() - retention:
                if holding.unfetched and not is_gone:
                    log.info("The outputs of %s have expired without being fetched", holding.application)
                self._folders.discard(self._holdings.pop(holding.folder).folder)
                self._charge(holding, -holding.unfetched)

    async def ready(self) -> None:
        """Waits until the totals include what earlier NMs kept."""
        if self._taken_during_scan is not None:
            await self._scanned.wait()

    async def _scan(self) -> None:
        assert self._taken_during_scan is not None
        try:
            for root in self._folders.outputs:
                for holding in await self._threads.run(partial(layout.scan, root, self._taken_during_scan)):
                    self._add(holding)
        finally:
            self._taken_during_scan = None
            self._scanned.fire()

    def _drop_fetched(self, holding: Holding) -> None:
        self._folders.discard(f"{holding.folder}/{FETCHED}")
        holding.fetched = 0

    def _of(self, application: ApplicationId) -> Iterator[Holding]:
        return filter(None, (self._holdings.get(f"{root}/{application}") for root in self._folders.outputs))

    def _add(self, more: Holding) -> None:
        holding = self._holdings.setdefault(more.folder, Holding(more.folder, more.application, more.user, more.since))
        holding.since = max(holding.since, more.since)
        holding.fetched += more.fetched
        self._charge(holding, more.unfetched)

    def _charge(self, holding: Holding, size: int) -> None:
        holding.unfetched += size
        if total := self.unfetched.pop(holding.user, 0) + size:
            self.unfetched[holding.user] = total
        self.on_change()


def _collect(draft: str, task: str, account: LocalAccount | None, order: Order) -> Kept:
    """Fills a container's folder under another name. This blocks."""
    with suppress(FileNotFoundError):
        remove_tree(draft)  # An NM that died left it, and its links would make the task's files seem shared.
    os.mkdir(draft, 0o700)
    into = os.open(draft, os.O_RDONLY | os.O_DIRECTORY)
    try:
        taken = collect_as(account, order, into) if account else Collector(order, into).collect()
    finally:
        os.close(into)
    kept = Kept(
        task=task,
        summary=OutputsSummary(taken.files, taken.size, taken.sha256),
        archive_size=taken.archive_size,
        disk_use=taken.disk_use,
        complaints=tuple(taken.complaints),
    )
    layout.write_kept(draft, kept)
    return kept
