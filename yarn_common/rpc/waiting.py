"""Calls that a server holds until there is a reason to answer them."""

import random
from collections.abc import Hashable
from typing import Any

from twisted.internet.defer import Deferred

from yarn_common.wire.methods import LONGEST_WAIT
from yarn_common.wire.treadle_pb2 import Empty


class WaitingRoom:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._waiting: dict[Hashable, dict[Deferred[Empty], Any]] = {}

    def wait(self, topic: Hashable, timeout: float | None = None) -> Deferred[Empty]:
        """Fires when `topic` is woken, or after `timeout`. By default that varies, so that calls do not bunch."""
        timeout = random.uniform(0.75, 1) * LONGEST_WAIT if timeout is None else timeout
        call: Deferred[Empty] = Deferred(lambda _: self._leave(topic, call))
        self._waiting.setdefault(topic, {})[call] = self._reactor.callLater(timeout, self._answer, topic, call)
        return call

    def wake(self, topic: Hashable) -> None:
        # Answering one call may cancel another.
        for call in list(self._waiting.get(topic, ())):
            if not call.called:
                self._answer(topic, call)

    def _answer(self, topic: Hashable, call: Deferred[Empty]) -> None:
        self._leave(topic, call)
        call.callback(Empty())

    def _leave(self, topic: Hashable, call: Deferred[Empty]) -> None:
        calls = self._waiting[topic]
        if (timer := calls.pop(call)).active():
            timer.cancel()
        if not calls:
            del self._waiting[topic]
