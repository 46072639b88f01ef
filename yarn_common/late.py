"""Records whose methods are made when they are first needed.

attrs compiles a class's methods as it is declared, which takes a millisecond and some 30 KiB. A command declares a
hundred records and uses a third of them. `late.frozen` is `attrs.frozen` without that cost for the others, and without
slots, so what the RM holds by the thousand stays with `attrs.frozen`.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

# Whatever can be done with a record starts with one of these, even with one that pickle made without `__init__`.
_TO_CREATE = ("__init__", "__attrs_attrs__", "__setattr__", "__delattr__")
_TO_COMPARE = ("__eq__", "__hash__", "__repr__")


class _Pending:
    def __init__(self, name: str, make: Callable[[], None]) -> None:
        self._name, self._make = name, make

    def __get__(self, instance: object, owner: type) -> Any:
        self._make()
        return getattr(owner if instance is None else instance, self._name)


def _frozen(cls: type | None = None, *, kw_only: bool = False) -> Any:
    if cls is None:
        return functools.partial(_frozen, kw_only=kw_only)
    declared = {name: value for name, value in vars(cls).items() if name not in ("__dict__", "__weakref__")}
    assert not hasattr(cls, "__slots__"), "Beneath a class with slots, use attrs.frozen."
    assert declared.keys().isdisjoint(_TO_CREATE + _TO_COMPARE), "With such a method of its own, use attrs.frozen."

    def make(names: tuple[str, ...], **without: Any) -> None:
        # attrs works on a twin, so threads that come at once can each do all of this, and need no lock.
        twin = type(cls.__name__, cls.__bases__, {**declared, "__qualname__": cls.__qualname__})
        attrs.frozen(twin, slots=False, kw_only=kw_only, **without)
        for name in ("__match_args__", *names):
            setattr(cls, name, vars(twin)[name])

    to_create = functools.partial(make, _TO_CREATE, eq=False, repr=False)
    for names, how in ((_TO_CREATE, to_create), (_TO_COMPARE, functools.partial(make, _TO_COMPARE))):
        for name in names:
            setattr(cls, name, _Pending(name, how))
    return cls


if TYPE_CHECKING:
    from attrs import frozen as frozen
else:
    frozen = _frozen
