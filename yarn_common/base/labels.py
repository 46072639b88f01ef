"""Node labels and taints, and the selectors and tolerations that asks match them with.

All four are kept as text, and parsed (with a cache) where they are used. Every node also has the labels
`node` and `rack`.
"""

import enum
import functools
import re
from collections.abc import Iterable, Mapping

import attrs

from yarn_common.base.units import Seconds, parse_duration
from yarn_common.errors import InvalidInput, did_you_mean

NODE = "node"
RACK = "rack"
MAX_SELECTOR = 16 * 1024

_WORD = r"[\w./@+-]{1,253}"
_REQUIREMENT = (
    rf"\s*(?:!\s*(?P<absent>{_WORD})|(?P<key>{_WORD})"
    rf"(?:\s*(?P<sign>==|!=|=|>|<)\s*(?P<value>(?:{_WORD})?)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)"
    r"\s*(?:,(?!\s*\Z)|\Z)"
)
_TAINT = rf"({_WORD}|\*)(?:=((?:{_WORD})?))?(?::(\w+))?(?: for (.{{1,40}}))?"


def check_word(word: str, what: str) -> str:
    """Returns a word that is valid in a label, or raises. `what` names its role in the error."""
    if not re.fullmatch(_WORD, word):
        raise InvalidInput(f"{word[:80]!r} cannot be {what}. Use up to 253 letters, digits and _ . / @ + -")
    return word


def check_labels(labels: Mapping[str, str]) -> None:
    """Raises unless these are labels that an operator may give a node."""
    for key, value in labels.items():
        if key in (NODE, RACK):
            raise InvalidInput(f"Every node already has the label {key!r}. Set its name or its rack instead.")
        check_word(key, "a label")
        if value:
            check_word(value, f"the value of the label {key}")


def _integer(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18}", text) else None


@attrs.frozen
class _Requirement:
    """One of a selector's conditions on a node's labels, such as `zone in (a, b)`."""

    key: str
    operator: str  # in, notin, exists, absent, > or <
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("in", "notin"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("exists", "absent"):
            return (value is not None) == (self.operator == "exists")
        number, bound = _integer(value), int(self.values[0])
        return number is not None and (number > bound if self.operator == ">" else number < bound)


@functools.lru_cache(1024)
def parse_selector(text: str) -> tuple[_Requirement, ...]:
    """Reads a selector in kubectl's syntax: `ssd`, `!ssd`, `zone=a`, `zone!=a`, `zone in (a, b)`, `gen>3`.

    `notin` is the opposite of `in`. Commas join conditions that must all hold.
    """
    if len(text) > MAX_SELECTOR:
        raise InvalidInput(f"The selector has {len(text)} characters; the limit is {MAX_SELECTOR}.")
    text = " ".join(text.split())
    requirements: list[_Requirement] = []
    position = 0
    while position < len(text) or not requirements:
        if not (match := re.compile(_REQUIREMENT).match(text, position)):
            raise InvalidInput(
                f"The selector {text[:80]!r} cannot be read from {text[position:][:30].strip()!r}. "
                "Write it like: zone in (a, b), disk!=hdd, gen>3, ssd, !spot"
            )
        requirements.append(_requirement(match))
        position = match.end()
    return tuple(requirements)


def _requirement(match: re.Match[str]) -> _Requirement:
    key, sign, value = match["key"], match["sign"], match["value"]
    if match["absent"]:
        return _Requirement(match["absent"], "absent")
    if match["set"]:
        values = [check_word(item.strip(), f"a value of {key}") for item in match["values"].split(",")]
        return _Requirement(key, match["set"], tuple(values))
    if not sign:
        return _Requirement(key, "exists")
    if sign in "<>":
        if _integer(value) is None:
            raise InvalidInput(f"In the selector, {key}{sign} must be followed by a whole number, not {value!r}.")
        return _Requirement(key, sign, (value,))
    return _Requirement(key, "notin" if sign == "!=" else "in", (value,))


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    """Whether a node with these labels meets every condition of the selector."""
    return all(requirement.holds(labels) for requirement in parse_selector(selector))


class Effect(enum.StrEnum):
    """What a taint does to the containers that do not tolerate it, as in Kubernetes."""

    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


@attrs.frozen
class Taint:
    """A mark on a node that keeps off the containers that do not tolerate it."""

    key: str
    value: str
    effect: Effect

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


@attrs.frozen
class Toleration:
    """An ask's permission to run under some taints. A key, value or effect of None matches any."""

    key: str | None
    value: str | None
    effect: Effect | None
    stay: Seconds | None  # How long a container may go on running under a NoExecute taint.

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in (None, taint.key) and self.value in (None, taint.value) and self.effect in (None, taint.effect)
        )


def _effect(text: str) -> Effect:
    try:
        return Effect(text)
    except ValueError:
        raise InvalidInput(f"{text!r} is not a taint's effect." + did_you_mean(text, map(str, Effect))) from None


@functools.lru_cache(1024)
def parse_taint(text: str) -> Taint:
    """Reads `key:effect` or `key=value:effect`."""
    match = re.fullmatch(_TAINT, text.strip())
    if not match or match[1] == "*" or not match[3] or match[4]:
        raise InvalidInput(f"{text[:80]!r} is not a taint. Write it like dedicated=ml:NoSchedule.")
    return Taint(match[1], match[2] or "", _effect(match[3]))


@functools.lru_cache(1024)
def parse_toleration(text: str) -> Toleration:
    """Reads a taint's key, with or without its value, its effect and a time such as `for 5m`. `*` is any key."""
    match = re.fullmatch(_TAINT, text.strip())
    if not match or (match[1] == "*" and match[2] is not None):
        raise InvalidInput(
            f"{text[:80]!r} is not a toleration. Write it like dedicated, dedicated=ml, "
            "dedicated=ml:NoSchedule, 'repair:NoExecute for 5m' or '*'."
        )
    effect = _effect(match[3]) if match[3] else None
    if match[4] and effect is not Effect.NO_EXECUTE:
        raise InvalidInput(f"In {text!r}, `for` needs the effect NoExecute: only that one ends containers.")
    stay = parse_duration(match[4]) if match[4] else None
    return Toleration(None if match[1] == "*" else match[1], match[2], effect, stay)


def untolerated(taints: Iterable[Taint], tolerations: Iterable[str]) -> list[Taint]:
    """The taints that none of the tolerations covers."""
    parsed = [parse_toleration(text) for text in tolerations]
    return [taint for taint in taints if not any(toleration.covers(taint) for toleration in parsed)]
