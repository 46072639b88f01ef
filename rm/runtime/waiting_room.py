"""Calls that a server holds until there is a reason to answer them."""

import random
from collections.abc import Hashable

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime

from yarn_common.wire.methods import MAX_WAIT
from yarn_common.wire.treadle_pb2 import Empty

_NOTHING = Empty()
_SLOTS = 50  # Calls that may be held equally long share this many timers, however many they are.


class WaitingRoom:
    """Holds long polls, each until its topic is woken or its time is up."""

    def __init__(self, reactor: IReactorTime) -> None:
        self._reactor = reactor
        self._waiting: dict[Hashable, dict[Deferred[Empty], float]] = {}  # Each call with its slot.
        self._slots: dict[float, tuple[IDelayedCall, dict[Deferred[Empty], Hashable]]] = {}  # By when they are due.

    def wait(self, topic: Hashable, longest: float = MAX_WAIT) -> Deferred[Empty]:
        """Holds a call until `topic` is woken, or else for most of `longest`.

        The time varies so that calls do not bunch.
        """
        now, step = self._reactor.seconds(), longest / _SLOTS
        due = (now + longest * (1 - random.random() / 5)) // step * step
        call: Deferred[Empty] = Deferred(lambda _: self._leave(topic, call))
        if due not in self._slots:
            self._slots[due] = self._reactor.callLater(due - now, self._time_out, due), {}
        self._slots[due][1][call] = topic
        self._waiting.setdefault(topic, {})[call] = due
        return call

    def wake(self, topic: Hashable) -> None:
        """Answers every call that is held for `topic`."""
        for call in list(self._waiting.get(topic, ())):
            self._answer(topic, call)

    def _time_out(self, due: float) -> None:
        for call, topic in list(self._slots[due][1].items()):
            self._answer(topic, call)

    def _answer(self, topic: Hashable, call: Deferred[Empty]) -> None:
        if not call.called:  # Answering one call may cancel another.
            self._leave(topic, call)
            call.callback(_NOTHING)

    def _leave(self, topic: Hashable, call: Deferred[Empty]) -> None:
        calls = self._waiting[topic]
        timer, slot = self._slots[due := calls.pop(call)]
        del slot[call]
        if not calls:
            del self._waiting[topic]
        if not slot:
            del self._slots[due]
            if timer.active():
                timer.cancel()
