"""Messages, JSON and tables. Text from users never reaches the terminal as a control sequence."""

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

# Control characters, line separators, and those that turn the direction of the text.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_GAP = 2
_MIN_FREE_TEXT = 16
_BATCH = 500  # Rows that are measured, and then printed, together.


class Column(NamedTuple):
    """A column of a table: its title, and how to get its cell from a record."""

    title: str
    value: Callable[[Any], object]
    spare: int = 0  # In a narrow window, the columns with the highest figure are left out first.
    free_text: bool = False  # May be cut short to fit the window.
    optional: bool = False  # Left out if all its cells are known to be empty.


def safe(text: object) -> str:
    """Returns text as one line, with anything that a terminal would act on spelled out."""
    if (text := str(text)).isascii() and text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda match: match[0].encode("unicode_escape").decode(), text)


def safe_lines(text: str) -> str:
    """Returns text as `safe` does, but keeps its line breaks."""
    return "\n".join(safe(line.rstrip("\r").expandtabs()) for line in text.split("\n"))


def note(text: str) -> None:
    """Prints a message for the user on standard error."""
    with contextlib.suppress(OSError):  # There is nowhere left to complain.
        print(f"treadle: {safe_lines(text)}", file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def print_json(record: object) -> None:
    import json

    from yarn_common.documents.codec import unstructure

    print(json.dumps(unstructure(record), indent=2))


def print_table(columns: Sequence[Column], records: Iterable[object]) -> None:
    """Prints records as a table that fits the terminal. In a pipe, every column is printed in full."""
    import shutil

    is_terminal = sys.stdout.isatty()
    lines = table_lines(columns, records, shutil.get_terminal_size().columns if is_terminal else None)
    print(bold(next(lines)) if is_terminal else next(lines))
    for line in lines:
        print(line)


def table_lines(columns: Sequence[Column], records: Iterable[object], room: int | None) -> Iterator[str]:
    """Yields the titles, then a line for each record, no wider than `room`.

    The first records decide which columns there are. In a long table, later ones may widen them.
    """
    records = iter(records)
    batch = list(itertools.islice(records, _BATCH))
    if len(batch) < _BATCH:
        columns = [each for each in columns if not each.optional or any(map(each.value, batch))]
    rows = [[column.title for column in columns], *(_cells(columns, record) for record in batch)]
    widths = [0] * len(columns)
    while rows:
        widths = [max(width, *map(_width, cells)) for width, *cells in zip(widths, *rows, strict=True)]
        kept = dict(enumerate(widths)) if room is None else _fit(columns, widths, room)
        for row in rows:
            line = (" " * _GAP).join(_padded(row[index], width) for index, width in kept.items())
            yield shortened(line.rstrip(), room)
        columns, widths = [columns[index]._replace(spare=0) for index in kept], [widths[index] for index in kept]
        rows = [_cells(columns, record) for record in itertools.islice(records, _BATCH)]


def _cells(columns: Sequence[Column], record: object) -> list[str]:
    values = (column.value(record) for column in columns)
    return ["-" if value is None or value == "" else safe(value) for value in values]


def shortened(text: str, room: int | None) -> str:
    if room is None or _width(text) <= room:
        return text
    from rich.cells import set_cell_size

    mark = "\u2026" if "utf" in (sys.stdout.encoding or "").lower() else "~"
    return set_cell_size(text, max(0, room - 1)) + mark


def bold(text: str) -> str:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if is_plain else f"\x1b[1m{text}\x1b[0m"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(text: str, width: int) -> str:
    text = shortened(text, width)
    return text + " " * (width - _width(text))


def _fit(columns: Sequence[Column], widths: list[int], room: int) -> dict[int, int]:
    """Drops and narrows columns to fit `room`, and returns the width of each that is kept, by its index."""
    kept = {
        index: min(width, _MIN_FREE_TEXT) if column.free_text else width
        for index, (column, width) in enumerate(zip(columns, widths, strict=True))
    }

    def left() -> int:
        return room + _GAP - sum(width + _GAP for width in kept.values())

    while left() < 0 and columns[sparest := max(kept, key=lambda index: columns[index].spare)].spare:
        del kept[sparest]
    for index in kept:
        if columns[index].free_text:
            kept[index] = min(widths[index], max(len(columns[index].title), kept[index] + left()))
    return kept
