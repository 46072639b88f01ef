"""Runs the mapping rules for one submission."""

import re
from collections.abc import Callable, Iterable

from yarn_common.config.resolution.queue_lookup import QueueTree
from yarn_common.config.settings.mapping_rules import MappingRule, Otherwise
from yarn_common.errors import AccessDenied, InvalidInput

GroupsOf = Callable[[str], tuple[str, ...]]

# In the name that a rule matches, and in a new default. In a queue's path, a variable is a whole part.
_VARIABLE = re.compile("%(?:user|primary_group|application|specified|default)")


def choose(
    rules: Iterable[MappingRule], tree: QueueTree, groups_of: GroupsOf, user: str, queue: str, name: str
) -> str | None:
    """The path of a leaf that exists or can be made, or None if no rule decides."""
    submission = _Submission(tree, groups_of, user, queue, name)
    for number, rule in enumerate(rules, 1):
        if not submission.matches(rule):
            continue
        refusal = f"Mapping rule {number} rejects this application of {user}."
        if rule.set_default is not None:
            submission.values["%default"] = submission.expand(rule.set_default)
            continue
        if rule.queue is None:
            raise AccessDenied(f"{refusal} Ask the operator which queue to use.")
        try:
            return submission.leaf(rule.queue, create=rule.create)
        except InvalidInput as error:
            refusal += f" {error}"
        if rule.otherwise is Otherwise.REJECT:
            raise AccessDenied(refusal)
        if rule.otherwise is Otherwise.DEFAULT:
            try:
                return submission.leaf("%default", create=False)
            except InvalidInput as error:
                raise AccessDenied(f"{refusal} The default queue will not do either. {error}") from None
    return None


def _as_part(name: str) -> str:
    return name.replace(".", "_dot_")


class _Submission:
    def __init__(self, tree: QueueTree, groups_of: GroupsOf, user: str, queue: str, name: str) -> None:
        self._tree, self._groups_of, self._user = tree, groups_of, user
        self.values = {"%user": _as_part(user), "%application": name, "%specified": queue, "%default": "root.default"}

    def matches(self, rule: MappingRule) -> bool:
        if rule.user is not None:
            return self.expand(rule.user) == self._user
        if rule.group is not None:
            return self.expand(rule.group) in self._groups_of(self._user)
        return rule.application is None or self.expand(rule.application) == self.values["%application"]

    def expand(self, text: str) -> str:
        return _VARIABLE.sub(lambda variable: self._value(variable[0], []), text)

    def leaf(self, pattern: str, *, create: bool) -> str:
        parts: list[str] = []
        for part in pattern.split("."):
            parts.append(self._value(part, parts))
            if not parts[-1]:
                raise InvalidInput(f"It has no {part or 'queue'}.")
        path = self._tree.full_path(".".join(parts))
        if self._tree.queues_to_create(path) and not create:
            raise InvalidInput(f"{path} does not exist, and the rule may not make it.")
        return path

    def _value(self, part: str, above: list[str]) -> str:
        if part not in ("%primary_group", "%secondary_group"):
            return self.values.get(part, part)
        groups = [_as_part(group) for group in self._groups_of(self._user)]
        if part == "%primary_group":
            return groups[0] if groups else ""
        return next((group for group in groups[1:] if self._tree.get(".".join([*above, group]))), "")
