"""Every pair of a state and an event, for a container and for an application."""

import itertools
import typing

import pytest

from rm.model.state import Application, LiveContainer, Submission
from rm.model.transitions import (
    APP_TRANSITIONS,
    CONTAINER_TRANSITIONS,
    AppEvent,
    ContainerEvent,
    ContainerState,
    InvalidTransition,
)
from yarn_common.base.ids import ApplicationId, AttemptId, ContainerId
from yarn_common.model.records import AppState, ContainerStatus

APP_ID = ApplicationId(1, 1)
CONTAINER_ID = ContainerId(AttemptId(APP_ID, 1), 1)
STOPPED, EXITED = (ContainerStatus(CONTAINER_ID, True, status) for status in (-102, 0))
VICTIM = object()
DETAILS = {
    ContainerEvent.SUSPEND: {"suspension": VICTIM},
    ContainerEvent.STOP: {"reason": STOPPED, "grace": 7},
    ContainerEvent.END: {"reason": EXITED},
}


def container_after(events):
    container = LiveContainer(CONTAINER_ID, None, None, None, 0.0)
    for event in events:
        container.transition(event, **DETAILS.get(event, {}))
    return container


def may_follow(past, event):
    """The rules, put in terms of what has happened and not of states."""
    if "END" in past or event == "END":
        return "END" not in past
    if not past or event in ("COLLECT", "ADOPT"):
        return not past and event in ("COLLECT", "ADOPT")
    if event == "REPORT":
        return not was_reported(past)
    return "STOP" not in past and event != ("SUSPEND" if is_suspended(past) else "RESUME")


def was_reported(past):
    return ("REPORT" in past or "ADOPT" in past) and "END" not in past


def is_suspended(past):
    return past.count("SUSPEND") > past.count("RESUME") and "END" not in past


def test_every_event_in_every_state_of_a_container():
    tried, histories = set(), [()]
    for past in histories:
        for event in ContainerEvent:
            container, history = container_after(past), (*past, event)
            before = container.state
            tried.add((type(before), event))
            if not may_follow(past, event):
                with pytest.raises(InvalidTransition, match=f"{CONTAINER_ID} .* {type(before).__name__} on {event}"):
                    container.transition(event, **DETAILS.get(event, {}))
                assert container.state is before
                continue
            container.transition(event, **DETAILS.get(event, {}))
            is_stopping = "STOP" in history and "END" not in history
            assert type(container.state) is CONTAINER_TRANSITIONS.entries[type(before), event]
            assert not container.is_uncollected
            assert container.was_reported == was_reported(history)
            assert container.suspension is (VICTIM if is_suspended(history) else None)
            assert (container.is_stopping, container.grace) == (is_stopping, 7 if is_stopping else None)
            assert container.stop_reason is (EXITED if "END" in history else STOPPED if is_stopping else None)
            if len(history) < 6:
                histories.append(history)
    assert tried == set(itertools.product(typing.get_args(ContainerState), ContainerEvent))


def test_every_event_in_every_state_of_an_application():
    results = {
        AppEvent.REGISTER: AppState.RUNNING,
        AppEvent.RETRY: AppState.ACCEPTED,
        AppEvent.FINISH: AppState.FINISHED,
        AppEvent.FAIL: AppState.FAILED,
        AppEvent.KILL: AppState.KILLED,
    }
    for state, event in itertools.product(AppState, AppEvent):
        application = Application(Submission(id=APP_ID, user="ann"), 0.0, "root.default", state=state)
        if state is AppState.RUNNING or (state is AppState.ACCEPTED and event is not AppEvent.FINISH):
            application.transition(event)
            assert application.state is results[event] is APP_TRANSITIONS.entries[state, event]
        else:
            with pytest.raises(InvalidTransition, match=f"{APP_ID} .* {state} on {event}"):
                application.transition(event)
            assert application.state is state
