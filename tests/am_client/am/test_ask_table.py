import random
from collections import Counter

import pytest

from am_client import Ask, AskRefused, Exited, ExitReason, Granted
from am_client.am.ask_table import AllocateReply, AskTable
from yarn_common.base.ids import Address, ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.errors import InvalidAsk
from yarn_common.model.asks import ANYWHERE
from yarn_common.model.records import Container, ContainerStatus, ExitStatus, Token

HUGE = {"memory": "1024GiB"}


class ModelRm:
    """Hadoop's rules for allocate: totals overwrite, a repeat is replayed, and a bad ask fails the whole call."""

    def __init__(self):
        self.made, self.alive = 0, {}
        self.restart()

    def restart(self):
        for container in getattr(self, "uncollected", ()):
            self.alive.pop(container.id, None)
        self.pending, self.blacklist, self.uncollected, self.last = Counter(), set(), [], AllocateReply(response_id=0)
        self.exits = getattr(self, "exits", [])

    def grant(self, key):
        self.pending[key] -= 1
        self.made += 1
        id = ContainerId(AttemptId(ApplicationId(1, 1), 1), self.made)
        self.alive[id] = Container(id, "n1", Address("n1", 1), Resources(4096, 1), key, Token(b"", b"", ""))
        self.uncollected.append(self.alive[id])

    def grant_all(self):
        for key in list(self.pending.elements()):
            self.grant(key)

    def end(self, id, status):
        if self.alive.pop(id, None):
            self.exits.append(ContainerStatus(id, True, status))

    def allocate(self, call):
        if call.response_id + 1 == self.last.response_id:
            return self.last
        assert call.response_id == self.last.response_id
        if any(row.size.memory_mib > 65536 for row in call.rows):
            raise InvalidAsk("too big")
        for row in call.rows:
            if row.place == ANYWHERE:
                self.pending[row.key] = row.count
        for id in call.release:
            self.end(id, ExitStatus.ABORTED)
        self.blacklist = (self.blacklist | set(call.blacklist_add)) - set(call.blacklist_remove)
        self.last = AllocateReply(response_id=call.response_id + 1, granted=self.uncollected, exits=self.exits)
        self.uncollected, self.exits = [], []
        return self.last


def exchange(table, rm):
    try:
        table.answered(rm.allocate(table.call()))
    except InvalidAsk as error:
        table.refused(error)


def settle(table, rm):
    for _ in range(200):
        exchange(table, rm)
        rm.grant_all()
        if not (table.has_news or rm.uncollected or rm.exits):
            return
    raise AssertionError("The conversation never ends.")


def events(table):
    found = []
    while table.has_events:
        try:
            found.append(table.next_event())
        except AskRefused as refusal:
            found.append(refusal)
    return found


def test_a_restated_ask_and_a_lost_reply_give_exactly_what_was_asked_for():
    table, rm = AskTable(), ModelRm()
    request = table.add(Ask(count=10))
    exchange(table, rm)
    for _ in range(6):
        rm.grant(request.key)
    table.resize(request, 9)
    table.resize(request, 10)
    rm.allocate(table.call())  # Its reply is lost.
    rm.grant_all()
    settle(table, rm)
    first = events(table)
    assert [type(event) for event in first] == [Granted] * 10
    assert rm.made > 10 and len(rm.alive) == 10

    rm.end(first[0].container.id, 1)
    settle(table, rm)
    table.resize(request, 11)
    settle(table, rm)
    assert [type(event) for event in events(table)] == [Exited, Granted]
    assert len(rm.alive) == 10 and not +rm.pending


def test_a_call_is_repeated_unchanged_until_it_is_answered():
    table = AskTable()
    table.add(Ask())
    call = table.call()
    late = table.add(Ask())
    assert table.call() == call
    table.answered(AllocateReply(response_id=1))
    assert (table.call().response_id, [row.key for row in table.call().rows]) == (1, [late.key])


def test_a_plain_grant_needs_no_answer():
    table, rm = AskTable(), ModelRm()
    request = table.add(Ask(count=2))
    exchange(table, rm)
    rm.grant(request.key)
    exchange(table, rm)
    assert request.outstanding == 1 and not table.has_news


def test_only_the_refused_asks_fail():
    table, rm = AskTable(), ModelRm()
    requests = [table.add(Ask(resources=HUGE if n in (3, 17) else {})) for n in range(20)]
    settle(table, rm)
    seen = events(table)
    assert [e.request for e in seen if isinstance(e, AskRefused)] == [requests[3], requests[17]]
    assert sum(isinstance(e, Granted) for e in seen) == 18


def test_cancelling_takes_back_grants_that_were_not_yet_seen():
    table, rm = AskTable(), ModelRm()
    request = table.add(Ask(count=5))
    settle(table, rm)
    kept = table.next_event()
    table.resize(request, 0)
    settle(table, rm)
    assert events(table) == [] and list(rm.alive) == [kept.container.id]
    assert (request.count, request.granted) == (1, 1)


@pytest.mark.parametrize(
    ("status", "reason"),
    [(0, "succeeded"), (3, "failed"), (-100, "lost"), (-102, "preempted"), (-104, "out-of-memory"),
     (-105, "stopped"), (-1000, "launch-failed")],
)  # fmt: skip
def test_exit_reasons(status, reason):
    assert ExitReason.of(status) == reason


@pytest.mark.parametrize("seed", range(150))
def test_random_conversations_end_with_the_books_balanced(seed):
    rng, table, rm = random.Random(seed), AskTable(), ModelRm()
    requests, held, seen, blacklist = [table.add(Ask())], {}, Counter(), set()

    def read_one():
        try:
            event = table.next_event()
        except AskRefused as refusal:
            assert refusal.request.ask.resources.memory_mib > 65536
            return
        if isinstance(event, Granted):
            assert event.container.key == event.request.key and event.container.id not in held
            held[event.container.id] = event
            seen[event.request] += 1
            assert seen[event.request] <= event.request.count
        elif event:
            del held[event.container.id]

    for _ in range(120):
        match rng.randrange(13):
            case 0:
                size = HUGE if rng.random() < 0.2 else {}
                requests.append(table.add(Ask(count=rng.randrange(6), priority=rng.randrange(2), resources=size)))
            case 1:
                table.resize(rng.choice(requests), rng.randrange(8))
            case 2 | 3 if +rm.pending:
                rm.grant(rng.choice(list(+rm.pending)))
            case 4 | 5:
                exchange(table, rm)
            case 6 if all(row.size.memory_mib <= 65536 for row in table.call().rows):
                rm.allocate(table.call())  # Its reply is lost.
            case 7 if held:
                rng.choice([table.release, lambda id: table.launch_failed(id, "no")])(rng.choice(list(held)))
            case 8 if held:
                rm.end(rng.choice(list(held)), rng.choice([0, 1, ExitStatus.PREEMPTED]))
            case 9:
                node = f"n{rng.randrange(3)}"
                table.blacklist(*(([], [node]) if node in blacklist else ([node], [])))
                blacklist ^= {node}
            case 10 if rng.random() < 0.3:
                exchange(table, rm)
                rm.restart()
                table.call()
                table.forgotten()
            case _:
                read_one()

    settle(table, rm)
    while table.has_events:
        read_one()
    assert all(seen[request] == request.count for request in requests)
    assert set(rm.alive) == set(held) and not +rm.pending and rm.blacklist == blacklist
    assert table.is_idle == (not held)


def holding_one():
    rm, table = ModelRm(), AskTable()
    table.add(Ask())
    table.answered(rm.allocate(table.call()))
    rm.grant_all()
    table.answered(rm.allocate(table.call()))
    return table, table.next_event().container


def test_a_new_rm_is_told_what_is_held_until_it_has_heard():
    table, container = holding_one()
    table.call()
    table.forgotten()
    table.add(Ask(resources=HUGE))
    table.call()
    table.refused(InvalidAsk("too big"))
    call = table.call()
    assert (call.held, call.holds_no_more) == ([(container.id, "n1")], True)
    table.answered(AllocateReply(response_id=1))
    assert not table.has_news


def test_a_grant_that_a_restart_made_void_is_lost_once_and_not_blamed_on_its_node():
    table, container = holding_one()
    table.launch_failed(container.id, f"Container {container.id} rejected as it is allocated by a previous RM")
    table.call()
    table.answered(AllocateReply(response_id=3, exits=[ContainerStatus(container.id, True, ExitStatus.ABORTED)] * 2))
    assert [event.reason for event in iter(table.next_event, None)] == [ExitReason.LOST]


def test_an_inherited_container_is_told_of_once_however_often_it_is_offered():
    (_, container), table = holding_one(), AskTable()
    table.inherit([container])
    for response_id in 1, 2:
        assert table.call().held == [(container.id, "n1")] * (response_id == 1)
        exits = [ContainerStatus(container.id, True, 0)]
        table.answered(AllocateReply(response_id=response_id, inherited=[container], exits=exits))
    assert [type(event).__name__ for event in iter(table.next_event, None)] == ["Inherited", "Exited"]
    assert table.is_idle


def test_a_late_copy_of_the_first_call_cannot_swallow_later_asks():
    rm, table = ModelRm(), AskTable()
    first = table.add(Ask())
    late = table.call()
    second = table.add(Ask())
    table.forgotten()
    rm.allocate(late)
    while table.has_news:
        table.answered(rm.allocate(table.call()))
    assert rm.pending == {first.key: 1, second.key: 1}


def test_a_late_copy_of_a_call_from_before_a_restart_is_put_right():
    rm, table = ModelRm(), AskTable()
    request = table.add(Ask())
    table.answered(rm.allocate(table.call()))
    table.resize(request, 2)
    late = table.call()
    rm.restart()
    table.forgotten()
    table.answered(rm.allocate(table.call()))
    table.resize(request, 3)
    rm.allocate(late)
    while table.has_news:
        table.answered(rm.allocate(table.call()))
    assert rm.pending == {request.key: 3}
