"""The lives of an application and of a container, each as a table from a state and an event to the next state."""

import enum
from collections.abc import Mapping
from typing import Generic, TypeVar

import attrs

from yarn_common.model.preemption import Victim
from yarn_common.model.records import AppState, ContainerStatus

State = TypeVar("State")
Event = TypeVar("Event")


class InvalidTransition(Exception):
    """An event came in a state that has no entry for it. That is a fault in the RM, and never a peer's."""


@attrs.frozen
class TransitionTable(Generic[State, Event]):
    """The state that follows each state and event. A pair that is not listed must not happen."""

    entries: Mapping[tuple[State, Event], State]

    def next_state(self, subject: object, state: State, event: Event) -> State:
        """Returns the state that follows, or raises an error that names the subject, the state and the event."""
        if (following := self.entries.get((state, event))) is None:
            name = state.__name__ if isinstance(state, type) else state
            raise InvalidTransition(f"{subject} has no transition from {name} on {event}.")
        return following


class AppEvent(enum.StrEnum):
    REGISTER = "REGISTER"  # Its AM registers.
    RETRY = "RETRY"  # Its attempt ends, and another follows.
    FINISH = "FINISH"  # Its AM unregisters, with whatever final status.
    FAIL = "FAIL"
    KILL = "KILL"


APP_TRANSITIONS = TransitionTable[AppState, AppEvent](
    {
        (AppState.ACCEPTED, AppEvent.REGISTER): AppState.RUNNING,
        (AppState.ACCEPTED, AppEvent.RETRY): AppState.ACCEPTED,
        (AppState.ACCEPTED, AppEvent.FAIL): AppState.FAILED,
        (AppState.ACCEPTED, AppEvent.KILL): AppState.KILLED,
        (AppState.RUNNING, AppEvent.REGISTER): AppState.RUNNING,  # With an RM that has restarted.
        (AppState.RUNNING, AppEvent.RETRY): AppState.ACCEPTED,
        (AppState.RUNNING, AppEvent.FINISH): AppState.FINISHED,
        (AppState.RUNNING, AppEvent.FAIL): AppState.FAILED,
        (AppState.RUNNING, AppEvent.KILL): AppState.KILLED,
    }
)


@attrs.frozen
class GrantedState:
    """The scheduler has given the container room, and its AM has not heard yet."""


@attrs.frozen
class CollectedState:
    """The container's AM has its token, and its node has not reported it."""


@attrs.frozen
class RunningState:
    """The container's node has reported it."""


@attrs.frozen
class SuspendedState:
    """The scheduler has suspended a running container, whether or not its node has confirmed that."""

    suspension: Victim


@attrs.frozen
class SuspendedUnreportedState:
    """The scheduler has suspended a collected container that its node has not reported.

    This happens only to one that an earlier attempt left, which the scheduler takes to be running.
    """

    suspension: Victim


@attrs.frozen
class StoppingState:
    """The node is told to stop a container that it has reported. The room stays charged until that is done."""

    reason: ContainerStatus  # What its AM will be told.
    grace: float | None  # Seconds from TERM to KILL, if not its node's usual.
    suspension: Victim | None  # If it was suspended when the stop came.


@attrs.frozen
class StoppingUnreportedState:
    """The node is told to stop a container that it has not reported, and that its AM may have launched."""

    reason: ContainerStatus
    grace: float | None
    suspension: Victim | None


@attrs.frozen
class EndedState:
    """The container has no processes, or its node is gone. Its room is free."""

    reason: ContainerStatus


ContainerState = (
    GrantedState
    | CollectedState
    | RunningState
    | SuspendedState
    | SuspendedUnreportedState
    | StoppingState
    | StoppingUnreportedState
    | EndedState
)


class ContainerEvent(enum.StrEnum):
    COLLECT = "COLLECT"  # Its token is signed, for its AM or for the RM's launch of an AM.
    ADOPT = "ADOPT"  # An earlier RM granted it, and this one takes it over.
    REPORT = "REPORT"  # Its node reports it for the first time.
    SUSPEND = "SUSPEND"
    RESUME = "RESUME"
    STOP = "STOP"  # The RM takes it back, and must wait for its node to confirm the end.
    END = "END"


CONTAINER_TRANSITIONS = TransitionTable[type[ContainerState], ContainerEvent](
    {
        (GrantedState, ContainerEvent.COLLECT): CollectedState,
        (GrantedState, ContainerEvent.ADOPT): RunningState,
        (GrantedState, ContainerEvent.END): EndedState,
        (CollectedState, ContainerEvent.REPORT): RunningState,
        (CollectedState, ContainerEvent.SUSPEND): SuspendedUnreportedState,
        (CollectedState, ContainerEvent.STOP): StoppingUnreportedState,
        (CollectedState, ContainerEvent.END): EndedState,
        (RunningState, ContainerEvent.SUSPEND): SuspendedState,
        (RunningState, ContainerEvent.STOP): StoppingState,
        (RunningState, ContainerEvent.END): EndedState,
        (SuspendedState, ContainerEvent.RESUME): RunningState,
        (SuspendedState, ContainerEvent.STOP): StoppingState,
        (SuspendedState, ContainerEvent.END): EndedState,
        (SuspendedUnreportedState, ContainerEvent.REPORT): SuspendedState,
        (SuspendedUnreportedState, ContainerEvent.RESUME): CollectedState,
        (SuspendedUnreportedState, ContainerEvent.STOP): StoppingUnreportedState,
        (SuspendedUnreportedState, ContainerEvent.END): EndedState,
        (StoppingUnreportedState, ContainerEvent.REPORT): StoppingState,
        (StoppingUnreportedState, ContainerEvent.END): EndedState,
        (StoppingState, ContainerEvent.END): EndedState,
    }
)
