"""The configurations to compare: each file, with each combination of the values given for some settings."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from yarn_common.config.load import from_data, load
from yarn_common.config.settings.model import Config
from yarn_common.config.writers.export import to_yaml
from yarn_common.documents.yaml_file import parse_yaml, without_version
from yarn_common.errors import InvalidInput

MAX_VARIANTS = 12


class Variant(NamedTuple):
    name: str
    config: Config


def variants(paths: Sequence[Path], settings: Sequence[tuple[str, str]]) -> list[Variant]:
    """The configurations to compare: each file with each combination of the settings' values.

    A setting is the dotted path of a key in treadle.yaml, and its values with commas between.
    """
    choices = [[(key, value.strip()) for value in values.split(",")] for key, values in settings]
    combinations = list(itertools.islice(itertools.product(*choices), MAX_VARIANTS + 1))
    if len(combinations) * max(1, len(paths)) > MAX_VARIANTS:
        raise InvalidInput(f"At most {MAX_VARIANTS} configurations are compared at once. Give fewer files or values.")
    varied = {key for (key, _), each in zip(settings, choices, strict=True) if len(each) > 1}
    sources: list[Path | None] = [*paths]
    return [
        variant for path in sources or [None] for variant in _variants_of(path, combinations, varied, len(paths) > 1)
    ]


def _variants_of(
    path: Path | None, combinations: list[tuple[tuple[str, str], ...]], varied: set[str], is_named: bool
) -> Iterator[Variant]:
    base = load(path)
    base_data = without_version(parse_yaml(to_yaml(base), "the configuration").data) if combinations[0] else {}
    for combination in combinations:
        words = [f"{key.rpartition('.')[2]}={value}" for key, value in combination if key in varied]
        name = " ".join([str(path)] * (is_named or bool(path and not words)) + words) or "default"
        data = copy.deepcopy(base_data)
        try:
            for key, value in combination:
                _set(data, key, parse_yaml(f"value: {value}", key).data["value"])
            config = from_data(data) if combination else base
        except InvalidInput as error:
            raise InvalidInput(f"With {', '.join(map('='.join, combination))}: {error}") from None
        yield Variant(name, attrs.evolve(config, warnings=tuple(dict.fromkeys(base.warnings + config.warnings))))


def _set(data: dict[str, Any], key: str, value: object) -> None:
    """Sets the value at a dotted path of keys, and adds any mapping on the way that is missing."""
    *above, last = key.split(".")
    for part in above:
        data[part] = data.get(part) or {}
        if not isinstance(data := data[part], dict):
            raise InvalidInput(f"{part} has a value, and no keys beneath it.")
    data[last] = value
