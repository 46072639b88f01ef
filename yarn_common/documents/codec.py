"""Records to and from plain data, with dashes in the keys: for YAML files, `--json` and the wire.

The readers here define what a whole number, a flag, a text and a choice are in every format. The settings, Hadoop's
JSON and the recorded load call them, and add only what is particular to their own.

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
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

import attrs

from yarn_common.base.ids import Address, ApplicationId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.base.units import MiB, Seconds, parse_duration, parse_memory
from yarn_common.errors import InvalidInput, did_you_mean, shown

T = TypeVar("T")
KeyPath = tuple[str | int, ...]
Convert = Callable[[Any], Any]
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# A leading zero is octal to some YAML readers, so it is refused rather than guessed at.
_WHOLE_NUMBER = r"([+-]?(?:0|[1-9][0-9]{0,29}))(?:\.0*)?"
DECIMAL = r"[+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,2})?"
_ENCODER = json.JSONEncoder(separators=(",", ":"))
_MAPPINGS = dict, Mapping  # The first is much quicker to test for.
_IS_STRICT = contextvars.ContextVar("is_strict", default=True)


class InvalidDocument(InvalidInput):
    """An error in a document. `path` has the keys and indexes that lead to the value that is wrong."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


def key_of(field_name: str) -> str:
    """The key under which a document has a record's field: `class_` is `class`, and `time_limit` is `time-limit`."""
    return field_name.rstrip("_").replace("_", "-")


def structure(data: object, cls: type[T]) -> T:
    """Reads plain data as a value of the type `cls`, or raises InvalidDocument."""
    record: T = read_at((), _reader(cls), data)  # type: ignore[arg-type]
    return record


def unstructure(record: object, *, terse: bool = False) -> Any:
    """Turns a record into plain data. With `terse`, fields that have their default are left out."""
    return _writer(type(record), terse)(record)  # type: ignore[arg-type]


def to_json(record: object, *, terse: bool = False) -> str:
    return _ENCODER.encode(unstructure(record, terse=terse))


def from_json(text: str, cls: type[T]) -> T:
    """Reads JSON text as a value of the type `cls`. A key that is not known is an error."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not JSON: {error}") from None
    return structure(data, cls)


def from_answer(text: str, cls: type[T]) -> T:
    """Reads the JSON of an RM's answer. The RM may be of a later release, so unknown keys are skipped."""
    before = _IS_STRICT.set(False)
    try:
        return from_json(text, cls)
    finally:
        _IS_STRICT.reset(before)


def _same(value: Any) -> Any:
    return value


def _if_optional(cls: Any) -> Any:
    """The X of a type `X | None`, and None for any other type."""
    options = get_args(cls) if get_origin(cls) in (typing.Union, types.UnionType) else ()
    return options[0] if options[1:] == (types.NoneType,) else None


def _fields(cls: type) -> list[tuple[str, Any, Any]]:
    """The key, the attrs field and the type of each of a record's fields."""
    hints = typing.get_type_hints(cls)
    return [(key_of(field.name), field, hints[field.name]) for field in attrs.fields(cls)]


# Reading


def read_at(path: KeyPath, read: Callable[[Any], T], value: object) -> T:
    """Calls a reader on the value that is at `path`, and puts that path in front of any error's own."""
    try:
        return read(value)
    except InvalidDocument as error:
        raise InvalidDocument(path + error.path, error.problem) from None
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise InvalidDocument(path, str(error)) from None


def unknown_key(path: KeyPath, key: object, known: Collection[str]) -> InvalidDocument:
    """The error for a key that the mapping at `path` may not have."""
    name = str(key)[:80]
    return InvalidDocument((*path, name), "This key is not known." + did_you_mean(name, known))


def _expect(value: Any, classes: Any, what: str) -> Any:
    if not isinstance(value, classes) or isinstance(value, bool):
        raise _unexpected(what, value)
    return value


def _unexpected(what: str, value: object) -> InvalidInput:
    return InvalidInput(f"Expected {what}, not {shown(value)}.")


def read_bool(value: object) -> bool:
    """Reads true or false, yes or no, or on or off, in any case."""
    if isinstance(value, bool | str) and (word := str(value).strip().lower()) in BOOLEANS:
        return BOOLEANS[word]
    raise _unexpected("true or false", value)


def read_str(value: object) -> str:
    """Reads text. A number or a flag is taken as text that was left unquoted."""
    if not isinstance(value, (str, int, float)):
        raise _unexpected("text", value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_int(value: object) -> int:
    """Reads a whole number, which a template may have put in quotes and a script may have written as 3.0."""
    if isinstance(value, int) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str | float) and (match := re.fullmatch(_WHOLE_NUMBER, str(value).strip())):
        return int(match[1])
    raise _unexpected("a whole number", value)


def read_float(value: object) -> float:
    """Reads a number, which may be in quotes."""
    if isinstance(value, float) or (isinstance(value, str) and re.fullmatch(DECIMAL, value.strip())):
        return float(value)
    return float(_expect(value, int, "a number"))


def read_choice(choices: Collection[str], value: object) -> str:
    """Reads one of some words, in any case, and returns it as `choices` has it."""
    word, by_lower = read_str(value).strip().lower(), {choice.lower(): choice for choice in choices}
    if word not in by_lower:
        like_them = word.upper() if "".join(choices).isupper() else word
        raise InvalidInput(f"{shown(value)} is not known." + did_you_mean(like_them, choices))
    return by_lower[word]


def _read_enum(cls: type[enum.Enum], value: object) -> enum.Enum:
    try:
        return cls(value)
    except ValueError:
        members = {str(member.value): member for member in cls}
        return members[read_choice(members, value)]


def read_list(read: Convert, value: object) -> list[Any]:
    """Reads a list, each item with `read`."""
    return [read_at((index,), read, item) for index, item in enumerate(_expect(value, (list, tuple), "a list"))]


def _read_tuple(readers: list[Convert], value: object) -> list[Any]:
    if not isinstance(value, list | tuple) or len(value) != len(readers):
        raise _unexpected(f"a list of {len(readers)}", value)
    return [read_at((index,), readers[index], item) for index, item in enumerate(value)]


def read_mapping(read_key: Convert, read: Convert, value: object) -> dict[Any, Any]:
    """Reads a mapping, each key with `read_key` and each value with `read`."""
    items = _expect(value, _MAPPINGS, "keys with values").items()
    return {read_at((key,), read_key, key): read_at((key,), read, item) for key, item in items}


_READERS: dict[Any, Convert] = {
    Any: _same,
    bool: read_bool,
    int: read_int,
    float: read_float,
    str: read_str,
    Seconds: parse_duration,
    MiB: parse_memory,
    Resources: Resources.parse,
    Address: lambda value: Address.parse(str(value)),
    ApplicationId: lambda value: ApplicationId.parse(str(value)),
    ContainerId: lambda value: ContainerId.parse(str(value)),
}


@functools.cache
def _reader(cls: Any) -> Convert:
    """The function that reads plain data as a value of the type `cls`."""
    origin, args = get_origin(cls), get_args(cls)
    if cls in _READERS:
        return _READERS[cls]
    if isinstance(cls, typing.NewType):
        return _reader(cls.__supertype__)
    if present := _if_optional(cls):
        read = _reader(present)
        return lambda value: None if value is None else read(value)
    if origin in (Mapping, dict):
        return functools.partial(read_mapping, *map(_reader, args))
    if origin is list or (origin is tuple and args[-1] is Ellipsis):
        read = _reader(args[0])
        return lambda value: origin(read_list(read, value))
    if origin is tuple:
        return lambda value: tuple(_read_tuple(list(map(_reader, args)), value))
    if attrs.has(cls):
        return _record_reader(cls)
    if isinstance(cls, type) and issubclass(cls, enum.Enum):
        return functools.partial(_read_enum, cls)
    if hasattr(cls, "_fields"):
        readers = list(map(_reader, typing.get_type_hints(cls).values()))
        return lambda value: cls(*_read_tuple(readers, value))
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
        for key in _expect(data, _MAPPINGS, "keys with values"):
            if key not in known and _IS_STRICT.get():
                raise unknown_key((), key, known)
        for key, (name, read_field, is_required) in known.items():
            if key in data:
                values[name] = read_at((key,), read_field, data[key])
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
    """The function that turns a value of the type `cls` into plain data.

    The declared type decides, where it names one class. So a Task in the place of an Ask is written as an Ask.
    """
    origin, args = get_origin(cls) or cls, get_args(cls)
    if cls in _WRITERS:
        return _WRITERS[cls]
    if present := _if_optional(cls):
        write = _writer(present, terse)
        return _same if write is _same else lambda value: None if value is None else write(value)
    if origin in (Any, types.UnionType) or not isinstance(origin, type):
        return functools.partial(unstructure, terse=terse)
    if attrs.has(origin):
        return _record_writer(origin, terse)
    if issubclass(origin, enum.Enum):
        return lambda member: member.value if isinstance(member, enum.Enum) else member
    if issubclass(origin, Mapping):
        write_key, write = (_writer(each, terse) for each in (args if len(args) == 2 else (Any, Any)))
        return lambda mapping: {write_key(key): write(value) for key, value in mapping.items()}
    if issubclass(origin, Sequence) and not issubclass(origin, str | bytes):
        write = _writer(args[0] if args and args[1:] in ((), (Ellipsis,)) else Any, terse)
        return list if write is _same else lambda items: list(map(write, items))
    return _same


def _record_writer(cls: type, terse: bool) -> Convert:
    @functools.cache
    def fields() -> list[tuple[str, str, Convert, Any]]:
        return [(key, field.name, _writer(hint, terse), _default(field)) for key, field, hint in _fields(cls)]

    def write(record: object) -> dict[str, Any]:
        return {
            key: getattr(record, name) if write_field is _same else write_field(getattr(record, name))
            for key, name, write_field, _ in fields()
        }

    def write_tersely(record: object) -> dict[str, Any]:
        return {
            key: write_field(value)
            for key, name, write_field, default in fields()
            if (value := getattr(record, name)) is not default and (default is attrs.NOTHING or value != default)
        }

    return write_tersely if terse else write


def _default(field: Any) -> Any:
    return field.default.factory() if hasattr(field.default, "factory") else field.default
