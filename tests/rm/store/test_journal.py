import re

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm.store.interface import MAX_IN_ONE_WRITE, MAX_WRITE, StoreDamaged, StoreFailing, StoreTooNew
from rm.store.journal import Journal, RecordKind


@attrs.frozen
class Note:
    text: str


NOTES = RecordKind("notes", Note)


def merged(batches):
    return {key: value for batch in batches for key, value in batch.items()}


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_any_name_and_text_come_back_under_a_plain_key(notes):
    journal = Journal({})
    for name, text in notes.items():
        journal.put(NOTES, name, Note(text))
    records = merged(journal.take())
    assert all(re.fullmatch(r"notes/[\w.~%-]+", key, re.ASCII) for key in records)
    assert Journal(records).load(NOTES) == {name: Note(text) for name, text in notes.items()}


def test_a_waiter_is_told_only_when_all_before_it_is_written():
    journal, told = Journal({}), []
    journal.when_durable(lambda: told.append(0))
    journal.put(NOTES, "a", Note("1"))
    assert journal.take()
    journal.when_durable(lambda: told.append(1))
    journal.put(NOTES, "a", Note("2"))
    journal.when_durable(lambda: told.append(2))
    assert told == [0] and not journal.take()
    journal.written()
    assert told == [0, 1] and journal.is_pending(NOTES, "a")
    journal.take(), journal.written()
    assert told == [0, 1, 2] and journal.is_durable


def test_a_failed_write_is_taken_again_under_later_changes():
    journal, told, full = Journal({}), [], StoreFailing("full")
    journal.put(NOTES, "a", Note("old")), journal.put(NOTES, "b", Note("kept"))
    journal.when_durable(lambda: told.append("patient"))
    journal.when_durable(lambda: told.append("never"), told.append)
    journal.take()
    journal.delete(NOTES, "a")
    journal.failed(full)
    journal.when_durable(lambda: told.append("never"), told.append)
    assert merged(journal.take()) == {"notes/a": None, "notes/b": NOTES.encode(Note("kept"))}
    journal.written()
    assert told == [full, full, "patient"] and not journal.trouble


@pytest.mark.parametrize(("count", "size"), [(600, 1), (5, 400_000)])
def test_no_write_is_too_large_for_zookeeper(count, size):
    journal = Journal({})
    for number in range(count):
        journal.put(NOTES, str(number), Note("x" * size))
    batches = journal.take()
    assert len(merged(batches)) == count
    assert all(len(each) <= MAX_IN_ONE_WRITE and sum(map(len, each.values())) <= MAX_WRITE for each in batches)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (b'{"version":2,"novel":1}', StoreTooNew),
        (b'{"version":1,"novel":1}', StoreDamaged),
        (b'{"text":""}', StoreDamaged),
        (b"[]", StoreDamaged),
        (b"\xff", StoreDamaged),
    ],
)
def test_a_record_that_cannot_be_read_is_named(value, error):
    with pytest.raises(error, match="notes/a"):
        Journal({"notes/a": value}).load(NOTES)
