"""The policy for finding the leader, with no sockets and no clock."""

import pytest

from yarn_common.errors import Unreachable
from yarn_common.rpc.leader import MAX_PAUSE, Leader, LeaderSearch, Standby

AWAY, STANDS_BY = Unreachable("No answer."), Standby("It stands by.")


def search_in_vain(leader, error, **patience):
    """Each try's host and the pause that followed it, and the error with which the search gave up."""
    search, now, tries = LeaderSearch(leader, **patience), 0.0, []
    with pytest.raises(Unreachable) as gave_up:
        for _ in range(1000):
            address = leader.address
            search.note_failure(address, error)
            tries.append([address.host, 0])
            tries[-1][1] = pause = search.move_on(address, now)
            now += pause
    return tries, str(gave_up.value)


def test_with_no_patience_each_rm_is_tried_once_from_the_best_guess():
    leader = Leader.parse("a:1,b:1,c:1")
    leader.move_on_from(leader.address)
    tries, why = search_in_vain(leader, STANDS_BY)
    assert tries == [["b", 0], ["c", 0], ["a", 0]]
    assert why == "b:1: It stands by; c:1: It stands by; a:1: It stands by"


def test_pauses_come_between_rounds_and_use_up_the_patience():
    tries, _ = search_in_vain(Leader.parse("a:1,b:1"), AWAY, patience=10)
    assert all((pause > 0) == (host == "b") for host, pause in tries[:-1])
    assert 10 - MAX_PAUSE < sum(pause for _, pause in tries) <= 10


@pytest.mark.parametrize(("error", "waits"), [(AWAY, False), (STANDS_BY, True)])
def test_only_a_standby_is_a_reason_to_wait_for_an_election(error, waits):
    tries, _ = search_in_vain(Leader.parse("a:1,b:1"), error, election_patience=10)
    assert (len(tries) > 2) == waits


def test_two_calls_that_fail_together_move_on_once():
    leader = Leader.parse("a:1,b:1,c:1")
    failed = leader.address
    for search in (LeaderSearch(leader), LeaderSearch(leader)):
        search.move_on(failed, 0)
    assert leader.address.host == "b"
