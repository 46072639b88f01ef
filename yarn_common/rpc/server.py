"""Serves methods under Twisted."""

import logging
import time
from collections.abc import Callable
from typing import Any, cast

import attrs
from google.protobuf.message import Message
from twisted.internet import defer
from twisted.internet.interfaces import IListeningPort, IPushProducer
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.internet.tcp import Connection
from twisted.python.failure import Failure
from zope.interface import implementer

from yarn_common.base.ids import Address
from yarn_common.errors import AccessDenied, MalformedFrame, NoSuchMethod, RemoteError, TreadleError
from yarn_common.rpc.fair_queue import MIN_SLICE, Turns
from yarn_common.rpc.listener import LOOPBACK_ONLY, Listener, Quotas
from yarn_common.rpc.server_protocol import AuthPolicy, Incoming, ServerProtocol
from yarn_common.security import local_peer, tls
from yarn_common.security.tokens import Caller, Role
from yarn_common.wire import methods
from yarn_common.wire.framing import decode
from yarn_common.wire.methods import Method, Request, Response

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT = 30.0
FAREWELL_TIMEOUT = 5.0
MAX_OPEN_CALLS = 1024  # On one connection.
MAX_COMPLAINTS = 100  # Lines in a minute, about connections that were refused.
# What only nodes call. These never wait behind users' calls.
NODE_METHODS = {
    (method.protocol, method.name)
    for method in (
        methods.REGISTER_NODE,
        methods.HEARTBEAT,
        methods.NODE_PULSE,
        methods.UNREGISTER_NODE,
        methods.AWAIT_NODE_NEWS,
        methods.GET_FILE,
        methods.PUT_COPY,
        methods.GET_COPY,
    )
}


class Server(Factory):
    """One table of methods, on any number of ports.

    A handler returns its response, or a Deferred for it, which is cancelled if the connection closes.
    A TreadleError that it raises goes back to the caller.
    """

    noisy = False

    def __init__(
        self,
        reactor: Any,
        policy: AuthPolicy,
        listener: Listener = LOOPBACK_ONLY,
        guard: Callable[[], None] = lambda: None,
    ) -> None:
        """`guard` runs before every token is judged and every call is handled. It raises a RemoteError to refuse."""
        self.guard = guard
        self.reactor = reactor
        self.policy = policy
        self.listener = listener
        self.turns = Turns(reactor, self._serve_nodes, self._end_round)
        # Reading all of a round's heartbeats, then handling them and then answering is quicker than one at a time.
        self.gathered: list[_Connection] = []
        self.replies: list[tuple[_Connection, bytes]] = []
        self.awaits_more = False  # This round has left a frame half read.
        self.quotas = Quotas(listener, policy.largest_frame)
        self.nameless: dict[_Connection, None] = {}  # Those that have made no call yet, oldest first.
        self._complaints = self._minute = 0
        self.handlers: dict[tuple[str, str], tuple[type[Message] | None, Callable[[Caller, Any], Any]]] = {}
        self.connections: set[_Connection] = set()
        # Told when a caller's connection opens (True) and closes (False).
        self.on_presence: Callable[[Caller, bool], None] = lambda caller, present: None
        # Runs after calls have been handled or connections have closed. The busier the round, the more share that.
        self.after_round: Callable[[], None] = lambda: None
        self._ports: list[IListeningPort] = []

    def serve(
        self,
        method: Method[Request, Response],
        handler: Callable[[Caller, Request], Response | defer.Deferred[Response]],
    ) -> None:
        self.handlers[method.protocol, method.name] = method.request, handler

    def serve_encoded(self, method: Method[Any, Any], handler: Callable[[Caller, bytes], bytes]) -> None:
        """For a handler that decodes and encodes for itself."""
        self.handlers[method.protocol, method.name] = None, handler

    def listen(self, address: Address) -> Address:
        """Returns the address with the port that it got, which matters if it was 0."""
        port = self.listener.listen(self.reactor, address, self)
        self._ports.append(port)
        return Address(address.host, port.getHost().port)

    async def stop(self) -> None:
        self.turns.stop()
        for connection in list(self.connections):
            connection.socket.abortConnection()
        while self._ports:
            await defer.maybeDeferred(self._ports.pop().stopListening)

    def buildProtocol(self, addr: object) -> Protocol | None:
        if len(self.connections) >= self.listener.max_connections:
            # A peer that says nothing must not keep out one that would.
            if not (oldest := next(iter(self.nameless), None)):
                self.complain("a new peer", f"There are {len(self.connections)} (security.max-connections).")
                return None
            del self.nameless[oldest]
            self.connections.discard(oldest)
            oldest.socket.abortConnection()
        return _Connection(self)

    def _serve_nodes(self) -> None:
        gathered, self.gathered = self.gathered, []
        for connection in sorted(gathered, key=_Connection.unread):  # Calls of one kind are of a size.
            try:
                connection.read()
            except Exception:
                log.exception("Serving a node failed")
                connection.socket.abortConnection()
        self._send_replies()

    def _send_replies(self) -> None:
        replies, self.replies = self.replies, []
        for connection, reply in replies:
            connection.send(reply)

    def _end_round(self) -> None:
        self._send_replies()
        if self.awaits_more:
            self.awaits_more = False
            self.reactor.callLater(0, lambda: None)  # With a timer due, the reactor does not let calls gather.
        self.after_round()

    def complain(self, peer: str, problem: object) -> None:
        if (minute := int(time.monotonic() / 60)) != self._minute:
            self._minute, self._complaints = minute, 0
        self._complaints += 1
        if self._complaints <= MAX_COMPLAINTS:
            last = " No more of these are logged this minute." * (self._complaints == MAX_COMPLAINTS)
            log.warning("Closing the connection from %s: %s%s", peer, problem, last)


@implementer(IPushProducer)
class _Connection(Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._side = ServerProtocol(server.policy, self._is_own_user, server.guard)
        self._tunnel: tls.Tunnel | None = None
        self._announced: Caller | None = None
        self._open_calls: set[defer.Deferred[Any]] = set()
        self._unread = b""
        self._buffered = 0  # What its user is charged for.
        self._is_new = True
        self._has_backed_up = False
        self._is_node = False
        # The reasons not to read: its replies pile up, it waits for its turn or for the policy, or it is closing.
        self._is_paused = self._is_held = self._is_closing = False
        self._has_stopped = False

    @property
    def socket(self) -> Connection:
        return cast(Connection, self.transport)

    def connectionMade(self) -> None:
        self._server.connections.add(self)
        self._server.nameless[self] = None
        self.send: Callable[[bytes], None] = self._write
        self._handle = self.socket.getHandle()
        self._peer: str = self.socket.getPeer().host
        self.socket.setTcpNoDelay(True)
        self.socket.setTcpKeepAlive(True)
        self.socket.registerProducer(self, True)
        self._timer = self._server.reactor.callLater(HANDSHAKE_TIMEOUT, self._end_if_nameless)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        server = self._server
        self._is_closing = True
        self._charge(0)
        server.connections.discard(self)
        server.nameless.pop(self, None)
        if self._timer.active():
            self._timer.cancel()
        for call in list(self._open_calls):
            call.cancel()
        if caller := self._announced:
            if not self._is_node:
                server.quotas.leave(caller.user)
            server.on_presence(caller, False)
            server.turns.begin_round()

    def _is_own_user(self) -> bool:
        return local_peer.is_own_user(self._handle)

    def _write(self, data: bytes) -> None:
        """Twisted would keep it until the next round, which costs two more system calls and a wake-up.

        Once the socket has been full, all goes through Twisted's buffer, so that nothing overtakes what is in it.
        """
        if data and not self._has_backed_up:
            try:
                sent = self._handle.send(data)
            except OSError:  # If it is broken, Twisted will find that too.
                sent = 0
            if sent == len(data):
                return
            self._has_backed_up, data = True, data[sent:]
        self.socket.write(data)

    def _end_if_nameless(self) -> None:
        if not self._side.caller:
            self.socket.abortConnection()

    # A peer that does not read its replies is not read from either.

    def pauseProducing(self) -> None:
        self._is_paused = self._has_stopped = True
        self.socket.stopReading()

    def resumeProducing(self) -> None:
        self._is_paused = False
        if not self._is_held:
            self._listen()
            self.dataReceived(b"")  # For the calls that had already arrived.

    def stopProducing(self) -> None:
        pass

    def dataReceived(self, data: bytes) -> None:
        self._unread += data
        turns = self._server.turns
        if self._is_held:
            # Only now, since most peers wait for their answer, and stopping and starting are system calls.
            self._has_stopped = True
            self.socket.stopReading()
        elif self._is_node:
            self._server.gathered.append(self)
            turns.begin_round()
        elif turns.is_round_begun:
            self._wait_for_turn()
        else:
            turns.run(self.read)

    def _wait_for_turn(self) -> None:
        self._is_held = True
        caller = self._side.caller
        self._server.turns.wait(caller.user if caller and not self._is_node else (self._peer,), self._take_turn)

    def _take_turn(self, until: float) -> None:
        self._is_held = False
        if not (self._is_paused or self._is_closing):
            self._listen()
            self.read(until)

    def _listen(self) -> None:
        if self._has_stopped:
            self._has_stopped = False
            self.socket.resumeProducing()

    def unread(self) -> int:
        return len(self._unread)

    def read(self, until: float | None = None) -> None:
        if self._is_closing or self._is_held:
            return
        data, self._unread = self._unread, b""
        try:
            if self._is_new and data:
                self._greet(data[0])
            if self._tunnel:
                data = self._tunnel.receive(data)
            if call := self._side.sole_call(data):
                self._admit(call)
            else:
                self._read_frames(data, until or time.perf_counter() + MIN_SLICE)
        except RemoteError as error:
            self._close(error)

    def _read_frames(self, data: bytes, until: float) -> None:
        for item in self._side.receive(data):
            if isinstance(item, bytes):
                self.send(item)
            else:
                self._admit(item)
            if self._is_paused or self._is_held:
                break
            if self._side.buffered and time.perf_counter() > until:
                self._wait_for_turn()
                break
        self._server.awaits_more |= self._side.buffered > 0
        if not self._is_node:
            self._charge(self._side.buffered)

    def _charge(self, buffered: int) -> None:
        if buffered != self._buffered and (caller := self._side.caller):
            change, self._buffered = buffered - self._buffered, buffered
            self._server.quotas.buffer(caller.user, change)

    def _greet(self, first_byte: int) -> None:
        """One port serves Hadoop's clients, which have no TLS, and Treadle's, which may."""
        self._is_new, listener = False, self._server.listener
        if first_byte == tls.FIRST_BYTE and listener.tls:
            self._tunnel = tls.Tunnel(listener.tls, self._write)
            self.send = self._tunnel.send
        elif listener.require_tls:
            raise AccessDenied("This port takes only TLS (security.require-tls). Set security.ca-file.")

    def _close(self, error: RemoteError) -> None:
        self._is_closing = True
        self._charge(0)
        self._server.complain(self._peer, error)
        self.send(self._side.farewell(error))
        self.socket.unregisterProducer()
        self.socket.loseConnection()
        if self._timer.active():
            self._timer.cancel()
        self._timer = self._server.reactor.callLater(FAREWELL_TIMEOUT, self.socket.abortConnection)

    def _announce(self, call: Incoming) -> Caller:
        server, role = self._server, call.caller.role
        self._is_node = role is Role.NODE or (role is Role.UNPROVEN and call.method in NODE_METHODS)
        if self._is_node:
            self._charge(0)
        else:
            server.quotas.enter(call.caller.user)
        server.nameless.pop(self, None)
        self._announced = attrs.evolve(call.caller, peer=self._peer)
        server.on_presence(self._announced, True)
        return self._announced

    def _admit(self, call: Incoming) -> None:
        caller, check = self._announced or self._announce(call), self._server.policy.check
        try:
            self._server.guard()
            wait = check and check(caller, call.method)
        except RemoteError as error:
            self.send(call.refuse(error))
            return
        if wait is None:
            self._dispatch(caller, call)
        else:
            self._is_held = True
            wait.addBoth(self._admit_late, call)

    def _admit_late(self, _: object, call: Incoming) -> None:
        def go_on(until: float) -> None:
            if self._is_closing:
                return
            try:
                self._server.guard()
            except RemoteError as error:
                self.send(call.refuse(error))
            else:
                try:
                    self._dispatch(self._announced or call.caller, call)
                except RemoteError as error:
                    self._close(error)
            self._take_turn(until)

        self._server.turns.wait(call.caller.user, go_on)

    def _dispatch(self, caller: Caller, call: Incoming) -> None:
        if not (served := self._server.handlers.get(call.method)):
            protocol, name = call.method
            self.send(call.refuse(NoSuchMethod(f"Unknown method {name} called on {protocol} protocol.")))
            return
        request = decode(served[0], call.body) if served[0] else call.body
        try:
            if len(self._open_calls) >= MAX_OPEN_CALLS:
                raise RemoteError(f"This connection already has {MAX_OPEN_CALLS} unanswered calls.")
            response = served[1](caller, request)
        except Exception as error:
            if not served[0] and isinstance(error, MalformedFrame):
                raise
            response = Failure()
        if type(response) is bytes:
            self._server.replies.append((self, call.reply(response)))
        elif isinstance(response, defer.Deferred):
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
            self.send(call.reply(response))
            return
        error = response.value
        if not isinstance(error, TreadleError):
            log.error("%s failed:\n%s", call.method[1], response.getTraceback())
            error = RemoteError(f"{call.method[1]} failed inside the daemon ({error!r}). Its log has more.")
        self.send(call.refuse(error if isinstance(error, RemoteError) else RemoteError(str(error))))
