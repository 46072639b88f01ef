"""Prints a listing as its rows come, however many there are."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from treadle.cli.shared.parsing import Args
from treadle.cli.shared.terminal import Column, note, print_table
from yarn_common.documents.codec import unstructure
from yarn_common.errors import RecordIncomplete

T = TypeVar("T")


def print_listing(
    args: Args,
    columns: Sequence[Column],
    records: Iterable[T],
    nothing: str,
    plain: Callable[[T], object] = unstructure,
) -> None:
    """Prints records as a table, or `nothing` if there are none. With `--json` it prints what `plain` makes of them.

    A gap in the RM's record is raised after the last. After any other error the JSON is left open, so that no program
    takes it for the whole.
    """
    gaps: list[RecordIncomplete] = []

    def all_there_are() -> Iterator[T]:
        try:
            yield from records
        except RecordIncomplete as gap:
            gaps.append(gap)

    rest = all_there_are()
    first = list(itertools.islice(rest, 1))
    if args.json:
        _print_json_list(map(plain, itertools.chain(first, rest)))
    elif first:
        print_table(columns, itertools.chain(first, rest))
    elif not gaps:
        note(nothing)
    if gaps:
        raise gaps[0]


def _print_json_list(items: Iterable[object]) -> None:
    """Prints a list with each item on a line."""
    import json

    before, end = "[\n", "[]"
    for item in items:
        print(before + json.dumps(item), end="")
        before, end = ",\n", "\n]"
    print(end)
