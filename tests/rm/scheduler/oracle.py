"""The placement rules again, by brute force over plain records, sharing no index with the scheduler."""

import itertools
from collections import Counter

import attrs

from yarn_common.base import labels
from yarn_common.model.rules import Among, Constraint


@attrs.frozen(eq=False)
class Placed:
    app: str
    user: str
    ask: object  # The AskStep, or None for an AM.
    size: object
    node: object  # A NodeSpec.


def labels_of(node):
    return {**node.labels, "node": node.name, "rack": node.rack}


def selected(ask, node):
    return not ask.select or any(labels.selects(selector, labels_of(node)) for selector in ask.select)


def tolerated(ask, node):
    left = labels.untolerated(map(labels.parse_taint, node.taints), ask.tolerate)
    return all(taint.effect is labels.Effect.PREFER_NO_SCHEDULE for taint in left)


def counts_for(owner, tags, among, other):
    """Whether `other` is counted by a rule of `owner`."""
    if other.ask is None:
        return False
    if not tags:
        return other.app == owner.app and other.ask.id == owner.ask.id
    is_among = {
        Among.APP: other.app == owner.app,
        Among.USER: other.user == owner.user,
        Among.ALL: True,
        Among.OTHERS: other.app != owner.app,
    }
    return is_among[among] and set(tags) <= set(other.ask.tags)


def hard_constraints(ask):
    own = [Constraint(scope=ask.anti_affinity, max=0)] if ask.anti_affinity else []
    return own + [rule for rule in ask.constraints if rule.hard]


def broken_rule(new, running, nodes, counted):
    """The name of a hard rule that starting `new` beside `running` would break, if there is one."""
    ask, node, here = new.ask, new.node, labels_of(new.node)
    for name in filter(new.size.get, counted):
        if sum(p.size.get(name) for p in [new, *running] if p.node.name == node.name) > node.resources.get(name):
            return "room"
    if ask is None:
        return None
    if ask.strict and node.name not in ask.nodes and node.rack not in ask.racks:
        return "strict"
    if not selected(ask, node) or not tolerated(ask, node):
        return "select or taint"
    for rule in hard_constraints(ask):
        if rule.scope not in here:
            return "label"
        matching = [p for p in running if counts_for(new, rule.tags, rule.among, p) and rule.scope in labels_of(p.node)]
        count = sum(labels_of(p.node)[rule.scope] == here[rule.scope] for p in matching)
        least = min(rule.min, len(matching)) if counts_for(new, rule.tags, rule.among, new) else rule.min
        if count < least or (rule.max is not None and count > rule.max):
            return "constraint"
    for other in running:
        for rule in hard_constraints(other.ask) if other.ask else ():
            is_beside = rule.scope in here and labels_of(other.node).get(rule.scope) == here[rule.scope]
            if rule.max == 0 and is_beside and counts_for(other, rule.tags, rule.among, new):
                return "another's anti-affinity"
    for rule in ask.spread:
        if rule.hard and _is_skewed(new, rule, running, nodes):
            return "spread"
    return None


def _is_skewed(new, rule, running, nodes):
    ask = new.ask
    if rule.scope not in labels_of(new.node):
        return True
    eligible = {
        node.name: labels_of(node)[rule.scope]
        for node in nodes
        if rule.scope in labels_of(node)
        and node.partition == (ask.partition or "")
        and (not rule.honor_select or selected(ask, node))
        and (not rule.honor_taints or tolerated(ask, node))
    }
    tags = [*rule.tags, *(tag for tag in ask.tags if tag.split("=")[0] in rule.match_keys)]
    counts = Counter(
        eligible[p.node.name] for p in running if p.node.name in eligible and counts_for(new, tags, rule.among, p)
    )
    domains = set(eligible.values())
    fewest = min((counts[domain] for domain in domains), default=0) if len(domains) >= rule.min_domains else 0
    return counts[labels_of(new.node)[rule.scope]] + counts_for(new, tags, rule.among, new) - fewest > rule.max_skew


def can_start(member, count, same, running, usable, nodes, counted):
    """Whether `count` copies of `member` can be placed in some order."""
    for order in itertools.product(usable, repeat=count):
        if same and (len({labels_of(node).get(same) for node in order}) > 1 or same not in labels_of(order[0])):
            continue
        placed = [attrs.evolve(member, node=node) for node in order]
        if not any(broken_rule(p, running + placed[:index], nodes, counted) for index, p in enumerate(placed)):
            return True
    return False
