from fractions import Fraction

import pytest

from tests.yarn_common.config.files import ONE_QUEUE, assert_survives_writing, load_xml, load_yaml, queue
from yarn_common.config.load import from_data, load
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.queues import Percent
from yarn_common.config.values.paths import configured_path
from yarn_common.config.writers.summary import summary
from yarn_common.documents.codec import InvalidDocument
from yarn_common.errors import InvalidInput


def test_an_empty_file_is_the_default_model(tmp_path):
    assert load(None) == from_data({}) == load_yaml(tmp_path, "") == Config()


@pytest.mark.parametrize(
    ("queues", "capacities"),
    [
        ("{a: , b: , c: , d: }", [0.25, 0.25, 0.25, 0.25]),
        ("{a: {capacity: 3w}, b: }", [0.75, 0.25]),
        ("{a: {capacity: 70%}, b: , c: , d: }", [0.7, 0.1, 0.1, 0.1]),
        ("{a: {capacity: 70}, b: {capacity: 30.0 %}}", [0.7, 0.3]),
        ("{a: {capacity: 50%, queues: {x: , y: }}, b: }", [0.5, 0.25, 0.25, 0.5]),
        ("{a: {capacity: 0%}, b: {capacity: 2w}}", [0, 1]),
        ("{a: {capacity: 0%, queues: {x: {capacity: 100%}}}, b: }", [0, 0, 1]),
        ("{a: {capacity: 50%}, b: , c: , d: }", [0.5, 1 / 6, 1 / 6, 1 / 6]),
        ("{a: {capacity: {memory: 8GiB}, queues: {x: , y: }}, b: }", [None] * 4),
    ],
)
def test_capacities(tmp_path, queues, capacities):
    config = load_yaml(tmp_path, f"queues: {queues}")
    assert [each["absolute-capacity"] for each in summary(config)["queues"].values()] == [1, *capacities]
    assert_survives_writing(config, tmp_path)


def test_maximums_multiply_and_one_below_the_guarantee_is_warned_of(tmp_path):
    text = "queues:\n a:\n  maximum-capacity: 50%\n  queues: {x: {maximum-capacity: 50%}, y: , z: , w: }"
    report = summary(load_yaml(tmp_path, text))
    assert report["queues"]["root.a.x"]["absolute-maximum-capacity"] == 0.25
    [warning] = report["warnings"]
    assert "c.yaml:4: queues.a.maximum-capacity: root.a can never use its guarantee" in warning


def test_globals_inheritance_and_partitions(tmp_path):
    config = load_yaml(
        tmp_path,
        """
scheduler: {maximum-am-resource-percent: 20%}
root: {maximum-allocation: {memory: 8GiB, vcores: 4}}
queues:
  a:
    state: STOPPED
    maximum-am-resource-percent: 0.3
    maximum-allocation: {vcores: 2}
    default-node-label-expression: gpu
    partitions: {gpu: {capacity: 90%}}
    queues: {x: {minimum-user-limit-percent: 25%}, y: {accessible-node-labels: []}}
  no:
""",
    )
    x, y = queue(config, "x"), queue(config, "y")
    assert (x.state, x.maximum_am_resource_percent) == ("stopped", Fraction(1, 5))
    assert x.minimum_user_limit_percent == 25
    assert x.maximum_allocation == {"memory": 8192, "vcores": 2}
    assert (x.default_node_label_expression, y.default_node_label_expression) == ("gpu", "")
    assert queue(config, "no").partitions["gpu"].capacity == Percent(Fraction(1, 10))
    assert_survives_writing(config, tmp_path)


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("resourcemanager: {hostname: h}", "h:8032 h:8032 h:8032 h:8088"),
        ("resourcemanager: {address: 'g:1', hostname: h}", "g:1 g:1 g:1 h:8088"),
        ("resourcemanager: {address: g}", "g:8032 g:8032 g:8032 127.0.0.1:8088"),
        ("resourcemanager: {hostname: h}\ndefaults: hadoop\nqueues: {a: }", "h:8032 h:8030 h:8031 h:8088"),
    ],
)
def test_addresses_follow_the_hostname(tmp_path, text, addresses):
    rm = load_yaml(tmp_path, text).resourcemanager
    assert f"{rm.address} {rm.scheduler_address} {rm.resource_tracker_address} {rm.webapp_address}" == addresses


def test_paths_start_at_the_file(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    text = "version: 1\nresourcemanager: {state-dir: ./rm}\nnodemanager: {local-dirs: [~/a, b, /c]}"
    (tmp_path / "etc/treadle.yaml").write_text(text)
    monkeypatch.chdir(tmp_path)
    config = load("etc")
    assert config.source == f"{tmp_path}/etc/treadle.yaml"
    assert config.resourcemanager.state_dir == f"{tmp_path}/etc/rm"
    assert config.nodemanager.local_dirs == ("~/a", f"{tmp_path}/etc/b", "/c")


def test_properties_reach_the_queues_of_the_file(tmp_path):
    text = """queues: {a: }
nodemanager: {resources: {memory: 2GiB, yarn.io/gpu: 1}}
properties:
  yarn.scheduler.capacity.root.a.user-limit-factor: 2.50
  yarn.nm.liveness-monitor.expiry-interval-ms: 4500
  dfs.replication: 3
"""
    config = load_yaml(tmp_path, text)
    assert (queue(config, "a").user_limit_factor, config.resourcemanager.node_expiry) == (2.5, 4.5)
    assert (config.nodemanager.memory_mb, config.nodemanager.resources) == (2048, {"gpu": 1})
    assert config.warnings == (
        f"{tmp_path}/c.yaml:7: properties.dfs.replication: Treadle does not honour this setting.",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queues:\n a:\n  capacty: 1w", r"c.yaml:4: queues.a.capacty: .*Did you mean 'capacity'"),
        ("plugins: [a]", ":2: plugins: Expected each plugin's name"),
        ("plugins: {a: on}", "settings of a must be keys with values"),
        ("properties: {treadle.plugins: a}", "Expected JSON"),
        ("scheduler: {rate-limit: 0}", "above 0"),
        ("queus: {}", "Did you mean 'queues'"),
        ("heartbeat-interval: 1s", "belongs under `resourcemanager:`"),
        ("yarn.resourcemanager.address: x", "goes under `properties:`"),
        ("queues: [a, b]", "Expected keys with values"),
        ("queues: {a.b: }", "cannot name a queue"),
        ("defaults: hadoop", "There are no queues"),
        ("queues:\n a: {capacity: 69%}\n b: {capacity: 30%}", r":2: queues: .*under root add up to 99%"),
        ("queues: {a: {capacity: 80%}, b: {capacity: 30%}, c: }", "add up to 110%"),
        ("queues: {a: {capacity: 50%}, b: {capacity: 1w}}", "in one way"),
        ("queues: {a: {capacity: 120%}}", "120% is out of range"),
        ("queues: {a: {capacity: '33,3%'}}", "Expected a percentage"),
        ("queues: {a: {maximum-capacity: 2w}}", "cannot be a weight"),
        ("queues: {a: {queues: {x: {capacity: {memory: 1}}}}}", "both root.a and"),
        ("queues: {a: {capacity: {gpu: 2}, maximum-capacity: {gpu: 1}}}", "guaranteed 2 gpu, but its maximum"),
        ("queues: {a: {capacity: {gpu: 2}, queues: {x: {capacity: {gpu: 3}}}}}", "3 gpu in all"),
        ("queues: {a: {maximum-capacity: {gpu: 2}, queues: {x: {maximum-capacity: {gpu: 3}}}}}", "parent's"),
        ("queues: {a: {partitions: {p: {capacity: 50%}}}}", "in the partition p add up to 50%"),
        ("queues: {a: {state: stopped, queues: {x: {state: running}}}}", "cannot run while root.a"),
        ("queues: {a: {state: stoped}}", "Did you mean 'stopped'"),
        ("queues: {a: {ordering-policy: fair, queues: {x: }}}", "for leaves"),
        ("queues: {a: {user-weights: {u: 2}}}", "weight of u in root.a"),
        ("queues: {a: {user-limit-factor: -2}}", "0 or more, or -1"),
        ("queues: {a: {minimum-user-limit-percent: 101}}", "up to 100"),
        ("queues: {a: {maximum-am-resource-percent: 20}}", "up to 1"),
        ("queues: {a: {accessible-node-labels: [p], default-node-label-expression: q}}", "may not use"),
        ("queues: {a: {accessible-node-labels: p, queues: {x: {accessible-node-labels: q}}}}", "child cannot"),
        ("scheduler: {maximum-allocation-mb: 1G}\nroot: {maximum-allocation: {memory: 2G}}", "of 2GiB"),
        ("scheduler: {minimum-allocation-mb: 2G, maximum-allocation-mb: 1G}", "2GiB, is above the maximum"),
        ("scheduler: {minimum-allocation-mb: 0}", "1 or more"),
        ("scheduler: {maximum-applications: 010}", "Expected a whole number"),
        ("resourcemanager: {heartbeat-interval: 0s}", "above 0"),
        ("resourcemanager:\n max-attempts: 1\n node-expiry: 1s", ":4: resourcemanager.node-expiry: "),
        ("resourcemanager: {address: 8032}", "has no host"),
        ("resourcemanager: {hostname: 'h:1'}", "A port goes in `address`"),
        ("nodemanager: {log-dirs: []}", "at least one folder"),
        ("resourcemanager: {hostname: h}\nproperties: {yarn.resourcemanager.hostname: g}", ":3: .*also set"),
    ],
)
def test_errors(tmp_path, text, message):
    with pytest.raises(InvalidInput, match=message):
        load_yaml(tmp_path, text)


def test_plugins_keep_their_order_and_their_settings(tmp_path):
    config = load_yaml(tmp_path, "plugins:\n z:\n a: {run: [sh, '${user.name}', 'é,<'], low: -1.50, no: {x: null}}")
    settings = {"run": ["sh", "${user.name}", "é,<"], "low": -1.5, "no": {"x": None}}
    assert list(config.plugins.items()) == [("z", {}), ("a", settings)]
    assert_survives_writing(config, tmp_path)
    assert list(load(tmp_path / "out").plugins) == list(load(tmp_path / "out.yaml").plugins) == ["z", "a"]


def test_partitions_and_pacing_mean_the_same_in_xml(tmp_path):
    config = load_yaml(
        tmp_path,
        """
scheduler: {rate-limit: 0.5, resource-rate-limit: 10%, shared-partitions: [gpu, big], maximum-unlaunched-per-node: 3}
queues:
  a: {capacity: 100%, rate-limit-burst: 4, partitions: {gpu: {capacity: 100%, maximum-am-resource-percent: 20%}}}
""",
    )
    properties = {
        "treadle.defaults": "treadle",
        "treadle.scheduler.rate-limit": 0.5,
        "treadle.scheduler.resource-rate-limit": 0.1,
        "treadle.scheduler.shared-partitions": "gpu, big",
        "treadle.scheduler.maximum-unlaunched-per-node": 3,
        "root.a.rate-limit-burst": 4,
        "root.a.accessible-node-labels.gpu.capacity": 100,
        "root.a.accessible-node-labels.gpu.maximum-am-resource-percent": 0.2,
    }
    assert load_xml(tmp_path, ONE_QUEUE | properties) == config
    assert (config.scheduler.resource_rate_limit, queue(config, "a").rate_limit_burst) == (Fraction(1, 10), 4)


def test_inline_data_is_blamed_by_its_keys():
    with pytest.raises(InvalidDocument) as caught:
        from_data({"queues": {"a": {"queues": {"x": {"capacity": "much"}}}}})
    assert caught.value.path == ("queues", "a", "queues", "x", "capacity")


def test_finding_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CONF", "")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    with pytest.raises(InvalidInput, match=r"holds no treadle\.yaml"):
        load(configured_path())
    monkeypatch.setenv("TREADLE_CONF", "/other")
    assert str(configured_path()) == "/other"
