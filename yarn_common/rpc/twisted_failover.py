"""Calls under Twisted to whichever RM leads."""

from collections.abc import Callable
from typing import Any

from twisted.internet import defer
from twisted.internet.interfaces import IReactorTime

from yarn_common.base.ids import Address
from yarn_common.errors import RemoteError
from yarn_common.rpc import backoff
from yarn_common.rpc.leader import NOT_LEADING, PROBE_TIMEOUT, Leader, LeaderSearch, probe, probe_interval
from yarn_common.rpc.twisted_channel import ReactorChannel
from yarn_common.wire.methods import Method, Request, Response


class ReactorLeaderChannel:
    """A channel to the leader under Twisted, over connections that `dial` makes. A call tries each RM once."""

    def __init__(self, reactor: IReactorTime, leader: Leader, dial: Callable[[Address], ReactorChannel]) -> None:
        self._reactor = reactor
        self._leader = leader
        self._channels = {address: dial(address) for address in leader.candidates}
        self._closings = 0

    @property
    def address(self) -> Address:
        return self._leader.address

    async def call(
        self, method: Method[Request, Response], request: Request, *, timeout: float = backoff.CALL_TIMEOUT
    ) -> Response:
        """Calls a method on the leader. Raises a RemoteError if it refuses, and Unreachable if none can be asked."""
        search, closings = LeaderSearch(self._leader), self._closings
        while True:
            address = self._leader.address
            watch = _Watch(self._reactor, self._leader, self._channels, method) if len(self._channels) > 1 else None
            try:
                return await self._channels[address].call(method, request, timeout=timeout)
            except NOT_LEADING as error:
                search.note_failure(address, error)
            finally:
                if watch:
                    watch.stop()
            if closings != self._closings:
                raise search.failure()
            search.move_on(address, self._reactor.seconds())  # With no patience, it gives up rather than pause.

    async def call_here(self, method: Method[Request, Response], request: Request, *, timeout: float) -> Response:
        """Makes a long poll on the RM that is thought to lead. It ends when another call finds a new leader."""
        return await self._channels[self.address].call(method, request, timeout=timeout)

    def close(self) -> None:
        """Closes every connection. Calls in flight raise Unreachable."""
        self._closings += 1
        for channel in self._channels.values():
            channel.close()


class _Watch:
    """Probes the other RMs while a call waits, and ends the wait once one of them leads."""

    def __init__(
        self, reactor: IReactorTime, leader: Leader, channels: dict[Address, ReactorChannel], method: Method[Any, Any]
    ) -> None:
        self._reactor = reactor
        self._leader = leader
        self._channels = channels
        self._asked = leader.address
        self._probe = probe(method.protocol)
        self._interval = probe_interval(method)
        self._is_over = False
        self._schedule()

    def stop(self) -> None:
        self._is_over = True
        if self._timer.active():
            self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = self._reactor.callLater(self._interval, lambda: defer.ensureDeferred(self._probe_others()))

    async def _probe_others(self) -> None:
        for other in self._leader.others(self._asked):
            leads = await self._leads(other)
            if self._is_over:
                return
            if leads:
                self._leader.address = other
                self._channels[self._asked].close()
                return
        self._schedule()

    async def _leads(self, address: Address) -> bool:
        try:
            await self._channels[address].call(self._probe, self._probe.request(), timeout=PROBE_TIMEOUT)
        except NOT_LEADING:
            return False
        except RemoteError:
            pass
        return True
