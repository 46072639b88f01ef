"""Ends what is recorded as unfinished when the RM knows that it is not. A real end that comes later replaces that."""

from rm.history.tables import conversions
from rm.history.tables.database import Database
from rm.history.tables.entries import ApplicationEntry, Entries, TryEntry
from rm.history.tables.merging import merge

AT_ONCE = 500


def close_stale(db: Database, before: tuple[int, int], now: float, room: int) -> bool:
    """Ends some of what was last recorded, as unfinished, before a term and serial number. Says if there was any."""
    entries = Entries()
    rest = f"FROM applications WHERE finish_time IS NULL AND (term, serial) < (?, ?) LIMIT {AT_ONCE}"
    for entry in map(ApplicationEntry._make, db.select(ApplicationEntry._fields, rest, *before)):
        entries.applications.append(conversions.presumed_ended(entry, now))
    columns = ["applications.id", *(f"tries.{name}" for name in TryEntry._fields[1:])]
    rest = f"""
        FROM tries INDEXED BY tries_open CROSS JOIN applications USING (app)
        WHERE is_open AND (tries.term, tries.serial) < (?, ?) LIMIT {AT_ONCE}"""
    for row in db.select(columns, rest, *before):
        entries.tries.append(conversions.presumed_lost(TryEntry._make(row), now))
    if not (entries.applications or entries.tries):
        return False
    with db.transaction():
        merge(db, entries, room)
    return True
