"""Records to and from plain data, with dashes in the keys: for YAML files, `--json` and the wire."""

import enum
import functools
import json
import re
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.ids import Address, ApplicationId, ContainerId
from yarn_common.resources import Resources
from yarn_common.units import MiB, Seconds, parse_duration, parse_memory

T = TypeVar("T")
KeyPath = tuple[str | int, ...]
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class InvalidDocument(InvalidInput):
    """A fault at `path`, the keys and indexes that lead to it."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


def key_of(field_name: str) -> str:
    return field_name.rstrip("_").replace("_", "-")


def structure(data: object, cls: type[T]) -> T:
    try:
        return _converter(terse=False).structure(data, cls)
    except (cattrs.BaseValidationError, ValueError, TypeError) as error:
        raise next(_faults(error, ())) from None


def unstructure(record: object, *, terse: bool = False) -> Any:
    """With `terse`, fields that have their default are left out."""
    return _converter(terse).unstructure(record)


def to_json(record: object, *, terse: bool = False) -> str:
    return json.dumps(unstructure(record, terse=terse), separators=(",", ":"))


def from_json(text: str, cls: type[T]) -> T:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not JSON: {error}") from None
    return structure(data, cls)


def _faults(error: BaseException, path: KeyPath) -> Iterator[InvalidDocument]:
    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        located, unlocated = error.group_exceptions()
        for inner, note in located:
            step = key_of(note.name) if isinstance(note, cattrs.AttributeValidationNote) else note.index
            yield from _faults(inner, (*path, step))
        for inner in unlocated:
            yield from _faults(inner, path)
    elif isinstance(error, InvalidDocument):
        yield InvalidDocument(path + error.path, error.problem)
    elif isinstance(error, KeyError):
        yield InvalidDocument(path, "This is required.")
    else:
        yield InvalidDocument(path, str(error))


def _unexpected(what: str, value: object) -> InvalidInput:
    return InvalidInput(f"Expected {what}, not {'nothing' if value is None else repr(value)[:80]}.")


def _read_bool(value: object, _: type) -> bool:
    if isinstance(value, bool | str) and (word := str(value).lower()) in TRUTH:
        return TRUTH[word]
    raise _unexpected("true or false", value)


def _read_text(value: object, _: type) -> str:
    if not isinstance(value, str | int | float):
        raise _unexpected("text", value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _expecting(kinds: type | tuple[type, ...], what: str, read: Callable[[Any, Any], Any]) -> Any:
    """cattrs would take true for 1, 1.5 for 1 and "abc" for a list of letters."""

    def hook(value: object, cls: Any) -> Any:
        if not isinstance(value, kinds) or isinstance(value, bool):
            raise _unexpected(what, value)
        return read(value, cls)

    return hook


def _read_int(value: object, _: type) -> int:
    """A template may have put it in quotes."""
    if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value.strip()):
        return int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise _unexpected("a whole number", value)
    return value


def _read_enum(value: object, cls: type[enum.Enum]) -> enum.Enum:
    try:
        return cls(value)
    except ValueError:
        choices = [str(member.value) for member in cls]
        raise InvalidInput(f"{value!r} is not known." + did_you_mean(str(value), choices)) from None


def _record_reader(cls: type, converter: cattrs.Converter) -> Any:
    keys = {key_of(field.name) for field in attrs.fields(cls)}
    overrides: dict[str, Any] = {}
    for field in attrs.fields(cls):
        # A field with a converter reads the written form itself. Calling it here locates its errors.
        convert = field.converter
        hook = (lambda value, _, convert=convert: convert(value)) if convert else None
        overrides[field.name] = override(rename=key_of(field.name), struct_hook=hook)
    read: Any = make_dict_structure_fn(cls, converter, **overrides)

    def read_strictly(data: Mapping[Any, Any], _: type) -> Any:
        for key in data:
            if key not in keys:
                raise InvalidDocument((str(key),), "This key is not known." + did_you_mean(str(key), keys))
        return read(data, cls)

    read_mapping = _expecting(Mapping, "keys with values", read_strictly)
    return lambda value, _: value if isinstance(value, cls) else read_mapping(value, cls)


def _is_mapping_type(cls: Any) -> bool:
    return get_origin(cls) is Mapping


def _is_list_type(cls: Any) -> bool:
    return get_origin(cls) is tuple and get_args(cls)[-1] is Ellipsis


@functools.cache
def _converter(terse: bool) -> cattrs.Converter:
    plain, converter = cattrs.Converter(), cattrs.Converter()

    def record_writer(cls: type) -> Any:
        overrides: dict[str, Any] = {
            field.name: override(rename=key_of(field.name), omit_if_default=terse) for field in attrs.fields(cls)
        }
        return make_dict_unstructure_fn(cls, converter, **overrides)

    def list_reader(cls: Any) -> Any:
        item_list = types.GenericAlias(list, get_args(cls)[0])
        read = converter.get_structure_hook(item_list)
        return _expecting((list, tuple), "a list", lambda value, _: tuple(read(value, item_list)))

    def mapping_reader(cls: Any) -> Any:
        return _expecting(Mapping, "keys with values", converter.gen_structure_mapping(cls))

    converter.register_structure_hook_factory(attrs.has, lambda cls: _record_reader(cls, converter))
    converter.register_unstructure_hook_factory(attrs.has, record_writer)
    converter.register_structure_hook_factory(_is_list_type, list_reader)
    converter.register_structure_hook_factory(_is_mapping_type, mapping_reader)
    converter.register_structure_hook(bool, _read_bool)
    converter.register_structure_hook(int, _read_int)
    converter.register_structure_hook(float, _expecting((int, float), "a number", plain.structure))
    converter.register_structure_hook(str, _read_text)
    converter.register_structure_hook(enum.StrEnum, _read_enum)
    converter.register_structure_hook(Seconds, lambda value, _: parse_duration(value))
    converter.register_structure_hook(MiB, lambda value, _: parse_memory(value))
    converter.register_structure_hook(Resources, lambda value, _: Resources.parse(value))
    converter.register_unstructure_hook(Resources, lambda resources: dict(resources.items()))
    for spelled in (Address, ApplicationId, ContainerId):
        converter.register_structure_hook(spelled, lambda value, cls: cls.parse(str(value)))
        converter.register_unstructure_hook(spelled, str)
    return converter
