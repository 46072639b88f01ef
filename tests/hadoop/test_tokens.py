"""Tokens and SASL in both directions: Hadoop judges ours, and we judge Hadoop's."""

import contextlib
import time

import attrs
import pytest

from tests.hadoop.driver import Driver
from treadle.sim.scenario import AskStep, NodeEntry, Submit
from yarn_common.base.ids import EPOCH_SHIFT, Address, ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.config.settings.model import Config
from yarn_common.config.writers.export import write_hadoop_folder
from yarn_common.errors import AccessDenied, ApplicationNotFound, InvalidAsk, InvalidToken, SaslFailure
from yarn_common.model.asks import AskKey
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.security import tokens
from yarn_common.security.credentials import Credentials
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb

NODE = Address("127.0.0.2", 8041)
NODES = {NODE.host: NodeEntry(name="n1")}


@pytest.mark.parametrize("form", ["WRITABLE", "PROTOBUF"])
def test_hadoops_secret_managers_accept_our_tokens(jvm, form, tmp_path):
    key = tokens.MasterKey.generate()
    # An NM takes a key of any length, but Hadoop's RM restores only one of the length that it would make.
    write_hadoop_folder(Config(), tmp_path, {"hadoop.security.secret-manager.key-length": str(8 * len(key.secret))})
    (tmp_path / "yarn-site.xml").replace(tmp_path / "core-site.xml")
    attempt = AttemptId(ApplicationId(1700000000000, 12), 2)
    claim = tokens.ContainerTokenFields(
        id=ContainerId(attempt, 17 << EPOCH_SHIFT | 5),
        node=NODE,
        user="zoë",
        resources=Resources(3072, 2),
        key=AskKey(4, 9),
        is_master=False,
        issued=1700000001.0,
        expires=4000000000.0,
        rm_id=1700000000000,
    )
    ours = {
        "am": tokens.master_token(key, attempt),
        "nm": tokens.node_token(key, attempt, NODE, "zoë"),
        "container": tokens.container_token(key, claim),
    }
    ours |= {f"{alias}, wrong": attrs.evolve(token, password=bytes(20)) for alias, token in ours.items()}
    sent = Credentials(ours, {"long": bytes(300)})

    back = Credentials.parse(
        jvm.run("Tokens", key.id, key.secret.hex(), NODE, form, conf_dir=tmp_path, stdin=sent.serialize())
    )

    assert back.tokens == ours
    assert {alias: secret.decode() for alias, secret in back.secrets.items()} == {
        "am": "appattempt_1700000000000_0012_000002",
        "nm": "appattempt_1700000000000_0012_000002 127.0.0.2:8041 zoë",
        "container": "container_e17_1700000000000_0012_02_000005 127.0.0.2:8041 zoë 3072 2 4 9"
        " TASK GUARANTEED 4000000000000 1700000000000",
        "am, wrong": "wrong password",
        "nm, wrong": "wrong password",
        "container, wrong": "wrong password",
        "long": "\0" * 300,
    }


@pytest.fixture
def manager(hadoop, tmp_path):
    settings = {"defaults": "hadoop", "queues": {"default": {"capacity": "100%"}}}
    with hadoop.manager(settings, NODES, tmp_path / "hadoop") as started:
        yield started


@pytest.fixture
def driver(manager):
    """One node, and one AM that has come through Hadoop's SASL."""
    with contextlib.closing(Driver(manager, NODES)) as driver:
        driver.add_node(NODES[NODE.host])
        driver.submit(Submit(app="a", user="alice"))
        yield driver


def test_we_accept_the_tokens_that_hadoops_rm_issues(driver):
    master, registration = driver.masters["a"], driver.nodes["n1"].registration
    container_key, node_key = (
        tokens.MasterKey(key.key_id, key.bytes)
        for key in (registration.container_token_master_key, registration.nm_token_master_key)
    )
    driver.ask(AskStep(app="a", priority=3, resources={"memory": "2GiB"}))
    driver.heartbeat("n1")
    node_token = convert.read_token(driver.allocate(master).nm_tokens[0].token)
    [container] = master.containers
    attempt = container.id.attempt

    claim = tokens.verify_container_token(container.token, [node_key, container_key])
    assert (claim.id, claim.node, claim.user) == (container.id, NODE, "alice")
    assert (claim.resources, claim.key, claim.is_master) == (Resources(2048, 1), AskKey(3, 0), False)
    assert claim.rm_id == registration.rm_identifier
    assert claim.issued <= time.time() < claim.expires
    with pytest.raises(InvalidToken):
        tokens.verify_container_token(container.token, [node_key])

    assert node_token == tokens.node_token(node_key, attempt, NODE, "alice")
    caller = tokens.Caller("alice", attempt)
    assert tokens.read_node_identifier(node_token.identifier) == (caller, NODE, node_key.id)

    master_token = master.channel.identity
    assert master_token.kind == tokens.MASTER_TOKEN
    assert tokens.read_master_identifier(master_token.identifier)[0] == attempt


def test_hadoop_refuses_a_wrong_password(manager, driver):
    wrong = attrs.evolve(driver.masters["a"].channel.identity, password=bytes(20))
    with Channel(manager.for_masters, wrong) as channel, pytest.raises(SaslFailure):
        channel.call(methods.ALLOCATE, pb.AllocateRequest())


def test_hadoop_refuses_an_am_with_no_token(manager):
    with Channel(manager.for_masters, "alice") as channel, pytest.raises(AccessDenied, match="TOKEN"):
        channel.call(methods.ALLOCATE, pb.AllocateRequest())


def test_hadoops_exceptions_arrive_as_ours_with_no_stack_trace(manager, driver):
    unknown = pb.GetApplicationReportRequest(application_id=pb.ApplicationId(cluster_timestamp=1, id=1))
    with Channel(manager.for_clients) as channel, pytest.raises(ApplicationNotFound) as raised:
        channel.call(methods.APPLICATION_REPORT, unknown)
    assert "application_1_0001" in str(raised.value)
    assert "\tat " not in str(raised.value)

    too_big = AskStep(app="a", resources={"memory": "1TiB"}).rows(0)
    with pytest.raises(InvalidAsk):
        driver.allocate(driver.masters["a"], ask=map(convert.row_message, too_big))


def test_hadoop_skips_our_own_fields(driver):
    master = driver.masters["a"]
    rows = [convert.row_message(row) for row in AskStep(app="a", anti_affinity="node").rows(0)]
    assert rows[0].HasField("rules")
    driver.allocate(master, ask=rows)
    driver.heartbeat("n1")
    assert len(driver.allocate(master).allocated_containers) == 1
