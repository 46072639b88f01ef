"""Tells one start of the RM from every other, so that no id is issued twice."""

import attrs

from rm.store.journal import Journal, RecordKind


@attrs.frozen
class Start:
    """What one start of the RM puts in the ids that it issues."""

    timestamp: int  # In application ids. Milliseconds since the Unix epoch, but never repeated.
    epoch: int  # In container ids.


STARTS = RecordKind("starts", Start)


def next_start(journal: Journal, wall_time: float) -> Start:
    """Records this start of the RM in the journal, with a later timestamp and epoch than any before it."""
    last = journal.load(STARTS).get("last", Start(0, -1))
    start = Start(max(round(wall_time * 1000), last.timestamp + 1), last.epoch + 1)
    journal.put(STARTS, "last", start)
    return start
