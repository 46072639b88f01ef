import pytest

from rm.lifecycle.apps import app_ids, ask_limits
from rm.lifecycle.peers import am_tracker
from rm.model.bounds import MAX_ROWS
from yarn_common.errors import InvalidAsk, InvalidInput, RemoteError
from yarn_common.model.asks import Ask

LONG_RULES = [{"tags": [f"t{i}-{j}-{'x' * 40}" for j in range(20)], "max": 1} for i in range(30)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": "x" * 256}, "An ask's name has 256"),
        ({"nodes": ["x" * 256]}, "host's or rack's name has 256"),
        ({"constraints": LONG_RULES}, "rules has .* the most is 16384"),
    ],
)
def test_an_ask_with_too_much_text_is_refused(world, options, complaint):
    master = world.master()
    with pytest.raises(InvalidAsk, match=complaint):
        master.ask(**options)
    assert not master.attempt.scheduled.requests


def test_too_many_rows_in_one_call_are_refused(world):
    with pytest.raises(InvalidAsk, match=f"{MAX_ROWS + 1} asks"):
        world.master().allocate(rows=Ask().rows(1) * (MAX_ROWS + 1))


def test_only_rows_that_wait_count_against_the_bound(world, monkeypatch):
    monkeypatch.setattr(ask_limits, "MAX_ROWS", 4)
    master, ask = world.master(), Ask(nodes=["a", "b"])
    for _ in range(5):
        master.allocate(rows=ask.rows(1))
    with pytest.raises(InvalidAsk, match="would have 6 asks waiting"):
        master.allocate(rows=ask.rows(2))
    master.allocate(rows=ask.rows(1, 0))
    master.allocate(rows=ask.rows(2))
    assert [key.request_id for key in master.attempt.scheduled.requests] == [2]


def test_the_blacklist_is_bounded(world, monkeypatch):
    monkeypatch.setattr(ask_limits, "MAX_BLACKLISTED", 2)
    master = world.master()
    master.allocate(blacklist_add=["a", "b"])
    master.allocate(blacklist_add=["b"])
    with pytest.raises(InvalidInput, match="3 blacklisted"):
        master.allocate(blacklist_add=["c"])


def test_the_containers_that_an_am_names_are_bounded_over_all_calls(world, monkeypatch):
    monkeypatch.setattr(am_tracker, "MAX_HELD", 1)
    world.add_node()
    master = world.master()
    named = [(container.id, "n1") for container in master.start()]
    master.allocate(held=named)
    with pytest.raises(InvalidInput, match="2 containers of earlier"):
        master.allocate(held=named)


def test_taking_ids_pushes_out_only_ones_own(world, monkeypatch):
    monkeypatch.setattr(app_ids, "MAX_KEPT", 2)
    others, own = world.submission(user="bob"), world.submission()
    world.submission(), world.submission()
    world.applications.submit(others)
    with pytest.raises(RemoteError, match="did not issue"):
        world.applications.submit(own)
