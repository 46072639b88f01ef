"""Tokens and TLS on real daemons, from the command line."""

import json
import os
import shlex
import stat
import sys

import pytest

from am_client import Ask, Client, Exited, Granted
from am_client.transport.rm_client import application_request
from tests.cluster.support import TREADLE, eventually
from tests.yarn_common.rpc.certificates import make_certificates
from yarn_common.errors import AccessDenied, InvalidToken
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.security.access import client_access
from yarn_common.security.credentials import TOKEN_FILE_VARIABLE
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb


def test_two_tenants(use_cluster, shell, tmp_path):
    cluster = use_cluster(1)
    operators = shell.env[TOKEN_FILE_VARIABLE]

    def act_as(user):
        shell.env[TOKEN_FILE_VARIABLE] = str(shell.cwd / f"{user}.token")

    shell.run("token", "issue", "ann", "--expires", "1h", "--note", "laptop")
    bobs = shell.run("token", "issue", "bob").stdout.strip()
    assert "exists" in shell.run("token", "issue", "ann", status=1).stderr
    assert [(each["user"], each["note"]) for each in shell.json("token", "list")] == [("ann", "laptop"), ("bob", "")]
    assert stat.S_IMODE((shell.cwd / "ann.token").stat().st_mode) == 0o600

    # Her task submits a child with a token of its own, and keeps a copy of that.
    act_as("ann")
    child = f'cp "${TOKEN_FILE_VARIABLE}" {shell.cwd}/task.token; {TREADLE} run -- echo private'
    assert shell.run("run", "--", "sh", "-c", child).stdout == "private\n"
    reports = cluster.client().applications()
    assert [report.user for report in reports] == ["ann", "ann"]
    assert shell.run("logs", reports[1].id).stdout == "private\n"
    with (
        Client(cluster.config, token_file=shell.cwd / "task.token") as task,
        pytest.raises(InvalidToken, match="ended"),
    ):
        eventually(lambda: not task.nodes())

    act_as("bob")
    assert "bob may not view" in shell.run("logs", reports[1].id, status=1).stderr
    shell.env[TOKEN_FILE_VARIABLE] = operators
    shell.run("token", "revoke", bobs)
    act_as("bob")
    assert "revoked" in shell.run("apps", status=1).stderr
    assert "issue-token" in cluster.log("rm") and f"revoke-token subject={bobs}" in cluster.log("rm")


def test_a_local_cluster_keeps_the_machines_other_users_out(use_cluster, shell):
    cluster = use_cluster(0)
    (shell.cwd / "theirs.yaml").write_text(
        json.dumps({"version": 1, "resourcemanager": {"address": str(cluster.config.resourcemanager.address)}})
    )
    del shell.env[TOKEN_FILE_VARIABLE]
    assert "needs a token" in shell.run("submit", "--conf", "theirs.yaml", "--", "true", status=1).stderr
    for path in (cluster.config.security.secret_file, cluster.env[TOKEN_FILE_VARIABLE]):
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    assert cluster.client().applications() == []


def test_a_node_with_no_secret_or_another_is_turned_away(use_cluster, shell):
    cluster = use_cluster(0)
    shell.run("token", "secret", "other")
    base = {"version": 1, "resourcemanager": {"address": str(cluster.config.resourcemanager.address)}}
    base["nodemanager"] = {"isolation": {"run-as": "nm"}}
    for security, problem in [({}, "needs security.secret-file"), ({"secret-file": "other"}, "different secrets")]:
        (shell.cwd / "node.yaml").write_text(json.dumps({**base, "security": security}))
        node = shell.start("nm", "--conf", "node.yaml")
        assert any(problem in line for line in node.stderr)
        node.terminate()  # One with another secret keeps trying, since the RM may be about to get it too.
        node.wait()
    assert cluster.client().nodes() == []


def test_a_job_runs_where_only_tls_is_spoken(use_cluster, shell, tmp_path):
    security = make_certificates(tmp_path / "tls", "IP:127.0.0.1,IP:127.0.0.2") | {"require-tls": True}
    cluster = use_cluster(1, config={"security": security})
    assert cluster.env["TREADLE_WEB"].startswith("https://")
    (shell.cwd / "shipped").write_text("over TLS\n")
    # With no configuration, a task has only its environment to go by.
    look = "from am_client import Client; print(Client().nodes()[0].name)"
    script = f"cat shipped; unset TREADLE_CONF HADOOP_CONF_DIR; {shlex.join([sys.executable, '-c', look])}"
    application = shell.submit("--file", "shipped", "--", "sh", "-c", script)
    shell.run("wait", application)
    assert shell.run("logs", application).stdout == "over TLS\nn1\n"


def test_a_log_readers_token_cannot_touch_containers_and_keys_roll_under_a_running_am(treadle_cluster_factory):
    config = {"security": {"key-lifetime": "3s"}, "resourcemanager": {"heartbeat-interval": "100ms"}}
    cluster = treadle_cluster_factory(1, config=config)
    identity, address = client_access(cluster.config, ()).identity, cluster.config.resourcemanager.address
    with cluster.client().master() as master, Channel(address, identity) as rm:

        def call_node(token, method, request):
            with Channel(container.node_address, token) as node:
                return node.call(method, request)

        def readers_token():
            return convert.read_token(
                rm.call(methods.LOG_SOURCES, application_request(master.application)).sources[0].token
            )

        def is_refused(token):
            try:
                call_node(token, methods.LIST_LOGS, application_request(master.application))
            except InvalidToken:
                return True

        master.request(Ask())
        events = iter(master)
        container = next(event for event in events if isinstance(event, Granted)).container
        master.launch(container, "exec sleep 600")
        first = readers_token()
        stop = pb.StopContainersRequest(container_id=[convert.container_id_message(container.id)])
        with pytest.raises(AccessDenied, match="only for reading logs"):
            call_node(first, methods.STOP_CONTAINERS, stop)
        assert not is_refused(readers_token())
        eventually(lambda: is_refused(first))
        # The AM's first token was signed with the same key, and it has been sent another since.
        own = master._session.node_tokens[container.node_address]
        assert call_node(own, methods.STOP_CONTAINERS, stop).succeeded_requests
        assert next(event for event in events if isinstance(event, Exited)).container.id == container.id
