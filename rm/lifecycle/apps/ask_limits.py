"""Keeps an attempt's asks and blacklist within the figures in `rm.model.bounds`."""

from collections.abc import Sequence

from rm.model.bounds import MAX_BLACKLISTED, MAX_NAME, MAX_ROWS, MAX_RULES, check_count, check_length
from rm.model.provenance import write_provenance
from rm.model.state import Attempt
from yarn_common.errors import InvalidAsk, InvalidInput
from yarn_common.model.asks import Row
from yarn_common.model.rules import NO_RULES


def check_rows(rows: Sequence[Row]) -> None:
    """Raises `InvalidAsk` if one call has too many rows, or a row has too much text."""
    try:
        check_count("asks, counting each host and rack that one names", len(rows), MAX_ROWS)
        for row in rows:
            check_length("A host's or rack's name", row.place, MAX_NAME)
            if row.rules is not NO_RULES:
                check_length("An ask's name", row.rules.name, MAX_NAME)
                check_length("The text of an ask's rules", write_provenance(row.rules, ""), MAX_RULES)
    except InvalidInput as error:
        raise InvalidAsk(str(error)) from None


def check_waiting(attempt: Attempt, rows: Sequence[Row]) -> None:
    """Raises `InvalidAsk` if these rows would leave an attempt with too many waiting.

    The waiting rows are counted only when the attempt has sent enough to be near the bound.
    """
    if attempt.rows_at_most + len(rows) <= MAX_ROWS:
        attempt.rows_at_most += len(rows)
        return
    waiting = attempt.waiting_rows()
    before = len(waiting)
    for row in rows:
        (waiting.add if row.count else waiting.discard)((row.key, row.place))
    if len(waiting) > max(before, MAX_ROWS):
        raise InvalidAsk(
            f"The application would have {len(waiting)} asks waiting, counting each host and rack that one "
            f"names; the most is {MAX_ROWS}. Use `count` for containers that are alike."
        )
    attempt.rows_at_most = max(before, len(waiting))


def check_blacklist(attempt: Attempt, added: Sequence[str]) -> None:
    """Raises if a name is too long, or if these names would make an attempt's blacklist too long."""
    for name in added:
        check_length("A blacklisted name", name, MAX_NAME)
    listed = attempt.blacklist
    check_count("blacklisted names", len(listed) + len(set(added) - listed), MAX_BLACKLISTED)
