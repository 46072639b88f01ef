import threading

import pytest
import pytest_twisted
from twisted.internet import defer

from rm.store.interface import StoreFailing, StoreFenced
from rm.store.journal import Journal
from rm.store.starts import STARTS, Start
from rm.store.writer import StoreWriter


class SlowStore:
    def __init__(self, fault=None):
        self.fault, self.writes, self.is_closed = fault, [], False
        self.may_write = threading.Event()

    def write(self, batch):
        assert threading.current_thread() is not threading.main_thread()
        self.may_write.wait(60)
        if self.fault:
            raise self.fault
        self.writes.append(sorted(batch))

    def close(self):
        self.is_closed = True


def make(store, **hooks):
    from twisted.internet import reactor

    journal = Journal({})
    return journal, StoreWriter(reactor, store, journal, lambda: None, **hooks)


@pytest_twisted.ensureDeferred
async def test_what_piles_up_is_written_together_and_before_it_stops():
    journal, writer = make(store := SlowStore())
    for name in "abc":
        journal.put(STARTS, name, Start(1, 1))
        writer.kick()
    store.may_write.set()
    await writer.stop()
    assert store.writes == [["starts/a"], ["starts/b", "starts/c"]] and store.is_closed


@pytest.mark.parametrize("fault", [StoreFailing("full"), StoreFenced("taken over")])
@pytest_twisted.ensureDeferred
async def test_a_failure_reaches_the_waiter_and_it_can_still_stop(fault):
    fenced = []
    journal, writer = make(store := SlowStore(fault), on_fenced=fenced.append)
    store.may_write.set()
    journal.put(STARTS, "a", Start(1, 1))
    with pytest.raises(type(fault)):
        await writer.flush()
    await writer.stop()
    assert fenced == [fault] * isinstance(fault, StoreFenced) and store.is_closed


@pytest_twisted.ensureDeferred
async def test_no_one_is_told_that_a_fenced_write_failed_since_it_may_have_taken_effect():
    told, fenced = [], defer.Deferred()
    journal, writer = make(store := SlowStore(StoreFenced("taken over")), on_fenced=lambda _: fenced.callback(None))
    journal.put(STARTS, "a", Start(1, 1))
    journal.when_durable(lambda: told.append("stored"), told.append)
    writer.kick()
    store.may_write.set()
    await fenced
    await writer.stop()
    assert not told
