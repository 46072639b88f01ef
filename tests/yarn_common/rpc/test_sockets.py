"""The server and both clients, over loopback."""

import socket

import pytest
import pytest_twisted
from twisted.internet import defer, task
from twisted.internet.threads import deferToThread

from rm.runtime.waiting_room import WaitingRoom
from tests.yarn_common.rpc.support import mute_listener, until
from yarn_common.base.ids import Address
from yarn_common.errors import (
    InvalidAsk,
    MalformedFrame,
    NoSuchMethod,
    RemoteError,
    SaslFailure,
    TryAgain,
    Unreachable,
)
from yarn_common.model.records import Token
from yarn_common.rpc import server_connection
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.rpc.client_protocol import ClientProtocol
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_protocol import AuthPolicy
from yarn_common.rpc.twisted_channel import ReactorChannel
from yarn_common.security.tokens import Caller
from yarn_common.wire import framing
from yarn_common.wire.methods import Audience, Method
from yarn_common.wire.treadle_pb2 import Document

ECHO, UNKNOWN = (Method("test", name, Document, Document, Audience.USER) for name in ("echo", "unknown"))
TOKEN = Token(b"holder", b"password", "KIND")
test = pytest_twisted.ensureDeferred


class Echo:
    """Answers `user:text`, unless the text tells it to do something else."""

    def __init__(self, reactor):
        self.reactor = reactor
        self.calls, self.held, self.presence, self.channels = [], [], [], []
        self.server = Server(reactor, AuthPolicy(lambda name: (Caller(name.decode()), b"password"), True, 10_000))
        self.server.serve(ECHO, self.handle)
        self.server.on_presence = lambda caller, present: self.presence.append(present)
        self.address = self.server.listen(Address("127.0.0.1", 0))

    def handle(self, caller, request):
        self.calls.append(text := request.json)
        if text == "hold":
            self.held.append(defer.Deferred())
            return self.held[-1]
        if text == "busy" and len(self.calls) < 3:
            raise TryAgain("Not yet.")
        if error := {"refuse": InvalidAsk("Too big."), "bug": KeyError("key")}.get(text):
            raise error
        return Document(json="x" * 2**20 if text == "big" else f"{caller.user}:{text}")

    def connect(self, kind="reactor", identity="ann", address=None, **options):
        """Returns a function from text to a Deferred of the answer's text."""
        if kind == "blocking":
            channel = Channel(address or self.address, identity, **options)
        else:
            channel = ReactorChannel(self.reactor, address or self.address, identity)
        self.channels.append(channel)

        def call(text, method=ECHO, **options):
            if kind == "blocking":
                answer = deferToThread(channel.call, method, Document(json=text), **options)
            else:
                answer = defer.ensureDeferred(channel.call(method, Document(json=text), **options))
            return answer.addCallback(lambda document: document.json)

        return call


@pytest_twisted.async_yield_fixture()
async def echo():
    from twisted.internet import reactor

    echo = Echo(reactor)
    yield echo
    for channel in echo.channels:
        channel.close()
    await echo.server.stop()


@pytest.fixture(params=["blocking", "reactor"])
def kind(request):
    return request.param


def opening(*texts):
    side = ClientProtocol("test", "bob")
    return side.open() + b"".join(side.call(ECHO, Document(json=text))[1] for text in texts)


def read_to_the_end(sock):
    return b"".join(iter(lambda: sock.recv(2**20), b""))


@test
async def test_the_server_knows_who_calls(echo, kind):
    assert await echo.connect(kind, "ann")("é") == "ann:é"
    assert await echo.connect(kind, TOKEN)("hi") == "holder:hi"
    assert await echo.connect(kind, address=Address("localhost", echo.address.port))("hi") == "ann:hi"


@test
async def test_a_wrong_password_fails_at_once(echo, kind):
    with pytest.raises(SaslFailure):
        await echo.connect(kind, Token(b"holder", b"wrong", "KIND"), patience=600)("hi")
    assert not echo.calls and not echo.presence


@test
async def test_a_failed_call_leaves_the_connection_open(echo, kind, caplog):
    call = echo.connect(kind)
    with pytest.raises(InvalidAsk, match="Too big"):
        await call("refuse")
    with pytest.raises(NoSuchMethod, match="unknown"):
        await call("", UNKNOWN)
    with pytest.raises(RemoteError, match="inside the daemon"):
        await call("bug")
    assert await call("hi") == "ann:hi" and echo.presence == [True] and "KeyError" in caplog.text


@test
async def test_a_call_times_out_and_the_next_one_reconnects(echo, kind):
    call = echo.connect(kind)
    await call("hi")
    with pytest.raises(Unreachable, match="timed out"):
        await call("hold", timeout=0.05)
    assert await call("hi") == "ann:hi"
    await until(lambda: False in echo.presence)
    assert echo.held[0].called, "a call whose connection has closed is cancelled"


@test
async def test_a_handshake_that_gets_no_answer_times_out(echo, kind):
    listener, address = mute_listener()
    with listener, pytest.raises(Unreachable, match="timed out"):
        await echo.connect(kind, TOKEN, address)("hi", timeout=0.05)


@test
async def test_a_channel_outlives_its_server(echo, kind):
    call = echo.connect(kind, TOKEN)
    await call("hi")
    await echo.server.stop()
    for _ in range(2):
        with pytest.raises(Unreachable, match=str(echo.address)):
            await call("hi")
    echo.server.listen(echo.address)
    assert await call("again") == "holder:again"


@test
async def test_a_malformed_host_is_unreachable(echo, kind):
    with pytest.raises(Unreachable):
        await echo.connect(kind, address=Address("x" * 300, 1))("hi")


@test
async def test_a_patient_channel_rides_out_a_restart_and_a_busy_server(echo):
    await echo.server.stop()
    answer = echo.connect("blocking", patience=60)("busy")
    await task.deferLater(echo.reactor, 0.05, echo.server.listen, echo.address)
    assert await answer == "ann:busy" and echo.calls == ["busy"] * 3


@test
async def test_closing_a_channel_ends_its_call(echo, kind):
    answer = echo.connect(kind, patience=600)("hold")
    await until(lambda: echo.held)
    echo.channels[0].close()
    with pytest.raises(Unreachable):
        await answer


@test
async def test_closing_a_channel_while_it_connects_leaves_no_connection(echo):
    answer = echo.connect()("hi")
    echo.channels[0].close()
    with pytest.raises(Unreachable):
        await answer
    assert not echo.calls


@pytest.mark.parametrize("rounds", range(5))
@test
async def test_a_call_cancelled_while_connecting_does_not_spoil_the_next(echo, rounds):
    call = echo.connect(identity=TOKEN)
    first, second = call("hold"), call("hi")
    for _ in range(rounds):
        await task.deferLater(echo.reactor, 0)
    first.cancel()
    with pytest.raises(defer.CancelledError):
        await first
    assert await second == "holder:hi"


@test
async def test_many_calls_on_a_fresh_channel_arrive_in_order(echo):
    call, texts = echo.connect(identity=TOKEN), [str(number) for number in range(1000)]
    await defer.gatherResults([call(text) for text in texts])
    assert echo.calls == texts and echo.presence == [True]


@test
async def test_calls_overtake_one_another_up_to_a_bound(echo, monkeypatch):
    monkeypatch.setattr(server_connection, "MAX_OPEN_CALLS", 2)
    call = echo.connect()
    first, second = call("hold"), call("hold")
    with pytest.raises(RemoteError, match="2 unanswered calls"):
        await call("hi")
    echo.held[1].callback(Document(json="second"))
    assert await second == "second"
    echo.held[0].errback(InvalidAsk("Late."))
    with pytest.raises(InvalidAsk):
        await first
    assert echo.presence == [True]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "Hadoop IPC version 9"),
        (b"hrpc\x08\0\0", "Hadoop IPC version 9"),
        (b"hrpc\x09\0\x01", "authentication protocol"),
        (framing.preamble(False) + (10**6).to_bytes(4), "above the limit"),
        (opening() + (10_001).to_bytes(4), "above the limit of 10000"),
        (opening() + b"\xff" * 4, "above the limit"),
        (opening() + bytes(4), "past the end"),
        (opening() + framing.frame(b"\xff\xff"), "does not hold"),
        (opening() + opening()[7:], "out of place"),
        (opening("text").replace(b"text", b"\xffext"), "not UTF-8"),
        (opening("text").replace(b"echo", b"\xffcho"), "not UTF-8"),
        (opening("text").replace(b"bob", b"\xffob"), "not UTF-8"),
    ],
    ids=range(12),
)
@test
async def test_a_bad_frame_closes_only_its_own_connection(echo, sent, cause):
    call = echo.connect()
    held = call("hold")
    await until(lambda: echo.held)
    with socket.create_connection(echo.address, 60) as sock:
        sock.sendall(sent)
        farewell = await deferToThread(read_to_the_end, sock)
    with pytest.raises(MalformedFrame, match=cause):
        list(ClientProtocol("test", "bob").receive(farewell))
    echo.held[0].callback(Document(json="still here"))
    assert await held == "still here" and echo.calls == ["hold"]


@test
async def test_a_peer_that_never_says_who_it_is_is_dropped(echo, monkeypatch):
    monkeypatch.setattr(server_connection, "HANDSHAKE_TIMEOUT", 0.05)
    with socket.create_connection(echo.address, 60) as sock, pytest.raises(ConnectionResetError):
        await deferToThread(sock.recv, 1)


@test
async def test_a_peer_that_stops_reading_is_not_served_until_it_reads(echo):
    def read_replies(sock):
        reader, count = framing.FrameReader(2**21), 0
        while count < 60:
            data = sock.recv(2**20)
            assert data
            count += len(list(reader.feed(data)))

    with socket.create_connection(echo.address, 60) as sock:
        sock.sendall(opening(*["big"] * 60))
        await until(lambda: echo.calls)
        call = echo.connect()
        for _ in range(30):
            assert await call("hi") == "ann:hi"
        assert echo.calls.count("big") < 30
        await deferToThread(read_replies, sock)
    assert echo.calls.count("big") == 60


def test_a_wait_ends_on_news_on_time_or_when_cancelled():
    clock = task.Clock()
    room = WaitingRoom(clock)
    woken, cancelled, other = room.wait("a", 5), room.wait("a", 5), room.wait("b", 5)
    woken.addCallback(lambda _: cancelled.cancel())
    cancelled.addErrback(lambda failure: failure.trap(defer.CancelledError))
    room.wake("a")
    assert woken.called and not other.called and len(clock.getDelayedCalls()) == 1
    clock.advance(5)
    assert other.called
