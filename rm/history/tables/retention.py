"""Deletes applications that ended long ago, or to make room, in steps that are short enough to go between others."""

from rm.history.tables.database import Database, as_json
from rm.history.tables.entries import GapEntry

HIGH_WATER = 0.9  # Of the record's room. Above it, applications are deleted before their time.
ROWS_AT_ONCE = 5000
APPLICATIONS_AT_ONCE = 200

_DISCARDED = "app IN (SELECT app FROM discarded)"
_KEY_OF = {"tries": "change", "verdicts": "change", "sets": "rowid", "tasks": "app, place, last", "nodes": "app, name"}


def prune(db: Database, oldest: float, room: int) -> bool:
    """Takes one step towards a record with nothing that ended before `oldest`, and within `room` bytes.

    Returns whether there may be more to do.
    """
    with db.transaction():
        if db.value("SELECT app FROM discarded"):
            _delete_discarded_rows(db)
            return True
        if expired := _oldest(db, "finish_time < ?", oldest):
            _discard(db, expired)
            return True
        db.execute("DELETE FROM gaps WHERE application = '' AND until < ?", oldest)
        excess = db.size() - int(room * HIGH_WATER)
        return _delete_preemptions(db, oldest) or (excess > 0 and _make_room(db, excess))


def may_be_pruned(db: Database, finish_time: float | None) -> bool:
    """Whether an application that is not in the file may once have been."""
    return finish_time is not None and round(finish_time, 3) <= (db.fact("pruned-until") or 0)


def pruned_gap(app_id: str) -> GapEntry:
    why = "The record of its tasks was deleted, under resourcemanager.history-retention or history-size."
    return GapEntry(f"{app_id}-pruned", app_id, 0, 0, why)


def _oldest(db: Database, test: str, value: object) -> list[list[int]]:
    """Returns the time of ending, the key and the size of the applications that ended first and pass a test."""
    source = "applications INDEXED BY applications_by_end JOIN tallies USING (app)"
    rest = f"FROM {source} WHERE finish_time IS NOT NULL AND {test} ORDER BY finish_time LIMIT {APPLICATIONS_AT_ONCE}"
    return sorted(db.select(("finish_time", "app", "size"), rest, value))


def _make_room(db: Database, excess: int) -> bool:
    """Discards the oldest applications of the user whose ended ones take the most, so no one crowds out another."""
    heaviest = db.value(
        "SELECT user FROM applications INDEXED BY applications_by_end JOIN tallies USING (app) "
        "WHERE finish_time IS NOT NULL GROUP BY user ORDER BY sum(size) DESC LIMIT 1"
    )
    chosen = []
    for row in _oldest(db, "user IS ?", heaviest):
        chosen.append(row)
        if (excess := excess - row[2]) <= 0:
            break
    if chosen:
        _discard(db, chosen)
    return bool(chosen)


def _discard(db: Database, chosen: list[list[int]]) -> None:
    """Takes applications out of sight at once. Their other rows, which may be millions, follow in later steps."""
    db.execute("INSERT INTO discarded SELECT value FROM json_each(?)", as_json(row[1] for row in chosen))
    ids = f"(SELECT id FROM applications WHERE {_DISCARDED})"
    db.execute(f"DELETE FROM gaps WHERE application IN {ids}")
    kept_taker = f"SELECT 1 FROM applications WHERE id = taker AND NOT {_DISCARDED}"
    db.execute(f"DELETE FROM preemptions WHERE loser IN {ids} AND NOT EXISTS ({kept_taker})")
    db.execute(f"DELETE FROM applications WHERE {_DISCARDED}")
    db.execute(f"DELETE FROM tallies WHERE {_DISCARDED}")
    db.set_fact("pruned-until", max(db.fact("pruned-until") or 0, chosen[-1][0]))


def _delete_discarded_rows(db: Database) -> None:
    left = ROWS_AT_ONCE
    for table, key in _KEY_OF.items():
        left -= db.execute(
            f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {_DISCARDED} LIMIT ?)", left
        )
        if not left:
            return
    db.execute("DELETE FROM discarded")


def _delete_preemptions(db: Database, before: float) -> bool:
    oldest = f"SELECT change FROM preemptions WHERE time < ? ORDER BY time LIMIT {ROWS_AT_ONCE}"
    return db.execute(f"DELETE FROM preemptions WHERE change IN ({oldest})", before) == ROWS_AT_ONCE
