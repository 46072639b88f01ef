import pytest

from yarn_common.model.rules import Gang, Rules, Spread


def test_node_and_rack_are_scopes_in_any_case_and_a_label_keeps_its_own():
    assert Rules(anti_affinity="NODE").anti_affinity == "node"
    assert [Spread(scope=scope).scope for scope in ("Rack", "Zone")] == ["rack", "Zone"]


@pytest.mark.parametrize(
    ("value", "gang"),
    [("False", None), ("no", None), ("TRUE", Gang()), ("train", Gang(name="train")), ({"name": "no"}, Gang(name="no"))],
)
def test_a_word_for_true_or_false_does_not_name_a_gang(value, gang):
    assert Rules(gang=value).gang == gang
