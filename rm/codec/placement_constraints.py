"""Hadoop's placement constraints, node labels and node attributes, in Treadle's terms."""

import functools
from collections.abc import Iterable, Mapping

from rm.model.constraints import PlacementRules
from yarn_common.base import labels
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import ANYWHERE, AskKey, Row
from yarn_common.model.rules import MAX_RULES, Among, Constraint
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb

_PARTITION_ATTRIBUTE = "yarn_node_partition/"
_UNBOUNDED = 2**31 - 1
_NAMESPACES = {"": Among.APP, "self": Among.APP, "all": Among.ALL, "not-self": Among.OTHERS}
_Composite = pb.CompositePlacementConstraint
_Target = pb.PlacementConstraintTarget


def read_partition(message: pb.NodeLabels) -> str:
    if len(message.node_labels) > 1:
        raise InvalidInput("A node is in one partition, so it may have only one node label.")
    return message.node_labels[0].name if message.node_labels else ""


def read_attributes(message: pb.NodeAttributes) -> dict[str, str]:
    keyed = [(attribute.attribute_key, attribute.attribute_value) for attribute in message.node_attributes]
    return {_label_key(f"{key.attribute_prefix}/{key.attribute_name}"): value for key, value in keyed}


def attribute_message(key: str, value: str) -> pb.NodeAttribute:
    prefix, _, name = key.rpartition("/")
    named = pb.NodeAttributeKey(attribute_prefix=prefix or "rm.yarn.io", attribute_name=name)
    return pb.NodeAttribute(attribute_key=named, attribute_value=value)


def _label_key(attribute: str) -> str:
    """Returns the label for an attribute's name, without Hadoop's two prefixes, which say only who set it."""
    return attribute.removeprefix("rm.yarn.io/").removeprefix("nm.yarn.io/").removeprefix("/")


def read_registered(entries: Iterable[pb.PlacementConstraintMapEntry]) -> dict[frozenset[str], PlacementRules]:
    """Reads the constraints that an AM registers with, each for the asks that have a set of tags."""
    registered = {frozenset(entry.allocation_tags): _read(entry.placement_constraint) for entry in entries}
    if len(registered) > MAX_RULES:
        raise InvalidInput(f"Constraints are given for {len(registered)} sets of tags; the most is {MAX_RULES}.")
    return registered


def read_scheduling_request(message: pb.SchedulingRequest, registered: Mapping[frozenset[str], PlacementRules]) -> Row:
    """Reads a scheduling request as a row, under its own constraint and each registered one whose tags it has."""
    tags = sorted(set(message.allocation_tags))
    inherited = [placement for wanted, placement in registered.items() if wanted.issubset(tags)]
    placement = functools.reduce(PlacementRules.both, inherited, _read(message.placement_constraint))
    return Row(
        AskKey(message.priority.priority, message.allocation_request_id),
        ANYWHERE,
        message.resource_sizing.num_allocations,
        convert.read_resources(message.resource_sizing.resources),
        partition=placement.partition,
        rules=placement.rules(tags),
    )


def _read(message: pb.PlacementConstraint) -> PlacementRules:
    if message.HasField("simple_constraint"):
        simple = message.simple_constraint
        parts = [_read_target(simple, target) for target in simple.target_expressions]
        return functools.reduce(PlacementRules.both, parts, PlacementRules())
    composite = message.composite_constraint
    if composite.composite_type == _Composite.DELAYED_OR:
        raise InvalidInput("Treadle does not serve DELAYED_OR. Use OR, or ask again with a looser constraint.")
    join = PlacementRules.either if composite.composite_type == _Composite.OR else PlacementRules.both
    return functools.reduce(join, [_read(child) for child in composite.child_constraints] or [PlacementRules()])


def _read_target(simple: pb.SimplePlacementConstraint, target: pb.PlacementConstraintTarget) -> PlacementRules:
    values, scope = sorted(set(target.target_values)), simple.scope
    scope = scope.lower() if scope.lower() in (labels.NODE, labels.RACK) else scope
    least = simple.min_cardinality
    most = simple.max_cardinality if simple.HasField("max_cardinality") else _UNBOUNDED
    if target.target_type == _Target.NODE_ATTRIBUTE:
        if target.target_key == _PARTITION_ATTRIBUTE:
            if len(values) > 1:
                raise InvalidInput("A placement constraint may name only one partition.")
            return PlacementRules(partition=values[0] if values else "")
        if scope != labels.NODE:
            raise InvalidInput(f"A constraint on a node attribute must have the scope `node`, not {scope!r}.")
        is_wanted = most > 0 if simple.attribute_op_code == pb.NO_OP else simple.attribute_op_code == pb.EQ
        return PlacementRules(selectors=(_selector(_label_key(target.target_key), values, is_wanted),))
    if target.target_key not in _NAMESPACES:
        raise InvalidInput(f"Treadle does not count tags in {target.target_key!r}. Use self, not-self or all.")
    if (least, most) == (0, _UNBOUNDED):
        return PlacementRules()
    bound = functools.partial(
        Constraint,
        scope=scope,
        min=least,
        max=None if most == _UNBOUNDED else most,
        among=_NAMESPACES[target.target_key],
    )
    if target.target_type == _Target.SELF:
        return PlacementRules(clauses=((bound(),),))
    return PlacementRules(clauses=tuple((bound(tags=(tag,)),) for tag in values))


def _selector(key: str, values: list[str], is_wanted: bool) -> str:
    labels.check_word(key, "a node attribute")
    if not values:
        return key if is_wanted else f"!{key}"
    if values == [""]:
        return f"{key}=" if is_wanted else f"{key}!="
    listed = ", ".join(labels.check_word(value, f"a value of {key}") for value in values)
    return f"{key} {'in' if is_wanted else 'notin'} ({listed})"
