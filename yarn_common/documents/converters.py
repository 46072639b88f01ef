"""Converters for attrs fields that take the forms in which people write them, in YAML or in Python."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from yarn_common.base.units import Seconds, parse_duration
from yarn_common.documents.codec import structure
from yarn_common.errors import InvalidInput, shown

T = TypeVar("T")


def duration(value: object) -> Seconds | None:
    """Reads a duration that may be absent."""
    return None if value is None else parse_duration(value)


def texts(value: object, check: Callable[[str], object] = str, limit: int = 100_000) -> tuple[str, ...]:
    """Reads one text or a list of them, and drops repeats. `check` raises for one that is wrong."""
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if len(items) > limit:
        raise InvalidInput(f"The list has {len(items)} items; the limit is {limit}.")
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int | float) or not str(item).strip():
            raise InvalidInput(f"Expected text or a list of text, not {shown(item)}.")
        check(str(item).strip())
    return tuple(dict.fromkeys(str(item).strip() for item in items))


def records(value: object, cls: type[T], limit: int) -> tuple[T, ...]:
    """Reads one record or a list of them, each given as an instance of `cls` or as a mapping."""
    items = [value] if isinstance(value, Mapping | cls) else value
    if isinstance(items, list | tuple):
        if len(items) > limit:
            raise InvalidInput(f"The list has {len(items)} items; the limit is {limit}.")
        if all(isinstance(item, cls) for item in items):
            return tuple(items)
    return structure(items, tuple[cls, ...])  # type: ignore[valid-type]
