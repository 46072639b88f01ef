"""Calls over a plain socket to whichever RM leads."""

import threading
import time
from collections.abc import Callable
from typing import Any

from yarn_common.base.ids import Address
from yarn_common.errors import RemoteError, Unreachable
from yarn_common.model.records import Token
from yarn_common.rpc import backoff
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.rpc.leader import MAX_PAUSE, PROBE_TIMEOUT, Leader, Standby, look_around_after, probe
from yarn_common.wire.methods import Method, Request, Response

ELECTION_PATIENCE = 30.0  # An RM that stands by is about to lead, or to point to one that does.


class LeaderChannel:
    """As a Channel, whose connections `dial` makes. Every call may be repeated, on any of the RMs."""

    def __init__(self, leader: Leader, dial: Callable[[Address], Channel], *, patience: float = 0) -> None:
        self._leader = leader
        self._dial = dial
        self._patience = patience
        self._turn = threading.Lock()
        self._closed = threading.Event()
        self._channel: Channel | None = None

    def call(
        self,
        method: Method[Request, Response],
        request: Request,
        *,
        timeout: float = backoff.CALL_TIMEOUT,
        patience: float | None = None,
    ) -> Response:
        """Raises a RemoteError if the leader refuses, and Unreachable if none can be asked."""
        patience = self._patience if patience is None else patience
        delays, first_failure = backoff.delays(longest=MAX_PAUSE / 2), None
        with self._turn:
            while True:
                causes = {}
                for _ in self._leader.candidates:
                    address = self._leader.address
                    try:
                        return self._call_at(address, method, request, timeout)
                    except Standby as error:
                        causes[address] = f"{address}: {error}"
                        patience = max(patience, min(timeout * 2, ELECTION_PATIENCE))
                    except Unreachable as error:
                        causes[address] = str(error)
                    self._hang_up()
                    self._leader.is_not(address)
                first_failure, delay = first_failure or time.monotonic(), next(delays)
                if time.monotonic() + delay > first_failure + patience or self._closed.wait(delay):
                    raise Unreachable("; ".join(cause.rstrip(".") for cause in causes.values()))

    def identify(self, token: Token) -> None:
        """For when the connection is made again to the same RM. `dial` must use it from now on too."""
        if channel := self._channel:
            channel.identity = token

    def close(self) -> None:
        """May be called from any thread. A call in flight raises Unreachable."""
        self._closed.set()
        self._hang_up()

    def _hang_up(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _call_at(
        self, address: Address, method: Method[Request, Response], request: Request, timeout: float
    ) -> Response:
        if not (channel := self._channel) or channel.address != address:
            self._hang_up()
            channel = self._channel = self._dial(address)
        if self._closed.is_set():
            channel.close()
        if len(self._leader.candidates) == 1:
            return channel.call(method, request, timeout=timeout)
        answers: list[Response] = []
        errors: list[Exception] = []

        def ask() -> None:
            try:
                answers.append(channel.call(method, request, timeout=timeout))
            except Exception as error:
                errors.append(error)

        asking = threading.Thread(target=ask, name="rm-call", daemon=True)
        asking.start()
        try:
            self._watch(asking, address, method)
        except BaseException:
            self._hang_up()
            raise
        if errors:
            raise errors[0]
        return answers[0]

    def _watch(self, asking: threading.Thread, address: Address, method: Method[Any, Any]) -> None:
        while True:
            asking.join(look_around_after(method))
            if not asking.is_alive():
                return
            if self._closed.is_set():
                raise Unreachable(f"No answer from {address}: the channel is closed")
            for other in self._leader.others(address):
                if self._leads(other, method.protocol):
                    self._leader.address = other
                    raise Unreachable(f"No answer from {address}, and {other} has taken over")

    def _leads(self, address: Address, protocol: str) -> bool:
        method = probe(protocol)
        try:
            with self._dial(address) as channel:
                channel.call(method, method.request(), timeout=PROBE_TIMEOUT)
        except (Standby, Unreachable):
            return False
        except RemoteError:
            pass
        return True
