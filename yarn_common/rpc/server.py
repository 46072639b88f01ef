"""Serves methods under Twisted."""

import logging
import socket
from collections.abc import Callable
from typing import Any, cast

import attrs
from google.protobuf.message import Message
from twisted.internet import defer
from twisted.internet.error import CannotListenError
from twisted.internet.interfaces import IListeningPort, IPushProducer
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.internet.tcp import Connection
from twisted.python.failure import Failure
from zope.interface import implementer

from yarn_common.errors import InvalidInput, NoSuchMethod, RemoteError, TreadleError
from yarn_common.ids import Address
from yarn_common.rpc.framing import decode
from yarn_common.rpc.server_side import Gate, Incoming, ServerSide
from yarn_common.tokens import Caller
from yarn_common.wire.methods import Method, Request, Response

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT = 30.0
FAREWELL_TIMEOUT = 5.0
MOST_OPEN_CALLS = 1024  # On one connection.


class Server(Factory):
    """One table of methods, on any number of ports.

    A handler returns its response, or a Deferred for it, which is cancelled if the connection closes.
    A TreadleError that it raises goes back to the caller.
    """

    noisy = False

    def __init__(self, reactor: Any, gate: Gate) -> None:
        self.reactor = reactor
        self.gate = gate
        self.handlers: dict[tuple[str, str], tuple[type[Message], Callable[[Caller, Any], Any]]] = {}
        self.connections: set[_Connection] = set()
        # Told when a caller's connection opens (True) and closes (False).
        self.on_presence: Callable[[Caller, bool], None] = lambda caller, present: None
        # Runs once what arrived on a connection has been handled, and when one closes.
        self.after_event: Callable[[], None] = lambda: None
        self._ports: list[IListeningPort] = []

    def serve(
        self,
        method: Method[Request, Response],
        handler: Callable[[Caller, Request], Response | defer.Deferred[Response]],
    ) -> None:
        self.handlers[method.protocol, method.name] = method.request, handler

    def listen(self, address: Address) -> Address:
        """Returns the address with the port that it got, which matters if it was 0."""
        port = listen(self.reactor, address, self)
        self._ports.append(port)
        return Address(address.host, port.getHost().port)

    async def stop(self) -> None:
        for connection in list(self.connections):
            connection.socket.abortConnection()
        while self._ports:
            await defer.maybeDeferred(self._ports.pop().stopListening)

    def buildProtocol(self, addr: object) -> Protocol:
        return _Connection(self)


def listen(reactor: Any, address: Address, factory: "Factory[Any]") -> Any:
    try:
        found = socket.getaddrinfo(address.host, None, type=socket.SOCK_STREAM)
        interface = min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0]
        return reactor.listenTCP(address.port, factory, backlog=4096, interface=interface)
    except (CannotListenError, OSError, UnicodeError) as error:
        inner = error.socketError if isinstance(error, CannotListenError) else error
        cause = getattr(inner, "strerror", inner)
        raise InvalidInput(f"Cannot listen on {address}: {cause}. Configure another address.") from None


@implementer(IPushProducer)
class _Connection(Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._side = ServerSide(server.gate)
        self._announced: Caller | None = None
        self._open_calls: set[defer.Deferred[Any]] = set()
        self._is_paused = False

    @property
    def socket(self) -> Connection:
        return cast(Connection, self.transport)

    def connectionMade(self) -> None:
        self._server.connections.add(self)
        self.socket.setTcpNoDelay(True)
        self.socket.setTcpKeepAlive(True)
        self.socket.registerProducer(self, True)
        self._timer = self._server.reactor.callLater(HANDSHAKE_TIMEOUT, self._end_if_nameless)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._server.connections.discard(self)
        if self._timer.active():
            self._timer.cancel()
        for call in list(self._open_calls):
            call.cancel()
        if self._announced:
            self._server.on_presence(self._announced, False)
            self._server.after_event()

    def _end_if_nameless(self) -> None:
        if not self._side.caller:
            self.socket.abortConnection()

    # A peer that does not read its replies is not read from either.

    def pauseProducing(self) -> None:
        self._is_paused = True
        self.socket.stopReading()

    def resumeProducing(self) -> None:
        self._is_paused = False
        self.socket.resumeProducing()
        self.dataReceived(b"")  # For the calls that had already arrived.

    def stopProducing(self) -> None:
        pass

    def dataReceived(self, data: bytes) -> None:
        try:
            for item in self._side.receive(data):
                if isinstance(item, bytes):
                    self.socket.write(item)
                else:
                    self._dispatch(item)
                if self._is_paused:
                    break
        except RemoteError as error:
            log.warning("Closing the connection from %s: %s", self.socket.getPeer().host, error)
            self.socket.write(self._side.farewell(error))
            self.socket.unregisterProducer()
            self.socket.loseConnection()
            if self._timer.active():
                self._timer.cancel()
            self._timer = self._server.reactor.callLater(FAREWELL_TIMEOUT, self.socket.abortConnection)
        self._server.after_event()

    def _dispatch(self, call: Incoming) -> None:
        if not self._announced:
            self._announced = attrs.evolve(call.caller, peer=self.socket.getPeer().host)
            self._server.on_presence(self._announced, True)
        if not (served := self._server.handlers.get(call.method)):
            protocol, name = call.method
            self.socket.write(call.refuse(NoSuchMethod(f"Unknown method {name} called on {protocol} protocol.")))
            return
        request = decode(served[0], call.body)
        try:
            if len(self._open_calls) >= MOST_OPEN_CALLS:
                raise RemoteError(f"This connection already has {MOST_OPEN_CALLS} unanswered calls.")
            response = served[1](self._announced, request)
        except Exception:
            response = Failure()
        if isinstance(response, defer.Deferred):
            self._open_calls.add(response)
            response.addBoth(self._answer_late, call, response)
        else:
            self._answer(response, call)

    def _answer_late(self, response: Message | Failure, call: Incoming, waited: defer.Deferred[Any]) -> None:
        self._open_calls.discard(waited)
        if self in self._server.connections:
            self._answer(response, call)

    def _answer(self, response: Message | Failure, call: Incoming) -> None:
        if not isinstance(response, Failure):
            self.socket.write(call.reply(response))
            return
        error = response.value
        if not isinstance(error, TreadleError):
            log.error("%s failed:\n%s", call.method[1], response.getTraceback())
            error = RemoteError(f"{call.method[1]} failed inside the daemon ({error!r}). Its log has more.")
        self.socket.write(call.refuse(error if isinstance(error, RemoteError) else RemoteError(str(error))))
