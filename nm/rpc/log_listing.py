"""Answers the call that lists containers' logs. The folders are read off the reactor, a page at a time."""

import itertools
import os
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from nm.containers.table import ContainerTable
from nm.logs import local
from nm.services import NodeServices
from yarn_common.base.ids import ApplicationId, AttemptId, ContainerId
from yarn_common.errors import InvalidInput
from yarn_common.process.threads import Threads
from yarn_common.wire import convert
from yarn_common.wire import treadle_pb2 as ours

MAX_PAGE = 2000  # Containers.
MAX_FILES = 50_000  # A page ends with the container that brings it to so many.
MAX_UNPAGED = 100_000  # Containers, for a client of release 0.1.0, which takes one answer for the whole.
_MAX_SCANS = 16  # Those that are kept for the pages to come.
_BITS = 256


class _Scan:
    """The containers after which entries in some folders are named, in about a bit for each. Making one blocks."""

    def __init__(self, application: ApplicationId, folders: Iterable[str]) -> None:
        self._application = application
        bits = Counter[tuple[int, int]]()
        for folder in folders:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(InvalidInput):
                        container = ContainerId.parse(entry.name)
                        block, bit = divmod(container.number, _BITS)
                        bits[container.attempt.number, block] |= 1 << bit
        self._blocks = sorted(bits.items())

    def after(self, last: ContainerId | None) -> Iterator[ContainerId]:
        """Yields in order the containers that follow one."""
        first = (last.attempt.number, last.number // _BITS) if last else (0, 0)
        for (attempt, block), bits in itertools.dropwhile(lambda item: item[0] < first, self._blocks):
            for bit in range(_BITS):
                if bits >> bit & 1:
                    container = ContainerId(AttemptId(self._application, attempt), block * _BITS + bit)
                    if not last or container > last:
                        yield container


class LogLister:
    """Lists logs. An application's folders are scanned for its first page, and the later pages go by that scan."""

    def __init__(self, services: NodeServices, containers: ContainerTable) -> None:
        self._services = services
        self._containers = containers
        self._scans: OrderedDict[ApplicationId, _Scan] = OrderedDict()
        self._page_threads = Threads(services.reactor, 2)
        self._named_threads = Threads(services.reactor, 2)  # Apart, so that no scan holds up those who follow logs.

    async def named(self, containers: list[ContainerId]) -> ours.LogListing:
        """Lists those of some containers that have a log folder."""
        running = self._running(containers)
        unknown = {each for each in containers if not self._containers.knows(each)}
        listing = await self._named_threads.run(partial(self._list_named, containers, running))
        for entry in listing.containers if unknown else ():
            if (container := convert.read_container_id(entry.container_id)) in unknown:
                entry.ended = not self._containers.knows(container)  # Or else it has started meanwhile.
        return listing

    async def page(self, application: ApplicationId, after: ContainerId | None, limit: int) -> ours.LogListing:
        """Lists the containers that have logs or outputs, with their tasks. With no `limit`, it lists them all."""
        services, most = self._services, min(limit, MAX_PAGE) if limit > 0 else MAX_UNPAGED
        if not (scan := after and self._scans.get(application)):
            folders = [f"{root}/{application}" for root in services.folders.logs]
            folders += services.outputs.reader.folders(application)
            scan = await self._page_threads.run(partial(_Scan, application, folders))
        found = await self._page_threads.run(lambda: list(itertools.islice(scan.after(after), most + 1)))
        if limit <= 0 and len(found) > most:
            raise InvalidInput(f"This node has logs of over {most:,} of its containers. Upgrade Treadle to read them.")
        page = found[:most]
        listing = await self._page_threads.run(partial(self._list_page, page, self._running(page), limit > 0))
        listing.has_more = len(listing.containers) < len(found)
        if listing.has_more and not (after and application in self._scans):
            self._scans[application] = scan
            if len(self._scans) > _MAX_SCANS:
                self._scans.popitem(last=False)
        elif not after:
            self._scans.pop(application, None)  # It is older than this one, which another reader may need.
        return listing

    def _running(self, containers: list[ContainerId]) -> set[ContainerId]:
        """This is asked before the files are looked at, so that the sizes of a container that has ended are final."""
        return {each for each in containers if each in self._containers.running}

    def _list_named(self, containers: list[ContainerId], running: set[ContainerId]) -> ours.LogListing:
        listing = ours.LogListing()
        for container in containers:
            if folder := self._services.logs.folder_of(container):
                listing.containers.append(_entry(container, container not in running, local.files_in(folder)))
        return listing

    def _list_page(self, containers: list[ContainerId], running: set[ContainerId], may_cut: bool) -> ours.LogListing:
        listing, files, outputs = ours.LogListing(), 0, self._services.outputs.reader
        for container in containers:
            folder, sizes = self._services.logs.folder_of(container), outputs.sizes(container)
            if folder:
                task, sizes = local.task_in(folder), local.files_in(folder) | sizes
            else:
                task = kept.task if (kept := outputs.kept(container)) else None
            listing.containers.append(_entry(container, container not in running, sizes, task))
            if (files := files + len(sizes)) >= MAX_FILES and may_cut:
                break
        return listing


def _entry(container: ContainerId, ended: bool, sizes: dict[str, int], task: str | None = None) -> ours.ContainerLogs:
    files = [ours.LogFile(name=name, size=size) for name, size in sizes.items()]
    return ours.ContainerLogs(container_id=convert.container_id_message(container), ended=ended, files=files, task=task)
