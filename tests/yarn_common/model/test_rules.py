from yarn_common.model.rules import Rules, Spread


def test_node_and_rack_are_scopes_in_any_case_and_a_label_keeps_its_own():
    assert Rules(anti_affinity="NODE").anti_affinity == "node"
    assert [Spread(scope=scope).scope for scope in ("Rack", "Zone")] == ["rack", "Zone"]
