"""A pair of real RMs, from outside."""

import contextlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from am_client import Ask, Exited, ExitReason, Granted, Job, Task
from tests.am_client.support import SMALL, take
from tests.cluster import saboteur
from tests.cluster.support import eventually, is_alive, pids_in, sleeper
from tests.failover.pair import Pair, free_addresses, running_zookeeper
from tools.chaos_run.processes import TREADLE
from yarn_common.errors import AccessDenied, RemoteError, Unreachable
from yarn_common.model.records import SubmitOptions
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.rpc.leader import Standby
from yarn_common.security.access import client_access, node_access
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb


def with_secret(folder):
    subprocess.run([*TREADLE, "token", "secret", folder / "secret"], check=True)
    return {"security": {"secret-file": str(folder / "secret")}, "ha": {"zk-auth": "digest:treadle:words"}}


def metrics_of(pair, rm):
    return pair.get(rm, "/metrics")[2].decode()


def held_back(pair, shipped, output):
    """A job whose task has nowhere to run until n1 gets a label."""
    task = Task(command=["cp", shipped.name, output], files=[shipped], select="open", resources=SMALL)
    return pair.client.submit_job(Job(tasks={"copy": task}))


def test_work_goes_on_through_a_kill_and_then_a_stop_of_the_leader(zookeeper, tmp_path):
    (shipped := tmp_path / "shipped").write_bytes(bytes(range(256)) * 20_000)
    with Pair(tmp_path, zookeeper, **with_secret(tmp_path)) as pair:
        first, client = pair.start().leader(), pair.client
        second = pair.other(first)
        waiting = held_back(pair, shipped, tmp_path / "copy")
        with client.master() as master:
            request = master.request(Ask(resources=SMALL))
            before = take(master, Granted).container
            master.launch(before, sleeper(tmp_path))
            pids = pids_in(tmp_path, 1)

            pair.daemons[first].kill()
            shutil.rmtree(tmp_path / first)
            master.ask_again(request)
            after = take(master, Granted).container
            assert after.id.epoch == before.id.epoch + 1
            master.release(after)
            assert take(master, Exited).container.id == after.id

            # The file goes back to an RM that has lost its disk, and is served from there.
            pair.daemons[first].start()
            eventually(lambda: list((tmp_path / first).glob("files-v1/whole/*")))
            eventually(lambda: "treadle_history_uncopied 0" in metrics_of(pair, second))
            pair.daemons[second].stop()
            assert pair.leader() == first
            eventually(lambda: [each for each in client.containers(master.application) if each.id == before.id])
            assert all(map(is_alive, pids))
            master.stop(before)
            assert take(master, Exited).reason is ExitReason.STOPPED
            (recorded,) = client.tasks(master.application, task=str(before.id))  # It would raise at a gap.
            assert [each.cause for each in recorded.tries] == [ExitReason.STOPPED]
        client.change_node("n1", set_labels={"open": "yes"})
        report = client.wait(waiting, 60)
        assert (report.final_status, report.attempt) == ("SUCCEEDED", 1)
    assert (tmp_path / "copy").read_bytes() == shipped.read_bytes()


def test_a_new_leader_fetches_the_files_that_were_shipped_while_it_was_away(zookeeper, tmp_path):
    (shipped := tmp_path / "shipped").write_bytes(b"weft" * 700_000)
    with Pair(tmp_path, zookeeper) as pair:
        first = pair.start().leader()
        second = pair.other(first)
        pair.daemons[second].kill()
        waiting = held_back(pair, shipped, tmp_path / "copy")
        pair.daemons[first].stop()
        pair.daemons[second].start()
        pair.leader()
        eventually(lambda: [node for node in pair.client.nodes() if node.last_heartbeat])
        pair.client.change_node("n1", set_labels={"open": "yes"})
        pair.daemons[first].start()
        assert pair.client.wait(waiting, 60).final_status == "SUCCEEDED"
    assert (tmp_path / "copy").read_bytes() == shipped.read_bytes()


def test_a_leader_that_was_frozen_wakes_and_grants_nothing(zookeeper, tmp_path):
    with Pair(tmp_path, zookeeper) as pair, contextlib.ExitStack() as stack:
        first = pair.start().leader()
        master = stack.enter_context(pair.client.master())
        # This AM knows of no other RM. Its ask is the first thing that the woken one reads.
        cluster = pair.client._rm
        cluster.submit(new := cluster.new_application(), name="loyal", queue=None, options=SubmitOptions())
        loyal = stack.enter_context(Channel(pair.rpc[first], cluster.master_token(new.id)))
        loyal.call(methods.REGISTER_MASTER, pb.RegisterApplicationMasterRequest())
        link, client = loyal._link.sock, loyal._link.client

        pair.daemons[first].freeze()
        rows = Ask(resources=SMALL).rows(1, 1)
        link.sendall(client.call(methods.ALLOCATE, pb.AllocateRequest(ask=map(convert.row_message, rows)))[1])
        master.request(Ask(resources=SMALL))
        granted = take(master, Granted).container
        assert granted.id.epoch == 1
        pair.daemons[first].thaw()

        replies = []
        with contextlib.suppress(ConnectionError):
            while data := link.recv(65536):
                replies += client.receive(data)
        assert all(isinstance(reply.result, Standby) for reply in replies)
        eventually(lambda: "stands by" in str(refusal(pair.rpc[first])))
        assert "stops leading" in pair.log(first)
        master.launch(granted, "true")
        assert take(master, Exited).reason is ExitReason.SUCCEEDED
        assert pair.client.containers(new.id) == []


def refusal(address):
    with Channel(address) as channel, pytest.raises((Standby, Unreachable)) as raised:
        channel.call(methods.NEW_APPLICATION, pb.GetNewApplicationRequest())
    return raised.value


def test_without_zookeeper_no_rm_leads_and_running_work_is_kept(tmp_path):
    with running_zookeeper(tmp_path / "zk") as (address, server), Pair(tmp_path, address) as pair:
        leader = pair.start().leader()
        standby = pair.other(leader)
        eventually(lambda: f"{leader} leads" in str(refusal(pair.rpc[standby])))
        status, headers, _ = pair.get(standby, "/ws/v1/cluster/apps?states=RUNNING&a=%0d%0a", "POST")
        assert (status, headers["Location"]) == (
            307,
            f"http://{pair.web[leader]}/ws/v1/cluster/apps?states=RUNNING&a=%0d%0a",
        )
        assert b"treadle_leader 0" in pair.get(standby, "/metrics")[2]
        assert [pair.get(standby, path)[0] for path in ("/health", "/ready")] == [200, 503]

        command = [
            "sh",
            "-c",
            'echo ran >> "$0"; until [ -e "$1" ]; do sleep 0.05; done',
            tmp_path / "runs",
            tmp_path / "go",
        ]
        job = pair.client.submit_job(Job(tasks={"once": Task(command=command, resources=SMALL)}))
        eventually((tmp_path / "runs").exists)
        cluster, threads = pair.client._rm, ThreadPoolExecutor()
        new = cluster.new_application()
        server.freeze()
        # Its write may yet take effect, so it must not be refused.
        submitted = threads.submit(cluster.submit, new, name="in doubt", queue=None, options=SubmitOptions())
        for rm in pair.rms:
            eventually(lambda: "knows of no leader" in str(refusal(pair.rpc[rm])) if pair.role(rm) else None)  # noqa: B023
            assert pair.get(rm, "/")[0] == 503
        (tmp_path / "go").touch()
        server.thaw()
        submitted.result(120)
        assert pair.client.wait(job, 60).final_status == "SUCCEEDED"
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_only_the_cluster_secret_reaches_a_standbys_files(tmp_path):
    """No ZooKeeper answers, so it stands by for good."""
    with Pair(tmp_path, *free_addresses(1), nodes=(), **with_secret(tmp_path)) as pair:
        pair.daemons["rm1"].start()
        eventually(lambda: pair.role("rm1"))
        request = ours.GetFileRequest(sha256=f"{'0' * 32}-{'0' * 64}")
        for identity, error, words in [
            ("ann", AccessDenied, "SIMPLE"),
            (client_access(pair.config, [pair.rpc["rm1"]]).identity, Standby, "stands by"),
            (node_access(pair.config).identity, RemoteError, "holds no file"),
        ]:
            with Channel(pair.rpc["rm1"], identity) as channel, pytest.raises(error, match=words):
                channel.call(methods.GET_COPY, request)
        with Channel(pair.rpc["rm1"], identity) as channel, pytest.raises(RemoteError, match="not the name"):
            channel.call(methods.PUT_COPY, ours.PutFileRequest(sha256="../../lock", size=1, data=b"x"))


@pytest.mark.parametrize(
    ("settings", "flags", "complaint"),
    [
        ({}, [], "rm1 and rm2 are all on this host. Say which RM this is, with --id"),
        ({}, ["--id", "rm3"], "among ha.rm-ids"),
        ({"security": {"secret-file": "secret"}}, ["--id", "rm1"], "Set ha.zk-auth"),
    ],
)
def test_an_rm_that_cannot_be_one_of_a_pair_says_why(tmp_path, settings, flags, complaint):
    conf = Pair(tmp_path, *free_addresses(1), **settings).conf
    done = subprocess.run([*TREADLE, "rm", "--conf", conf, *flags], capture_output=True, text=True, timeout=60)
    assert done.returncode and complaint in done.stderr and "Traceback" not in done.stderr


def test_a_client_names_both_rms_when_neither_answers(tmp_path):
    with Pair(tmp_path, *free_addresses(1)) as pair, pytest.raises(Unreachable) as raised:
        pair.client.nodes()
    assert all(str(address) in str(raised.value) for address in pair.rpc.values())


def test_a_leader_that_meets_a_fault_gives_up_its_term_and_work_goes_on(zookeeper, tmp_path, monkeypatch):
    saboteur.install(tmp_path, monkeypatch)
    with Pair(tmp_path, zookeeper, plugins={"saboteur": {"folder": str(tmp_path)}}) as pair:
        pair.may_log_tracebacks = True
        first = pair.start().leader()
        with pair.client.master() as master:
            request = master.request(Ask(resources=SMALL))
            master.launch(before := take(master, Granted).container, sleeper(tmp_path))
            pids = pids_in(tmp_path, 1)
            (tmp_path / "grant-in-the-lifecycle").touch()
            master.ask_again(request)
            assert take(master, Granted).container.id.epoch == before.id.epoch + 1
            assert all(map(is_alive, pids)) and sum(node.containers for node in pair.client.nodes()) == 2
        assert b"\ntreadle_rebuilds_total 1.0\n" in eventually(lambda: pair.get(first, "/metrics"))[2]
