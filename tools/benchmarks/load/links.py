"""Thousands of connections on one epoll loop, with frames joined from bytes that were encoded before.

The generator has one core and must cost less than the RM, which is why it does not use Twisted.
"""

import errno
import heapq
import itertools
import os
import select
import socket
import time
from collections.abc import Callable, Iterator

from yarn_common.base.ids import Address
from yarn_common.errors import RemoteError
from yarn_common.model.records import Token
from yarn_common.rpc import backoff
from yarn_common.rpc.client_protocol import ClientProtocol
from yarn_common.wire import ipc_pb2
from yarn_common.wire.framing import take_message, varint
from yarn_common.wire.methods import Method

clock = time.perf_counter
_CALL_IDS = 2**14
# With more links than this, the loop works in rounds this many seconds apart, which costs it half as much.
MANY_LINKS, ROUND = 500, 0.001


def sized(data: bytes) -> bytes:
    """Puts the varint of its length before `data`."""
    return varint(len(data)) + data


def heading(method: Method) -> bytes:
    """Returns the bytes with which `Link.call` names a method."""
    header = ipc_pb2.RequestHeader(
        method_name=method.name, declaring_class_protocol_name=method.protocol, client_protocol_version=1
    )
    return sized(header.SerializeToString())


class Loop:
    """An event loop of timers and links."""

    def __init__(self) -> None:
        self.poller = select.epoll()
        self.links: dict[int, Link] = {}
        self._timers: list[tuple[float, int, Callable, object]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Callable, argument: object = None) -> None:
        heapq.heappush(self._timers, (when, next(self._order), action, argument))

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Runs for so long, or until `until` is true. Returns whether it came true in time."""
        timers, links, poll, end = self._timers, self.links, self.poller.poll, clock() + seconds
        while (now := clock()) < end:
            if until():
                return True
            # A few at a time, so that no reply waits unread behind a long run of timers.
            for _ in range(64):
                if not timers or timers[0][0] > now:
                    break
                _, _, action, argument = heapq.heappop(timers)
                action(argument)
            wait = max(0.0, min(timers[0][0] if timers else end, end) - clock())
            for number, events in poll(0 if len(links) > MANY_LINKS else wait):
                if link := links.get(number):
                    link.ready(events)
            if len(links) > MANY_LINKS and (pause := now + ROUND - clock()) > 0:
                time.sleep(pause)
        return until()

    def close(self) -> None:
        for link in list(self.links.values()):
            link.close()
        self.poller.close()


class Link:
    """One connection, which is made again when it breaks. `connected` is called each time."""

    def __init__(self, loop: Loop, rm: Address, protocol: str, identity: Token | str, source: str) -> None:
        self.loop = loop
        self.identity = identity
        self._rm, self._protocol, self._source = rm, protocol, source
        self._socket: socket.socket | None = None
        self._handshake: ClientProtocol | None = None
        self._client_id = b"\x22\x10" + os.urandom(16)
        self._call_id = 0
        self._waiting: dict[int, Callable[[bytes], None]] = {}
        self._unread = self._unsent = b""
        self._delays: Iterator[float] | None = None

    def connected(self) -> None:
        raise NotImplementedError

    def disconnected(self) -> None:
        """Called when the connection breaks. Calls in flight will not be answered."""

    def refused(self, error: RemoteError) -> None:
        raise error

    def connect(self, _: object = None) -> None:
        sock = self._socket = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.bind((self._source, 0))
        self._handshake = ClientProtocol(self._protocol, self.identity)
        self._unread, self._unsent = b"", self._handshake.open()
        self.loop.links[sock.fileno()] = self
        self.loop.poller.register(sock, select.EPOLLIN | select.EPOLLOUT)
        if sock.connect_ex(self._rm) not in (0, errno.EINPROGRESS):
            self.reconnect()

    def reconnect(self) -> None:
        self.close()
        self.disconnected()
        self._delays = self._delays or backoff.delays()
        self.loop.at(clock() + next(self._delays), self.connect)

    def close(self) -> None:
        if self._socket:
            del self.loop.links[self._socket.fileno()]
            self._socket.close()
            self._socket = None
            self._waiting.clear()

    def call(self, method: bytes, request: bytes, on_reply: Callable[[bytes], None]) -> None:
        call_id = self._call_id = (self._call_id + 1) % _CALL_IDS
        self._waiting[call_id] = on_reply
        header = b"\x08\x02\x10\x00\x18" + varint(2 * call_id) + self._client_id
        body = b"".join((varint(len(header)), header, method, varint(len(request)), request))
        self._send(len(body).to_bytes(4) + body)

    def _send(self, data: bytes) -> None:
        if self._unsent:
            self._unsent += data
            return
        try:
            sent = self._socket.send(data)
        except OSError:  # If it is broken, the loop will hear of it.
            sent = 0
        if sent < len(data):
            self._unsent = data[sent:]
            self.loop.poller.modify(self._socket, select.EPOLLIN | select.EPOLLOUT)

    def ready(self, events: int) -> None:
        if events == select.EPOLLOUT:
            self._flush()
            return
        try:
            data = self._socket.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.reconnect()
        elif self._handshake:
            for answer in self._handshake.receive(data):
                self._send(answer)
            self._if_shaken()
        else:
            self._read(self._unread + data)

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        self.loop.poller.modify(self._socket, select.EPOLLIN)
        self._send(data)
        self._if_shaken()

    def _if_shaken(self) -> None:
        if self._handshake and self._handshake.ready:
            self._handshake = self._delays = None
            self.connected()

    def _read(self, data: bytes) -> None:
        start = 0
        while self._socket and (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
            encoded, position = take_message(data, start + 4)
            header = ipc_pb2.RpcResponseHeader.FromString(encoded)
            if header.status:
                self._waiting.pop(header.call_id, None)
                self.refused(RemoteError.from_wire(header.exception_class_name, header.error_msg))
            else:
                self._waiting.pop(header.call_id)(take_message(data, position)[0])
            start = end
        self._unread = data[start:]
