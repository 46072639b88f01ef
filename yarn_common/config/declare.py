"""How a setting is declared. The loaders, the converter and the reference page all read this."""

from collections.abc import Mapping
from fractions import Fraction
from types import MappingProxyType
from typing import Any, NewType, TypeVar

import attrs

T = TypeVar("T")
SAME: Any = object()

# Amounts by resource name. Unlike in Resources, one that is left out is unset, not zero.
Amounts = NewType("Amounts", Mapping[str, int])
NO_AMOUNTS = Amounts(MappingProxyType({}))


@attrs.frozen
class Setting:
    hadoop_name: str  # A queue's settings are named after `yarn.scheduler.capacity.<path>.`
    hadoop_default: Any
    help: str
    # Seconds in one unit of a bare figure under the Hadoop name: 1/1000 for those in milliseconds.
    hadoop_unit: Fraction
    # For a queue's setting: whether an unset one takes its parent's value, or else the value of the same
    # name directly under `yarn.scheduler.capacity.`
    inherited: bool
    has_global: bool


def setting(
    default: T,
    hadoop_name: str,
    help: str,
    *,
    hadoop: Any = SAME,
    in_ms: bool = False,
    inherited: bool = False,
    has_global: bool = False,
) -> T:
    """A field whose default is Treadle's. `hadoop` is its default in Hadoop's files, where that differs."""
    declared = Setting(
        hadoop_name,
        default if hadoop is SAME else hadoop,
        help,
        Fraction(1, 1000) if in_ms else Fraction(1),
        inherited,
        has_global,
    )
    return attrs.field(default=default, metadata={Setting: declared})
