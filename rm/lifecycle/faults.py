"""Faults in the core: exceptions that no caller expects, after which the RM's books cannot be trusted.

Nothing in the lifecycle catches one. The daemon stops serving, and a new RM is built from the store as after a crash.
This module says which faults need that, and keeps one application from causing it for ever.
"""

import traceback
from collections import Counter
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from rm.model.state import Application, Attempt, LiveContainer, Submission
from rm.scheduler.state.entities import Allocation, App, Demand
from yarn_common.base.ids import ApplicationId

MEMORY = 3600.0  # Seconds for which a fault is remembered.
FAULTS_TO_FAIL = 3  # An application that is involved in this many is failed.
MAX_FAILED = 3  # If more applications than this seem to be the cause, the cause lies elsewhere.
MAX_PAUSE = 10.0  # Seconds, before a rebuild that follows many others.

F = TypeVar("F", bound=Callable[..., Any])
_READ_ONLY: set[CodeType] = set()


class StepFailed(Exception):
    """Wraps a TreadleError that was raised during scheduling, so that it forces a rebuild like any other fault."""


class _Fault(NamedTuple):
    time: float
    suspects: frozenset[ApplicationId]


class FaultHistory:
    """The faults that one process has met. It outlives each rebuild."""

    def __init__(self) -> None:
        self.culprits: dict[ApplicationId, float] = {}  # What each later rebuild fails, and since when.
        self._recent: list[_Fault] = []

    def note_rebuild(self, error: BaseException, now: float) -> ApplicationId | None:
        """Records the fault that a rebuild is for. Returns the application that is now to be failed, if any."""
        self._recent = [fault for fault in self._recent if now - fault.time < MEMORY]
        self._recent.append(_Fault(now, latest := suspects(error) - self.culprits.keys()))
        faults_of = Counter(app_id for fault in self._recent for app_id in fault.suspects & latest)
        guilty = [app_id for app_id, faults in faults_of.items() if faults >= FAULTS_TO_FAIL]
        if not guilty or sum(now - since < MEMORY for since in self.culprits.values()) >= MAX_FAILED:
            return None
        culprit = max(guilty)  # Of a victim and its taker, the younger has less to lose.
        self.culprits[culprit] = now
        self._recent = [
            fault._replace(suspects=frozenset()) if culprit in fault.suspects else fault for fault in self._recent
        ]
        return culprit

    @property
    def pause(self) -> float:
        """Seconds to wait before the next rebuild: none for the first few, and then twice as long each time."""
        beyond = len(self._recent) - FAULTS_TO_FAIL
        return min(MAX_PAUSE, 0.5 * 2.0 ** min(beyond, 10)) if beyond > 0 else 0.0


def read_only(function: F) -> F:
    """Marks a way into the lifecycle that changes nothing, so that a fault beneath it needs no rebuild."""
    _READ_ONLY.add(function.__code__)
    return function


def interrupted_lifecycle(error: BaseException) -> bool:
    """Whether an exception may have cut a change short: it left the lifecycle by a way that is not `read_only`."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
            return frame.f_code not in _READ_ONLY
    return False


def suspects(error: BaseException) -> frozenset[ApplicationId]:
    """The applications that the code was dealing with: those in the innermost frame of the traceback that has any.

    Reading the frames afterwards costs the paths that do not fail nothing, and reaches inside the scheduler.
    """
    if error.__cause__ and (found := suspects(error.__cause__)):
        return found
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if found := frozenset(filter(None, map(_owner, frame.f_locals.values()))):
            return found
    return frozenset()


def _owner(value: object) -> ApplicationId | None:
    """The application that a value belongs to, if it is one of the RM's or the scheduler's entities."""
    match value:
        case Application() | Submission():
            return value.id
        case Attempt() | LiveContainer():
            return value.id.application
        case Allocation() | Demand():
            return _owner(value.app)
        case App():
            return ApplicationId.parse(value.spec.name)
    return None
