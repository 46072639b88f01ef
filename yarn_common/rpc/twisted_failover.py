"""Calls under Twisted to whichever RM leads."""

from collections.abc import Callable
from typing import Any

from twisted.internet import defer

from yarn_common.base.ids import Address
from yarn_common.errors import RemoteError, Unreachable
from yarn_common.rpc import backoff
from yarn_common.rpc.leader import LOOK_AROUND, PROBE_TIMEOUT, Leader, Standby, probe
from yarn_common.rpc.twisted_channel import ReactorChannel
from yarn_common.wire.methods import Method, Request, Response


class ReactorLeaderChannel:
    """As a ReactorChannel, whose connections `dial` makes. A call tries each RM once."""

    def __init__(self, reactor: Any, leader: Leader, dial: Callable[[Address], ReactorChannel]) -> None:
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
        """Raises a RemoteError if the leader refuses, and Unreachable if none can be asked."""
        causes, closings = [], self._closings
        for _ in self._channels:
            address = self._leader.address
            watch = _Watch(self._reactor, self._leader, self._channels, method) if len(self._channels) > 1 else None
            try:
                return await self._channels[address].call(method, request, timeout=timeout)
            except Standby as error:
                causes.append(f"{address}: {error}")
            except Unreachable as error:
                causes.append(str(error))
            finally:
                if watch:
                    watch.stop()
            if closings != self._closings:
                break
            self._leader.is_not(address)
        raise Unreachable("; ".join(cause.rstrip(".") for cause in causes))

    async def call_here(self, method: Method[Request, Response], request: Request, *, timeout: float) -> Response:
        """For a call that the RM holds. It ends when another call finds that the leader has changed."""
        return await self._channels[self.address].call(method, request, timeout=timeout)

    def close(self) -> None:
        """Calls in flight raise Unreachable."""
        self._closings += 1
        for channel in self._channels.values():
            channel.close()


class _Watch:
    """Ends the wait for one RM once another leads."""

    def __init__(
        self, reactor: Any, leader: Leader, channels: dict[Address, ReactorChannel], method: Method[Any, Any]
    ) -> None:
        self._reactor = reactor
        self._leader = leader
        self._channels = channels
        self._asked = leader.address
        self._probe = probe(method.protocol)
        self._is_over = False
        self._schedule()

    def stop(self) -> None:
        self._is_over = True
        if self._timer.active():
            self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = self._reactor.callLater(LOOK_AROUND, lambda: defer.ensureDeferred(self._look_around()))

    async def _look_around(self) -> None:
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
        except (Standby, Unreachable):
            return False
        except RemoteError:
            pass
        return True
