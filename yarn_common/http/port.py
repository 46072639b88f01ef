"""What the daemons' HTTP ports share: TLS, bounds, and the checks of Host and Origin."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet import defer
from twisted.internet.protocol import Factory
from twisted.protocols.policies import ProtocolWrapper, WrappingFactory

from yarn_common.base.ids import Address
from yarn_common.errors import TlsFailure
from yarn_common.rpc.listener import LOOPBACK_ONLY, Listener
from yarn_common.security import tls

if TYPE_CHECKING:
    from yarn_common.config.settings.model import Config

_USE_HTTPS = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port has TLS. Use https://\n"


class HttpPort:
    """Importing a web framework would add a third to a daemon's start, so the site is made for the first visitor."""

    def __init__(
        self, reactor: Any, address: Address, make_site: Callable[[], Any], listener: Listener = LOOPBACK_ONLY
    ) -> None:
        self._factory = _Visitors(make_site, listener)
        self._listening = listener.listen(reactor, address, self._factory)
        self.port: int = self._listening.getHost().port

    async def stop(self) -> None:
        for connection in list(self._factory.protocols):
            connection.transport.abortConnection()
        await defer.maybeDeferred(self._listening.stopListening)


def guarded_site(reactor: Any, resource: Any, config: "Config", admit: Callable[[Any], Any] | None = None) -> Any:
    """`admit` sees each request that passes the checks before its route does, and may return a Deferred."""
    from yarn_common.http.guard import GuardedSite

    return GuardedSite(reactor, resource, config, admit)


def secret_holder(request: Any, config: "Config") -> None:
    """For a port that cannot ask the RM. Raises NotAuthenticated unless the token is signed and has not expired."""
    from yarn_common.http.guard import check_signed

    check_signed(request, config)


class _Visitors(WrappingFactory):
    noisy = False

    def __init__(self, make_site: Callable[[], Any], listener: Listener) -> None:
        super().__init__(Factory())  # type: ignore[no-untyped-call]
        self.wrappedFactory.noisy = False
        self._site = functools.cache(make_site)
        self.listener = listener

    def buildProtocol(self, addr: Any) -> Any:
        if len(self.protocols) >= self.listener.max_http_connections:
            oldest = next(iter(self.protocols))
            self.unregisterProtocol(oldest)
            oldest.transport.abortConnection()
        wrapper: Any = _Encrypted if self.listener.tls else ProtocolWrapper
        return wrapper(self, self._site().buildProtocol(addr))

    def unregisterProtocol(self, p: Any) -> None:
        self.protocols.pop(p, None)


class _Encrypted(ProtocolWrapper):
    _is_new = True

    def makeConnection(self, transport: Any) -> None:
        factory: Any = self.factory
        self._wire = transport
        self._tunnel = tls.Tunnel(factory.listener.tls, transport.write)
        ProtocolWrapper.makeConnection(self, transport)

    def write(self, data: bytes) -> None:
        self._tunnel.send(data)

    def writeSequence(self, data: Any) -> None:
        self._tunnel.send(b"".join(data))

    def dataReceived(self, data: bytes) -> None:
        is_plain, self._is_new = self._is_new and data[0] != tls.FIRST_BYTE, False
        try:
            if is_plain:
                self._wire.write(_USE_HTTPS)
                self._wire.loseConnection()
            elif clear := self._tunnel.receive(data):
                self.wrappedProtocol.dataReceived(clear)
        except TlsFailure:
            self._wire.loseConnection()
