"""Converters for attrs fields that take the forms in which people write them, in YAML or in Python."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from yarn_common.base.units import Seconds, parse_duration
from yarn_common.documents.codec import structure
from yarn_common.errors import InvalidInput, shown

T = TypeVar("T")


def duration(written: object) -> Seconds | None:
    return None if written is None else parse_duration(written)


def texts(written: object, check: Callable[[str], object] = str, most: int = 100_000) -> tuple[str, ...]:
    """One piece of text or a list of them, without repeats. `check` raises for one that is wrong."""
    items = written if isinstance(written, list | tuple) else [] if written is None else [written]
    if len(items) > most:
        raise InvalidInput(f"The list has {len(items)} items; the limit is {most}.")
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int | float) or not str(item).strip():
            raise InvalidInput(f"Expected text or a list of text, not {shown(item)}.")
        check(str(item).strip())
    return tuple(dict.fromkeys(str(item).strip() for item in items))


def records(written: object, cls: type[T], most: int) -> tuple[T, ...]:
    """One record or a list of them, each ready-made or as a mapping."""
    items = [written] if isinstance(written, Mapping | cls) else written
    if isinstance(items, list | tuple):
        if len(items) > most:
            raise InvalidInput(f"The list has {len(items)} items; the limit is {most}.")
        if all(isinstance(item, cls) for item in items):
            return tuple(items)
    return structure(items, tuple[cls, ...])  # type: ignore[valid-type]
