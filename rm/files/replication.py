"""Keeps the shipped files of unfinished applications on every RM, so that none needs a shared folder.

The leader does all the work, in both directions: it sends what another RM lacks, and fetches what it lacks itself.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar

from twisted.internet import defer, task
from twisted.internet.interfaces import IReactorTime

from rm.files.blob_store import FileStore, NoSuchFile
from yarn_common.base.ids import ApplicationId
from yarn_common.errors import NoSuchMethod, RemoteError, TreadleError, TryAgain, Unreachable
from yarn_common.rpc.twisted_channel import ReactorChannel
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire.methods import Method, Request, Response

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_INTERVAL = 0.5
CHECK_INTERVAL = 60.0  # The other RM may have lost a file. Being asked for it also keeps it from evicting one.
ASK_TIMEOUT = 3.0
CHUNK_TIMEOUT = 60.0  # The last chunk of a file waits for the disk.
CHUNKS_AT_ONCE = 4  # Files alternate, so a small one does not wait for a large one.


class Needed(Protocol):
    """A shipped file that unfinished applications need."""

    size: int
    applications: set[ApplicationId]


class Replicator:
    """Keeps the needed files on both this RM and one other, and checks now and then that they still are."""

    def __init__(
        self,
        reactor: IReactorTime,
        channel: ReactorChannel,
        needed: Mapping[str, Needed],
        in_store: Callable[[Callable[[FileStore], Any]], Awaitable[Any]],
    ) -> None:
        self._reactor = reactor
        self._channel = channel
        self._needed = needed
        self._in_store = in_store
        self._chunk_slots = defer.DeferredSemaphore(CHUNKS_AT_ONCE)
        self._waiting: dict[str, list[defer.Deferred[None]]] = {}
        self._is_stopped = False
        self._is_behind = True
        self._last_complaint = ""
        self.is_reachable = True
        self._checking = defer.ensureDeferred(self._keep_checking())
        self._checking.addErrback(lambda failure: failure.trap(defer.CancelledError))

    def stop(self) -> None:
        self._is_stopped = True
        self._checking.cancel()
        self._channel.close()

    def replicate(self, name: str) -> defer.Deferred[None]:
        """Copies a file to whichever RM lacks it. The result fires once both have it, or the copy has failed."""
        done: defer.Deferred[None] = defer.Deferred()
        self._waiting.setdefault(name, []).append(done)
        if len(self._waiting[name]) == 1:
            defer.ensureDeferred(self._copy(name))
        return done

    async def _keep_checking(self) -> None:
        checked = 0.0
        while not self._is_stopped:
            if self._is_behind or not self.is_reachable or self._reactor.seconds() > checked + CHECK_INTERVAL:
                self._is_behind, checked = False, self._reactor.seconds()
                for name in list(self._needed):
                    await self.replicate(name)
                    if not self.is_reachable:
                        break
                self.is_reachable |= not self._needed
            await task.deferLater(self._reactor, RETRY_INTERVAL)

    async def _copy(self, name: str) -> None:
        try:
            if needed := self._needed.get(name):
                try:
                    await self._send(name, needed)
                except NoSuchFile:
                    await self._fetch(name, needed)
        except TreadleError as error:
            # An RM that has yet to notice that it no longer leads has no such method.
            if isinstance(error, Unreachable | NoSuchMethod | TryAgain):
                self.is_reachable, self._is_behind = False, True
            if str(error) != self._last_complaint and not self._is_stopped:
                self._last_complaint = str(error)
                log.warning("Shipped files are not on both this RM and %s. %s", self._channel.address, error)
        finally:
            for done in self._waiting.pop(name):
                if not done.called:
                    done.callback(None)

    async def _send(self, name: str, needed: Needed) -> None:
        await self._local(lambda store: store.get_named(name, needed.size))
        request = ours.PutFileRequest(sha256=name, size=needed.size, offset=0)
        offset = (await self._call(methods.PUT_COPY, request, ASK_TIMEOUT)).offset
        while offset < needed.size and name in self._needed:
            async with self._chunk_slots:
                request.offset = offset
                request.data = (await self._local(lambda store: store.get_named(name, request.offset)))[0]
                offset = (await self._call(methods.PUT_COPY, request, CHUNK_TIMEOUT)).offset

    async def _fetch(self, name: str, needed: Needed) -> None:
        request = ours.GetFileRequest(sha256=name, offset=0)
        while needed.applications:
            async with self._chunk_slots:
                data = (await self._call(methods.GET_COPY, request, CHUNK_TIMEOUT)).data
                offset = await self._local(lambda store: store.put_named(name, None, needed.size, request.offset, data))  # noqa: B023
            if offset >= needed.size:
                break
            if not data:
                raise RemoteError(f"Its copy of {name} is cut short.")
            request.offset = offset
        applications = list(needed.applications)
        await self._local(lambda store: [store.keep(name, each) for each in applications])

    async def _call(self, method: Method[Request, Response], request: Request, timeout: float) -> Response:
        if self._is_stopped:
            raise Unreachable("The RM is stopping.")
        try:
            answer = await self._channel.call(method, request, timeout=timeout)
        except RemoteError:
            self.is_reachable = True
            raise
        self.is_reachable = True
        return answer

    async def _local(self, work: Callable[[FileStore], T]) -> T:
        if self._is_stopped:
            raise Unreachable("The RM is stopping.")
        result: T = await self._in_store(work)
        return result
