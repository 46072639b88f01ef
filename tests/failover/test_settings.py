"""The settings of a pair, in Treadle's files and in Hadoop's."""

import pytest

from yarn_common.config.load import from_data, load
from yarn_common.config.writers.export import to_data, write_hadoop_folder
from yarn_common.errors import InvalidInput

PAIR = {"enabled": True, "rm-ids": ["a", "b"], "hostname": {"a": "one.test", "b": "two.test"}}
HADOOP = {
    "yarn.resourcemanager.ha.enabled": "true",
    "yarn.resourcemanager.ha.rm-ids": "rm1, rm2",
    "yarn.resourcemanager.cluster-id": "prod",
    "yarn.resourcemanager.hostname.rm1": "one.test",
    "yarn.resourcemanager.hostname.rm2": "two.test",
    "yarn.resourcemanager.webapp.address.rm2": "${yarn.resourcemanager.hostname.rm2}:80",
    "yarn.resourcemanager.zk-address": "zk1.test:2181,zk2.test:2181/yarn",
    "yarn.resourcemanager.zk-timeout-ms": "6000",
}


def where(config, port):
    return [str(address) for address in config.ha.candidates(config.resourcemanager, port)]


def test_hadoops_names_and_ports(tmp_path):
    properties = (f"<property><name>{name}</name><value>{text}</value></property>" for name, text in HADOOP.items())
    (tmp_path / "yarn-site.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")
    config = load(tmp_path)
    assert where(config, "address") == ["one.test:8032", "two.test:8032"]
    assert where(config, "resource_tracker_address") == ["one.test:8031", "two.test:8031"]
    assert where(config, "webapp_address") == ["one.test:8088", "two.test:80"]
    assert (config.ha.cluster_id, config.ha.zk_timeout) == ("prod", 6)
    assert config.ha.zk_address == ("zk1.test:2181", "zk2.test:2181/yarn")
    assert [warning for warning in config.warnings if "yarn-site.xml" in warning] == []
    assert from_data(to_data(config)).ha == config.ha
    write_hadoop_folder(config, tmp_path / "again")
    assert load(tmp_path / "again").ha == config.ha


def test_one_address_serves_every_protocol():
    config = from_data({"ha": {**PAIR, "hostname": {}, "address": {"a": "one.test:9", "b": "two.test:9"}}})
    assert where(config, "scheduler_address") == ["one.test:9", "two.test:9"]
    assert where(config, "webapp_address") == ["one.test:8088", "two.test:8088"]


def test_a_pair_that_is_not_enabled_leaves_the_one_rm():
    assert where(from_data({"ha": {**PAIR, "enabled": False}}), "address") == ["127.0.0.1:8032"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"rm-ids": ["a"]}, "at least two"),
        ({"rm-ids": ["a", "b", "a"]}, "each once"),
        ({"rm-ids": ["a", "b", "c"]}, "c is in rm-ids, so it needs a hostname"),
        ({"id": "c"}, "not among rm-ids: a, b"),
        ({"cluster-id": "../other"}, "is not a name"),
        ({"hostname": {"a": "one.test", "b": "one.test"}}, "same address"),
        ({"hostname": {"a": "one.test", "b": "two.test:8032"}}, "hostname of b"),
        ({"address": {"a": "one.test:0"}}, "port 0"),
        ({"address": {"a": "one.test"}}, "Write host:port"),
    ],
)
def test_a_pair_that_could_not_work_is_refused(change, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        from_data({"ha": PAIR | change})
