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
from yarn_common.rpc.leader import (
    ELECTION_PATIENCE,
    NOT_LEADING,
    PROBE_TIMEOUT,
    Leader,
    LeaderSearch,
    probe,
    probe_interval,
)
from yarn_common.wire.methods import Method, Request, Response


class LeaderChannel:
    """A blocking channel to the leader, over connections that `dial` makes. Any call may be repeated, on any RM."""

    def __init__(self, leader: Leader, dial: Callable[[Address], Channel], *, patience: float = 0) -> None:
        self._leader = leader
        self._dial = dial
        self._patience = patience
        self._lock = threading.Lock()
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
        """Calls a method on the leader. Raises a RemoteError if it refuses, and Unreachable if none can be asked."""
        patience = self._patience if patience is None else patience
        search = LeaderSearch(self._leader, patience=patience, election_patience=min(timeout * 2, ELECTION_PATIENCE))
        with self._lock:
            while True:
                address = self._leader.address
                try:
                    return self._call_at(address, method, request, timeout)
                except NOT_LEADING as error:
                    search.note_failure(address, error)
                self._hang_up()
                if (pause := search.move_on(address, time.monotonic())) and self._closed.wait(pause):
                    raise search.failure()

    def identify(self, token: Token) -> None:
        """Sets the token with which the present RM is connected to again. `dial` must use it from now on too."""
        if channel := self._channel:
            channel.identity = token

    def close(self) -> None:
        """Closes the channel, from any thread. A call in flight raises Unreachable."""
        self._closed.set()
        self._hang_up()

    def _hang_up(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _call_at(
        self, address: Address, method: Method[Request, Response], request: Request, timeout: float
    ) -> Response:
        """Calls one RM. If there are others, the call runs in a thread while this one probes them."""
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
        """Waits for the call in `asking` to end, or raises Unreachable once another RM leads."""
        while True:
            asking.join(probe_interval(method))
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
        except NOT_LEADING:
            return False
        except RemoteError:
            pass
        return True
