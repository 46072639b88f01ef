"""The rules that choose an application's queue, and Hadoop's two ways of writing them."""

import enum
import json
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from yarn_common.documents.codec import read_str
from yarn_common.errors import InvalidInput, did_you_mean, shown

VARIABLES = ("%user", "%primary_group", "%secondary_group", "%application", "%specified", "%default")

_TYPES = ("user", "group", "application")
# What each of the JSON policies puts below its `parentQueue`.
_BELOW_PARENT = {
    "user": "%user",
    "primaryGroup": "%primary_group",
    "secondaryGroup": "%secondary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroupUser": "%secondary_group.%user",
    "applicationName": "%application",
}
_POLICIES = (*_BELOW_PARENT, "specified", "defaultQueue", "custom", "setDefaultQueue", "reject")


class Otherwise(enum.StrEnum):
    """What happens when a rule matches but its queue cannot be used."""

    SKIP = "skip"
    DEFAULT = "default"
    REJECT = "reject"


_FALLBACKS = {"skip": Otherwise.SKIP, "placeDefault": Otherwise.DEFAULT, "reject": Otherwise.REJECT}


def _unless_everyone(user: str | None) -> str | None:
    return None if user == "*" else user


@attrs.frozen(kw_only=True)
class MappingRule:
    """A rule that chooses a queue. With none of `user`, `group` and `application` it matches every submission."""

    user: str | None = attrs.field(default=None, converter=_unless_everyone)
    group: str | None = None
    application: str | None = None
    queue: str | None = None
    set_default: str | None = None
    reject: bool = False
    create: bool = True
    otherwise: Otherwise = Otherwise.SKIP

    def __attrs_post_init__(self) -> None:
        matched = [name for name in (self.user, self.group, self.application) if name is not None]
        if len(matched) > 1 or "" in matched:
            raise InvalidInput("A rule matches the name of one user, group or application. Give one, or none for all.")
        if self.group == "*":
            raise InvalidInput("A group cannot be `*`. To match everyone, match every user.")
        if (self.queue is not None) + (self.set_default is not None) + self.reject != 1:
            raise InvalidInput("A rule has just one of `queue`, `set-default` and `reject: true`.")
        if self.queue is None and not self.create:
            raise InvalidInput("`create` is for a rule with a `queue`.")


def parse_legacy(text: str, warn: Callable[[str], None], *, by_name: bool = False) -> tuple[MappingRule, ...]:
    """Reads rules in Hadoop's legacy format: `u:ann:prod, g:ml:%user`, or with `by_name`, `nightly:batch`."""
    rules = []
    for entry in filter(str.strip, text.split(",")):
        match ["a"] * by_name + [part.strip() for part in entry.split(":") if part.strip()]:
            case ["u" | "g", "*", _]:
                warn(f"{entry.strip()} matches nobody, as in Hadoop. For every user, write u:%user.")
                continue
            case ["u", user, queue]:
                rule = MappingRule(user=None if user == "%user" else user, queue=queue)
            case ["g", group, queue]:
                rule = MappingRule(group=group, queue=queue)
            case ["a", name, queue] if by_name:
                rule = MappingRule(application=name, queue=queue)
            case _:
                forms = "NAME:QUEUE" if by_name else "u:USER:QUEUE or g:GROUP:QUEUE"
                raise InvalidInput(f"Expected {forms}, not {shown(entry.strip())}.")
        rules.append(attrs.evolve(rule, otherwise=Otherwise.DEFAULT))
    return tuple(rules)


def parse_json(text: str) -> tuple[MappingRule, ...]:
    """Reads rules in Hadoop's JSON format."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not valid JSON: {error}.") from None
    if not isinstance(data, dict) or not isinstance(items := data.get("rules", []), list):
        raise InvalidInput('Expected JSON like {"rules": [{"type": "user", "matches": "*", "policy": "user"}]}.')
    rules = []
    for number, each in enumerate(items, 1):
        try:
            rules.append(_from_json(each))
        except InvalidInput as error:
            raise InvalidInput(f"Rule {number}: {error}") from None
    return tuple(rules)


def _from_json(data: object) -> MappingRule:
    if not isinstance(data, dict):
        raise InvalidInput(f"Expected an object, not {shown(data)}.")

    def text(key: str, choices: Iterable[str] = (), default: str | None = None) -> str:
        value = default if data.get(key) is None else data[key]
        if not isinstance(value, str | int):
            raise InvalidInput(f'It needs text for "{key}".')
        word = read_str(value)
        if choices and word not in choices:
            raise InvalidInput(f'"{key}" cannot be {shown(word)}.' + did_you_mean(word, choices))
        return word

    rule: dict[str, Any] = {text("type", _TYPES): text("matches")}
    rule["otherwise"] = _FALLBACKS[text("fallbackResult", _FALLBACKS, "skip")]
    match policy := text("policy", _POLICIES):
        case "reject":
            return MappingRule(**rule, reject=True)
        case "setDefaultQueue":
            return MappingRule(**rule, set_default=text("value"))
        case "defaultQueue":
            return MappingRule(**rule, queue="%default", create=False)
        case "specified":
            queue = "%specified"
        case "custom":
            queue = text("customPlacement")
        case _:
            queue = ("" if data.get("parentQueue") is None else text("parentQueue") + ".") + _BELOW_PARENT[policy]
    return MappingRule(**rule, queue=queue, create=text("create", ("true", "false"), "true") == "true")


def format_json(rules: Iterable[MappingRule]) -> str:
    """Writes rules in Hadoop's JSON format."""
    # Escaped, a ${} is not taken for one of Hadoop's variables.
    return json.dumps({"rules": [_to_json(rule) for rule in rules]}).replace("$", r"\u0024")


def _to_json(rule: MappingRule) -> dict[str, Any]:
    matched_on = next((matched_on for matched_on in _TYPES if getattr(rule, matched_on)), "user")
    fallback = next(name for name, otherwise in _FALLBACKS.items() if otherwise is rule.otherwise)
    data = {"type": matched_on, "matches": getattr(rule, matched_on) or "*", "fallbackResult": fallback}
    if rule.reject:
        return data | {"policy": "reject"}
    if rule.set_default is not None:
        return data | {"policy": "setDefaultQueue", "value": rule.set_default}
    return {**data, "policy": "custom", "customPlacement": rule.queue, "create": rule.create}
