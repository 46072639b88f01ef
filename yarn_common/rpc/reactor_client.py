"""Calls under Twisted, any number at a time on one connection."""

from typing import Any, cast

from twisted.internet import defer, error
from twisted.internet.abstract import isIPAddress
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint, connectProtocol
from twisted.internet.protocol import Protocol, connectionDone
from twisted.internet.tcp import Connection
from twisted.python.failure import Failure

from yarn_common.errors import RemoteError, Unreachable
from yarn_common.ids import Address
from yarn_common.records import Token
from yarn_common.rpc import backoff
from yarn_common.rpc.client_side import ClientSide, current_user
from yarn_common.rpc.framing import decode
from yarn_common.wire.methods import Method, Request, Response


class _Link(Protocol):
    def __init__(self, side: ClientSide, address: Address) -> None:
        self.side = side
        self.ready: defer.Deferred[None] = defer.Deferred()
        self.calls: dict[int, defer.Deferred[bytes]] = {}
        self.is_open = True
        self._failure: Exception = Unreachable(f"No answer from {address}: the connection was closed")

    @property
    def socket(self) -> Connection:
        return cast(Connection, self.transport)

    def connectionMade(self) -> None:
        if not self.is_open:
            self.abort()
            return
        self.socket.setTcpNoDelay(True)
        self.socket.write(self.side.open())
        if self.side.ready:
            self.ready.callback(None)

    def dataReceived(self, data: bytes) -> None:
        try:
            for item in self.side.receive(data):
                if isinstance(item, bytes):
                    self.socket.write(item)
                    if self.side.ready:
                        self.ready.callback(None)
                elif call := self.calls.pop(item.call_id, None):
                    if isinstance(item.result, bytes):
                        call.callback(item.result)
                    else:
                        call.errback(item.result)
        except RemoteError as fatal:
            self._failure = fatal
            self.abort()

    def forget(self, call_id: int) -> None:
        self.calls.pop(call_id, None)

    def abort(self) -> None:
        self.is_open = False
        if self.transport:
            self.socket.abortConnection()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.is_open = False
        calls, self.calls = self.calls, {}
        if not self.ready.called:
            self.ready.errback(self._failure)
        for call in calls.values():
            if not call.called:  # Failing one call may cancel another.
                call.errback(self._failure)


class ReactorChannel:
    """A connection that is made on first use and made again after it breaks. The caller does any retrying."""

    def __init__(self, reactor: Any, address: Address, identity: Token | str | None = None) -> None:
        self.address = address
        self._reactor = reactor
        self._identity = identity or current_user()
        self._connecting = defer.DeferredLock()
        self._link: _Link | None = None

    async def call(
        self, method: Method[Request, Response], request: Request, *, timeout: float = backoff.CALL_TIMEOUT
    ) -> Response:
        """Raises a RemoteError if the server refuses, and Unreachable if it cannot be asked."""
        try:
            link = self._link
            if not (link and link.is_open and link.side.ready):
                link = await self._connect(method.protocol, min(timeout, backoff.CONNECT_TIMEOUT))
        except error.ConnectingCancelledError:
            raise defer.CancelledError from None
        except defer.TimeoutError:
            raise Unreachable(f"No answer from {self.address}: timed out") from None
        except (error.ConnectError, OSError, ValueError) as cause:
            raise Unreachable(f"No answer from {self.address}: {cause}") from None
        call_id, data = link.side.call(method, request)
        reply = link.calls[call_id] = defer.Deferred(lambda _: link.forget(call_id))
        link.socket.write(data)
        try:
            return decode(method.response, await reply.addTimeout(timeout, self._reactor))
        except defer.TimeoutError:
            link.abort()
            raise Unreachable(f"No answer from {self.address}: timed out") from None

    def close(self) -> None:
        if self._link:
            self._link.abort()

    async def _connect(self, protocol: str, timeout: float) -> _Link:
        async with self._connecting:
            if not (self._link and self._link.is_open):
                host, port = self.address
                # An IP address needs no resolver, and so no thread.
                kind = TCP4ClientEndpoint if isIPAddress(host) else HostnameEndpoint
                link = self._link = _Link(ClientSide(protocol, self._identity), self.address)
                try:
                    await connectProtocol(kind(self._reactor, host, port, timeout), link)
                    await link.ready.addTimeout(timeout, self._reactor)
                except BaseException:
                    link.abort()  # Or the next call would go out in the middle of the handshake.
                    raise
            return self._link
