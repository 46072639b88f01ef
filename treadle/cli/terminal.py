"""Messages, JSON and tables. Text from users never reaches the terminal as a control sequence."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

# Control characters, line separators, and those that turn the direction of the text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = 2
_LEAST_FREE_TEXT = 16


class Column(NamedTuple):
    title: str
    value: Callable[[Any], object]
    spare: int = 0  # In a narrow window, the columns with the highest figure are left out first.
    free_text: bool = False  # May be cut short to fit the window.


def safe(text: object) -> str:
    """One line, with anything that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def safe_lines(text: str) -> str:
    return "\n".join(safe(line.rstrip("\r").expandtabs()) for line in text.split("\n"))


def note(text: str) -> None:
    with contextlib.suppress(OSError):  # There is nowhere left to complain.
        print(f"treadle: {safe_lines(text)}", file=sys.stderr, flush=True)


def print_json(record: object) -> None:
    import json

    from yarn_common.documents import unstructure

    print(json.dumps(unstructure(record), indent=2))


def print_table(columns: Sequence[Column], records: Iterable[object]) -> None:
    """In a pipe, every column in full and nothing but spaces between them."""
    from rich.cells import cell_len

    rows = [[column.title for column in columns]]
    for record in records:
        values = (column.value(record) for column in columns)
        rows.append(["-" if value is None or value == "" else safe(value) for value in values])
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    if sys.stdout.isatty():
        _print_fitted(columns, rows, widths)
        return
    for row in rows:
        cells = (cell + " " * (width + _GAP - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        print("".join(cells).rstrip())


def _print_fitted(columns: Sequence[Column], rows: list[list[str]], widths: list[int]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console()
    fitted = _fit(columns, widths, console.width)
    for row in rows:
        cells = [Text(row[index]) for index in fitted]
        for cell, width in zip(cells, fitted.values(), strict=True):
            cell.truncate(width, overflow="ellipsis", pad=True)
        line = Text(" " * _GAP).join(cells)
        line.rstrip()
        console.print(line, style="bold" if row is rows[0] else None, no_wrap=True, overflow="ellipsis")


def _fit(columns: Sequence[Column], widths: list[int], room: int) -> dict[int, int]:
    """The width of each column that is kept, by its index."""
    kept = {
        index: min(width, _LEAST_FREE_TEXT) if column.free_text else width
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
