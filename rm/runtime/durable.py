"""Holds an answer back until what it promises would survive a crash."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from twisted.internet.defer import Deferred

from rm.store.interface import StoreError
from rm.store.journal import Journal
from yarn_common.errors import RemoteError

T = TypeVar("T")
Later: TypeAlias = T | Deferred[T]


def when_durable(journal: Journal, answer: T, otherwise: Callable[[StoreError], T] | None = None) -> Later[T]:
    """Returns `answer` if the journal's changes so far are stored, or else a Deferred that fires with it when they are.

    If the store fails, the answer is what `otherwise` returns or raises. By default that is an error.
    """
    if journal.is_durable:
        return answer
    waiting: Deferred[T] = Deferred()

    def failed(error: StoreError) -> None:
        try:
            if not otherwise:
                raise RemoteError(f"This is in force, but a restart of the RM would undo it. {error}")
            instead = otherwise(error)
        except RemoteError as refusal:
            waiting.errback(refusal)
        else:
            waiting.callback(instead)

    journal.when_durable(lambda: waiting.callback(answer), failed)
    return waiting
