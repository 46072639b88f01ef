"""Hadoop's placement constraints as Treadle's rules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm.codec.placement_constraints import read_registered, read_scheduling_request
from yarn_common.base.labels import selects
from yarn_common.errors import InvalidInput
from yarn_common.model.rules import Constraint
from yarn_common.wire import yarn_pb2 as pb

ANY = 2**31 - 1


def simple(kind, key, values, least, most, scope="node", **fields):
    target = {"target_type": kind, "target_key": key, "target_values": values}
    bounds = {"min_cardinality": least, "max_cardinality": most}
    return {"simple_constraint": {"scope": scope, "target_expressions": [target], **bounds, **fields}}


def tags(names, least, most, namespace="self", scope="node"):
    return simple("ALLOCATION_TAG", namespace, list(names), least, most, scope)


def attribute(key, operator, *values):
    return simple("NODE_ATTRIBUTE", key, values, -1, -1, attribute_op_code=operator)


def partition(*names):
    return simple("NODE_ATTRIBUTE", "yarn_node_partition/", names, 0, 0)


def joined(kind, *children):
    return {"composite_constraint": {"composite_type": kind, "child_constraints": children}}


def row(constraint, own=(), registered=()):
    entries = [pb.PlacementConstraintMapEntry(allocation_tags=t, placement_constraint=c) for t, c in registered]
    request = pb.SchedulingRequest(allocation_tags=own, placement_constraint=constraint)
    return read_scheduling_request(request, read_registered(entries))


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (None, []),
        (tags("a", 0, ANY), []),
        (tags("a", 0, 0, ""), [Constraint(tags="a", max=0)]),
        (tags("ab", 1, ANY, "all"), [Constraint(tags=tag, min=1, among="all") for tag in "ab"]),
        (tags("a", 1, 3, "not-self", "RACK"), [Constraint(tags="a", min=1, max=3, among="others", scope="rack")]),
        (simple("SELF", "", [], 0, 1), [Constraint(max=1)]),
    ],
)
def test_tags_become_constraints(constraint, expected):
    assert list(row(constraint).rules.constraints) == expected


def test_attributes_select_and_the_partition_is_taken_out():
    made = row(joined("AND", attribute("nm.yarn.io/os", "EQ", "linux"), attribute("x.org/old", "NE"), partition("p")))
    assert (made.rules.select, made.partition) == (("os in (linux),!x.org/old",), "p")


def test_registered_constraints_hold_for_requests_with_their_tags():
    registered = [(["web"], tags("w", 0, 0)), (["db"], tags("d", 0, 0))]
    rules = row(tags("o", 0, 0), ["web", "v2"], registered).rules
    assert rules.tags == ("v2", "web") and [c.tags for c in rules.constraints] == [("o",), ("w",)]


@pytest.mark.parametrize(
    ("constraint", "complaint"),
    [
        (joined("DELAYED_OR"), "DELAYED_OR"),
        (tags("a", 0, 0, "app-tag/x"), "self, not-self or all"),
        (tags("a", 2, 1), "min <= max"),
        (joined("OR", tags("a", 0, 0), attribute("os", "EQ", "linux")), "not in both"),
        (joined("OR", partition("p"), partition("q")), "same partition"),
        (joined("AND", partition("p"), partition("q")), "only one partition"),
        (partition("p", "q"), "only one partition"),
        (attribute("os", "EQ", "a),b in (c"), "cannot be a value"),
        (simple("NODE_ATTRIBUTE", "os", [], 1, ANY, "rack"), "scope `node`"),
        (joined("OR", *[tags([f"a{n}", f"b{n}"], 0, 0) for n in range(40)]), "Simplify"),
    ],
)
def test_what_cannot_be_mapped_is_refused(constraint, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        row(constraint)


def trees(leaves):
    def grow(children):
        return st.tuples(st.sampled_from(["AND", "OR"]), st.lists(children, min_size=1, max_size=2))

    return st.recursive(leaves, grow, max_leaves=5)


def message(tree, leaf):
    return joined(tree[0], *(message(c, leaf) for c in tree[1])) if tree[0] in ("AND", "OR") else leaf(*tree)


def holds(tree, leaf):
    join = {"AND": all, "OR": any}.get(tree[0])
    return join(holds(child, leaf) for child in tree[1]) if join else leaf(*tree)


@given(
    trees(st.tuples(st.sampled_from("abc"), st.sampled_from([(0, 0), (1, ANY), (1, 2), (0, ANY)]))),
    st.fixed_dictionaries(dict.fromkeys("abc", st.integers(0, 3))),
)
def test_a_tree_of_tags_keeps_its_meaning(tree, counts):
    constraints = row(message(tree, lambda tag, bounds: tags(tag, *bounds))).rules.constraints
    ours = all(
        any(c.min <= counts[c.tags[0]] <= (ANY if c.max is None else c.max) for c in (first, *first.otherwise))
        for first in constraints
    )
    assert ours == holds(tree, lambda tag, bounds: bounds[0] <= counts[tag] <= bounds[1])


@given(
    trees(st.tuples(st.sampled_from("abc"), st.sampled_from(["EQ", "NE"]), st.sampled_from(["1", "2", ""]))),
    st.dictionaries(st.sampled_from("abc"), st.sampled_from(["1", "2", ""])),
)
def test_a_tree_of_attributes_keeps_its_meaning(tree, labels):
    ours = any(selects(selector, labels) for selector in row(message(tree, attribute)).rules.select)
    assert ours == holds(tree, lambda key, operator, value: (labels.get(key) == value) == (operator == "EQ"))
