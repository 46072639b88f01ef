"""ACLs, mapping rules and templates, as they are written in each format."""

import json
from fractions import Fraction

import pytest

from tests.yarn_common.config.files import ONE_QUEUE, P, assert_survives_writing, load_xml, load_yaml, queue
from yarn_common.config.settings.acls import EVERYONE, NOBODY, Acl
from yarn_common.config.settings.mapping_rules import MappingRule, Otherwise
from yarn_common.config.settings.queues import Ordering, Weight
from yarn_common.errors import InvalidInput

V2 = "auto-queue-creation-v2."


@pytest.mark.parametrize(
    ("text", "acl"),
    [
        ("a,b g, h", Acl(users=("a", "b"), groups=("g", "h"))),
        ("a, b", Acl(users=("a",), groups=("b",))),
        (" g", Acl(groups=("g",))),
        (" ", NOBODY),
        ("a *", EVERYONE),
        ("\n    *\n  ", EVERYONE),
    ],
)
def test_an_acl_is_split_at_its_first_space(tmp_path, text, acl):
    config = load_xml(tmp_path, ONE_QUEUE | {"root.acl_submit_applications": text})
    assert config.root.acl_submit_applications == acl
    assert_survives_writing(config, tmp_path)


def test_an_acl_that_keeps_nobody_out_gets_a_warning(tmp_path):
    text = "acls: {enable: true}\nqueues: {a: {acl-submit-applications: [ann]}}\nroot: {acl-submit-applications: []}"
    [warning] = load_yaml(tmp_path, text).warnings
    assert "c.yaml:3" in warning
    assert "root's acl-administer-queue allows everyone" in warning


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_rule_file_is_found_beside_the_xml(tmp_path, encoding):
    rule = {"type": "group", "matches": "é", "policy": "user", "parentQueue": "root", "fallbackResult": "placeDefault"}
    (tmp_path / "rules.json").write_text(json.dumps({"rules": [rule]}, ensure_ascii=False), encoding=encoding)
    config = load_xml(
        tmp_path, ONE_QUEUE | {P + "mapping-rule-format": "json", P + "mapping-rule-json-file": "rules.json"}
    )
    assert config.routing.queue_mappings == (MappingRule(group="é", queue="root.%user", otherwise=Otherwise.DEFAULT),)
    assert_survives_writing(config, tmp_path)


def test_the_most_particular_template_wins(tmp_path):
    config = load_xml(
        tmp_path,
        ONE_QUEUE
        | {
            f"root.a.{V2}enabled": "true",
            f"root.a.{V2}template.capacity": "2w",
            f"root.a.{V2}template.ordering-policy": "fair",
            f"root.*.{V2}template.capacity": "3w",
            f"root.*.{V2}parent-template.capacity": "4w",
            f"root.a.*.{V2}leaf-template.user-limit-factor": 5,
        },
    )
    leaf, parent = queue(config, "a").templates().values()
    assert (leaf.capacity, leaf.ordering_policy, leaf.user_limit_factor) == (Weight(Fraction(2)), Ordering.FAIR, -1)
    assert (parent.capacity, parent.parent_template) == (Weight(Fraction(4)), None)
    assert (parent.leaf_template.capacity, parent.leaf_template.user_limit_factor) == (Weight(Fraction(1)), 5)
    assert_survives_writing(config, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("routing:\n queue-mappings:\n - {queue: default}\n - {usr: a, queue: default}", "5: .*Did you mean 'user'"),
        ("routing: {queue-mappings: [{user: a}]}", "2: .*just one of"),
        ("routing: {queue-mappings: [{queue: root.defualt}]}", "2: .*Rule 1 .*Did you mean 'default'"),
        ("routing: {queue-mappings: [{queue: default.%user}]}", "2: .*is a leaf"),
        ("acls:\n admin:", "3: .*for nobody"),
        ("acls: {admin: 'ann, bob'}", "2: .*would be groups"),
        ("queues: {a: {leaf-template: {leaf-template: {}}}}", "2: .*not known"),
        ("queues: {a: {leaf-template: {default-class: lo}}}", "2: .*no priority class"),
        ("queues: {a: {parent-template: {capacity: 50%}}}", "2: .*need weights"),
        ("queues: {a: {children-by-priority: true}}", "2: .*for parents"),
        ("queues: {a: {maximum-application-lifetime: 1m, default-application-lifetime: 1h}}", "2: .*above the max"),
    ],
)
def test_errors_are_located(tmp_path, text, message):
    with pytest.raises(InvalidInput, match=f"c.yaml:{message}"):
        load_yaml(tmp_path, text)
