"""Records to and from plain data, with dashes in the keys: for YAML files, `--json` and the wire.

Each type's reader and writer is a closure, made once. cattrs would generate code for them, which together with its
import is a tenth of a short command's time.
"""

import contextvars
import enum
import functools
import json
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

import attrs

from yarn_common.base.ids import Address, ApplicationId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.base.units import MiB, Seconds, parse_duration, parse_memory
from yarn_common.errors import InvalidInput, did_you_mean, shown

T = TypeVar("T")
KeyPath = tuple[str | int, ...]
Convert = Callable[[Any], Any]
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_IS_STRICT = contextvars.ContextVar("is_strict", default=True)


class InvalidDocument(InvalidInput):
    """A fault at `path`, the keys and indexes that lead to it."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


def key_of(field_name: str) -> str:
    return field_name.rstrip("_").replace("_", "-")


def structure(data: object, cls: type[T]) -> T:
    record: T = _at((), _reader(cls), data)  # type: ignore[arg-type]
    return record


def unstructure(record: object, *, terse: bool = False) -> Any:
    """With `terse`, fields that have their default are left out."""
    return _writer(type(record), terse)(record)  # type: ignore[arg-type]


def to_json(record: object, *, terse: bool = False) -> str:
    return json.dumps(unstructure(record, terse=terse), separators=(",", ":"))


def from_json(text: str, cls: type[T]) -> T:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not JSON: {error}") from None
    return structure(data, cls)


def from_answer(text: str, cls: type[T]) -> T:
    """For what the RM says. It may be of a later release, so keys that are not known are passed over."""
    before = _IS_STRICT.set(False)
    try:
        return from_json(text, cls)
    finally:
        _IS_STRICT.reset(before)


def _same(value: Any) -> Any:
    return value


def _if_optional(cls: Any) -> Any:
    """X, for `X | None`."""
    options = get_args(cls) if get_origin(cls) in (typing.Union, types.UnionType) else ()
    return options[0] if options[1:] == (types.NoneType,) else None


def _fields(cls: type) -> list[tuple[str, Any, Any]]:
    """Each with its key and its type."""
    hints = typing.get_type_hints(cls)
    return [(key_of(field.name), field, hints[field.name]) for field in attrs.fields(cls)]


# Reading


def _at(path: KeyPath, read: Convert, value: object) -> Any:
    try:
        return read(value)
    except InvalidDocument as error:
        raise InvalidDocument(path + error.path, error.problem) from None
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise InvalidDocument(path, str(error)) from None


def _expect(value: Any, kinds: Any, what: str) -> Any:
    if not isinstance(value, kinds) or isinstance(value, bool):
        raise _unexpected(what, value)
    return value


def _unexpected(what: str, value: object) -> InvalidInput:
    return InvalidInput(f"Expected {what}, not {shown(value)}.")


def read_bool(value: object) -> bool:
    if isinstance(value, bool | str) and (word := str(value).strip().lower()) in TRUTH:
        return TRUTH[word]
    raise _unexpected("true or false", value)


def read_text(value: object) -> str:
    if not isinstance(value, (str, int, float)):
        raise _unexpected("text", value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _read_int(value: object) -> int:
    """A template may have put it in quotes."""
    if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value.strip()):
        return int(value)
    return int(_expect(value, int, "a whole number"))


def _read_enum(cls: type[enum.Enum], value: object) -> enum.Enum:
    try:
        return cls(value)
    except ValueError:
        choices = [str(member.value) for member in cls]
        raise InvalidInput(f"{value!r} is not known." + did_you_mean(str(value), choices)) from None


def _read_list(read: Convert, value: object) -> list[Any]:
    return [_at((index,), read, item) for index, item in enumerate(_expect(value, (list, tuple), "a list"))]


def _read_row(readers: list[Convert], value: object) -> list[Any]:
    if not isinstance(value, list | tuple) or len(value) != len(readers):
        raise _unexpected(f"a list of {len(readers)}", value)
    return [_at((index,), readers[index], item) for index, item in enumerate(value)]


def _read_mapping(read_key: Convert, read: Convert, value: object) -> dict[Any, Any]:
    items = _expect(value, Mapping, "keys with values").items()
    return {_at((key,), read_key, key): _at((key,), read, item) for key, item in items}


_READERS: dict[Any, Convert] = {
    Any: _same,
    bool: read_bool,
    int: _read_int,
    float: lambda value: float(_expect(value, (int, float), "a number")),
    str: read_text,
    Seconds: parse_duration,
    MiB: parse_memory,
    Resources: Resources.parse,
    Address: lambda value: Address.parse(str(value)),
    ApplicationId: lambda value: ApplicationId.parse(str(value)),
    ContainerId: lambda value: ContainerId.parse(str(value)),
}


@functools.cache
def _reader(cls: Any) -> Convert:
    origin, args = get_origin(cls), get_args(cls)
    if cls in _READERS:
        return _READERS[cls]
    if isinstance(cls, typing.NewType):
        return _reader(cls.__supertype__)
    if present := _if_optional(cls):
        read = _reader(present)
        return lambda value: None if value is None else read(value)
    if origin in (Mapping, dict):
        return functools.partial(_read_mapping, *map(_reader, args))
    if origin is list or (origin is tuple and args[-1] is Ellipsis):
        read = _reader(args[0])
        return lambda value: origin(_read_list(read, value))
    if origin is tuple:
        return lambda value: tuple(_read_row(list(map(_reader, args)), value))
    if attrs.has(cls):
        return _record_reader(cls)
    if isinstance(cls, type) and issubclass(cls, enum.Enum):
        return functools.partial(_read_enum, cls)
    if hasattr(cls, "_fields"):
        readers = list(map(_reader, typing.get_type_hints(cls).values()))
        return lambda value: cls(*_read_row(readers, value))
    raise NotImplementedError(f"No document can hold a {cls}.")


def _record_reader(cls: type) -> Convert:
    @functools.cache  # Not at once, since a record may hold others of its own class.
    def fields() -> dict[str, tuple[str, Convert, bool]]:
        # A field with a converter reads the written form itself. Calling it here locates its errors.
        return {
            key: (field.alias, field.converter or _reader(hint), field.default is attrs.NOTHING)
            for key, field, hint in _fields(cls)
        }

    def read(data: Any) -> Any:
        if isinstance(data, cls):
            return data
        known, values = fields(), {}
        for key in _expect(data, Mapping, "keys with values"):
            if key not in known and _IS_STRICT.get():
                raise InvalidDocument((str(key),), "This key is not known." + did_you_mean(str(key), known))
        for key, (name, read_field, is_required) in known.items():
            if key in data:
                values[name] = _at((key,), read_field, data[key])
            elif is_required:
                raise InvalidDocument((key,), "This is required.")
        return cls(**values)

    return read


# Writing

_WRITERS: dict[Any, Convert] = {
    **dict.fromkeys((bool, int, float, str, Seconds, MiB), _same),
    **dict.fromkeys((Address, ApplicationId, ContainerId), str),
    Resources: lambda resources: dict(resources.items()),
}


@functools.cache
def _writer(cls: Any, terse: bool) -> Convert:
    """Goes by the declared type where that names one, so a Task in the place of an Ask is written as an Ask."""
    kind, args = get_origin(cls) or cls, get_args(cls)
    if cls in _WRITERS:
        return _WRITERS[cls]
    if present := _if_optional(cls):
        write = _writer(present, terse)
        return _same if write is _same else lambda value: None if value is None else write(value)
    if kind in (Any, types.UnionType) or not isinstance(kind, type):
        return functools.partial(unstructure, terse=terse)
    if attrs.has(kind):
        return _record_writer(kind, terse)
    if issubclass(kind, enum.Enum):
        return lambda member: member.value if isinstance(member, enum.Enum) else member
    if issubclass(kind, Mapping):
        write_key, write = (_writer(each, terse) for each in (args if len(args) == 2 else (Any, Any)))
        return lambda mapping: {write_key(key): write(value) for key, value in mapping.items()}
    if issubclass(kind, Sequence) and not issubclass(kind, str | bytes):
        write = _writer(args[0] if args and args[1:] in ((), (Ellipsis,)) else Any, terse)
        return list if write is _same else lambda items: list(map(write, items))
    return _same


def _record_writer(cls: type, terse: bool) -> Convert:
    @functools.cache
    def fields() -> list[tuple[str, str, Convert, Any]]:
        return [(key, field.name, _writer(hint, terse), _default(field)) for key, field, hint in _fields(cls)]

    def write(record: object) -> dict[str, Any]:
        return {key: write_field(getattr(record, name)) for key, name, write_field, _ in fields()}

    def write_tersely(record: object) -> dict[str, Any]:
        return {
            key: write_field(value)
            for key, name, write_field, default in fields()
            if (value := getattr(record, name)) is not default and (default is attrs.NOTHING or value != default)
        }

    return write_tersely if terse else write


def _default(field: Any) -> Any:
    return field.default.factory() if hasattr(field.default, "factory") else field.default
