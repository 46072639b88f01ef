"""What the RM does when it is short of time."""

import pytest
from twisted.internet import task

from rm.runtime.heartbeat_backoff import MAX_STRETCH, HeartbeatBackoff
from rm.runtime.long_poll import MAX_HOLD, TOLD_AT_ONCE, LongPolls
from rm.runtime.waiting_room import WaitingRoom


class Gauge:
    def __init__(self, value):
        self.value = value

    def __call__(self):
        return self.value


def with_news(world):
    master = world.master()
    master.attempt.unmet.append(None)
    return master.attempt


@pytest.fixture
def room():
    return WaitingRoom(task.Clock())


def test_a_busy_rm_holds_an_ams_news_for_a_bounded_time_and_never_a_nodes(world, room):
    node, attempt, news = world.add_node().tracked, with_news(world), LongPolls(room, Gauge(1.0))
    node.ended_applications.append(attempt.application.id)
    for_node, for_master = room.wait(node), room.wait(attempt)
    news.add(node), news.add(attempt)
    assert news.answer(0) and for_node.called and not for_master.called
    news.add(attempt)
    assert news.answer(MAX_HOLD - 0.01) and not for_master.called
    assert news.answer(MAX_HOLD) is None and for_master.called


def test_held_news_goes_out_a_little_at_a_time_once_there_is_room(world, room):
    world.add_node()
    attempts, news = [with_news(world) for _ in range(TOLD_AT_ONCE + 2)], LongPolls(room, utilization := Gauge(1.0))
    calls = [room.wait(attempt) for attempt in attempts]
    for attempt in attempts:
        news.add(attempt)
    news.answer(0)
    attempts[0].unmet.clear()  # Its own heartbeat has fetched it.
    utilization.value = 0.5
    assert news.answer(0.1) and sum(call.called for call in calls) == TOLD_AT_ONCE
    assert news.answer(0.11) is None and [call.called for call in calls] == [False] + [True] * (TOLD_AT_ONCE + 1)


def test_heartbeats_thin_out_only_while_calls_wait_unread():
    backoff, ticks = HeartbeatBackoff(backlog := Gauge(0.001), utilization := Gauge(1.0)), iter(range(1, 1000))

    def after(seconds):
        for _ in range(seconds * 10):
            backoff.adjust(next(ticks) / 10)
        return backoff.stretch

    assert after(2) == 1
    backlog.value = 0.5
    assert after(2) == MAX_STRETCH
    backlog.value = 0.001
    assert after(2) == MAX_STRETCH
    utilization.value = 0.5
    assert 1 < after(1) < MAX_STRETCH
    assert after(5) == 1
