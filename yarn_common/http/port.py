"""A daemon's HTTP port, with TLS and a bound on its connections."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from twisted.internet import defer
from twisted.internet.interfaces import IAddress, ITransport
from twisted.internet.protocol import Factory
from twisted.protocols.policies import ProtocolWrapper, WrappingFactory

from yarn_common.base.ids import Address
from yarn_common.errors import TlsFailure
from yarn_common.rpc.listener import LOOPBACK_ONLY, Listener
from yarn_common.security import tls
from yarn_common.twisted_types import Reactor

if TYPE_CHECKING:
    from twisted.web.server import Site

_USE_HTTPS = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port has TLS. Use https://\n"


class HttpPort:
    """Listens for HTTP. The site is made at the first connection, since its imports would add a third to the start."""

    def __init__(
        self, reactor: Reactor, address: Address, make_site: Callable[[], "Site"], listener: Listener = LOOPBACK_ONLY
    ) -> None:
        self._factory = _HttpFactory(make_site, listener)
        self._listening = listener.listen(reactor, address, self._factory)
        self.port: int = self._listening.getHost().port

    async def stop(self) -> None:
        for connection in list(self._factory.protocols):
            connection.transport.abortConnection()
        await defer.maybeDeferred(self._listening.stopListening)


class _HttpFactory(WrappingFactory):
    """Wraps the connections of a site, and closes the oldest when there are too many."""

    noisy = False

    def __init__(self, make_site: Callable[[], "Site"], listener: Listener) -> None:
        super().__init__(Factory())  # type: ignore[no-untyped-call]
        self.wrappedFactory.noisy = False
        self._site = functools.cache(make_site)
        self.listener = listener

    def buildProtocol(self, addr: IAddress | None) -> ProtocolWrapper:
        if len(self.protocols) >= self.listener.max_http_connections:
            oldest = next(iter(self.protocols))
            self.unregisterProtocol(oldest)
            oldest.transport.abortConnection()
        wrapper: type[ProtocolWrapper] = _TlsWrapper if self.listener.tls else ProtocolWrapper
        return wrapper(self, self._site().buildProtocol(addr))

    def unregisterProtocol(self, p: ProtocolWrapper) -> None:
        self.protocols.pop(p, None)


class _TlsWrapper(ProtocolWrapper):
    """Puts TLS around one connection, and tells a client that speaks plain HTTP to use HTTPS."""

    _is_new = True

    def makeConnection(self, transport: ITransport) -> None:
        assert isinstance(self.factory, _HttpFactory) and self.factory.listener.tls
        self._wire = transport
        self._tunnel = tls.Tunnel(self.factory.listener.tls, transport.write)
        ProtocolWrapper.makeConnection(self, transport)

    def write(self, data: bytes) -> None:
        self._tunnel.send(data)

    def writeSequence(self, data: Iterable[bytes]) -> None:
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
