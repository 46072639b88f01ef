"""Hadoop's trees of AND and OR, flattened to the form that an ask's rules have."""

import itertools
from collections.abc import Sequence

import attrs

from yarn_common.errors import InvalidInput
from yarn_common.model.rules import MAX_RULES, Constraint, Rules


@attrs.frozen(kw_only=True)
class PlacementRules:
    """One of Hadoop's placement constraints, as clauses on tags, selectors on labels, and a partition."""

    clauses: tuple[tuple[Constraint, ...], ...] = ()  # One of each clause must hold.
    selectors: tuple[str, ...] = ()  # One must match, if there are any.
    partition: str | None = None

    def __attrs_post_init__(self) -> None:
        if max(len(self.clauses), len(self.selectors), *map(len, self.clauses)) > MAX_RULES:
            raise InvalidInput(f"The placement constraint comes to more than {MAX_RULES} rules. Simplify it.")

    def both(self, other: "PlacementRules") -> "PlacementRules":
        """Returns the AND of two constraints."""
        if len(partitions := {self.partition, other.partition} - {None}) > 1:
            raise InvalidInput("A placement constraint may name only one partition.")
        pairs = itertools.product(self.selectors, other.selectors)
        return PlacementRules(
            clauses=tuple(dict.fromkeys(self.clauses + other.clauses)),
            selectors=tuple(map(",".join, pairs)) or self.selectors or other.selectors,
            partition=next(iter(partitions), None),
        )

    def either(self, other: "PlacementRules") -> "PlacementRules":
        """Returns the OR of two constraints, or raises if an ask's rules cannot express it."""
        if self.partition != other.partition:
            raise InvalidInput("The alternatives of an OR must name the same partition.")
        if self.selectors == other.selectors:
            pairs = itertools.product(self.clauses, other.clauses)
            return attrs.evolve(self, clauses=tuple(tuple(dict.fromkeys(ours + theirs)) for ours, theirs in pairs))
        if self.clauses == other.clauses:
            return attrs.evolve(self, selectors=self.selectors and other.selectors and self.selectors + other.selectors)
        raise InvalidInput("The alternatives of an OR may differ in tags or in node attributes, but not in both.")

    def rules(self, tags: Sequence[str]) -> Rules:
        """Returns the rules of an ask that has this constraint and these tags."""
        constraints = tuple(attrs.evolve(first, otherwise=tuple(rest)) for first, *rest in self.clauses)
        return Rules(tags=tuple(tags), select=self.selectors, constraints=constraints)
