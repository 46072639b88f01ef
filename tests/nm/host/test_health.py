import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import defer

from tests.nm.support import is_running, until
from yarn_common.config import load
from yarn_common.config.settings.nodemanager import HealthCheckerConfig, HealthScript
from yarn_common.model.asks import Ask
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb


def script(path, text, **settings):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return HealthScript(path=str(path), **settings)


def health(rm):
    sent = rm.beats[-1].node_health_status
    return sent.is_node_healthy, sent.health_report


@ensureDeferred
@pytest.mark.parametrize(
    ("text", "report"),
    [
        ("echo fine", ""),
        ("echo fine; echo ERROR $2", "ERROR b c"),
        (r"printf 'ERROR \377\r\n'", "ERROR \ufffd"),
        ("yes | head -100000; echo ERROR late", "ERROR late"),
        ("echo no ERROR; echo ' ERROR'; echo error; echo ERROR >&2", ""),
        ("echo ERROR; exit 1", ""),
    ],
)
async def test_hadoops_rules(rm, tmp_path, text, report):
    scripts = {"a": script(tmp_path / "a", text, opts=("a", "b c"))}
    await rm.start_nm(health_checker=HealthCheckerConfig(scripts=scripts, run_before_startup=True))
    sent = rm.registrations[0].node_status.node_health_status
    assert (sent.is_node_healthy, sent.health_report) == (not report, report)


@ensureDeferred
async def test_a_script_that_prints_without_end_makes_the_node_unhealthy(rm, tmp_path):
    scripts = {"a": script(tmp_path / "a", "yes")}
    await rm.start_nm(health_checker=HealthCheckerConfig(scripts=scripts, run_before_startup=True))
    sent = rm.registrations[0].node_status.node_health_status
    assert not sent.is_node_healthy and "printed more than" in sent.health_report


@ensureDeferred
async def test_each_change_is_reported_at_once(rm, tmp_path):
    rm.interval_ms = 3_600_000
    (state := tmp_path / "state").touch()
    scripts = {"a": script(tmp_path / "a", f"cat {state}", interval=0.01), "b": script(tmp_path / "b", "true")}
    await rm.start_nm(health_checker=HealthCheckerConfig(scripts=scripts))
    await until(lambda: rm.beats)
    for text, expected in [("ERROR disk", (False, "ERROR disk")), ("", (True, ""))]:
        state.write_text(text)
        await until(lambda expected=expected: health(rm) == expected)
    (tmp_path / "a").chmod(0o600)
    await until(lambda: "cannot be run" in health(rm)[1])


@ensureDeferred
@pytest.mark.parametrize("timeout", [1, 3600])
async def test_a_script_that_hangs_is_killed_with_its_children(rm, tmp_path, timeout):
    (noted := tmp_path / "pid").touch()
    scripts = {"a": script(tmp_path / "a", f"sleep 600 & echo $! >{noted}; wait")}
    checker = HealthCheckerConfig(scripts=scripts, timeout=timeout, run_before_startup=True)
    starting = defer.ensureDeferred(rm.start_nm(health_checker=checker))
    pid = int(await until(noted.read_text))
    if timeout == 1:
        await starting
        await rm.more_beats(1)
        assert "took more than 1s" in health(rm)[1]
    else:
        await rm.bench.nm.stop()
        with pytest.raises(defer.CancelledError):
            await starting
        assert not rm.registrations
    await until(lambda: not is_running(pid))


@ensureDeferred
async def test_hadoops_settings_and_scripts_that_are_left_out(rm, tmp_path, caplog):
    script(tmp_path / "check", 'echo "ERROR $1+$2"')
    properties = {
        "scripts": "disk, gone,pathless",
        "run-before-startup": "true",
        "disk.path": tmp_path / "check",
        "disk.opts": "a,b",
        "disk.timeout-ms": 60_000,
        "gone.path": tmp_path / "gone",
        "unlisted.path": tmp_path / "check",
    }
    line = "<property><name>yarn.nodemanager.health-checker.{}</name><value>{}</value></property>"
    text = "".join(line.format(*each) for each in properties.items())
    (tmp_path / "yarn-site.xml").write_text(f"<configuration>{text}</configuration>")
    checker = load.load(tmp_path / "yarn-site.xml").nodemanager.health_checker
    assert checker.scripts["disk"].timeout == 60
    await rm.start_nm(health_checker=checker)
    await rm.more_beats(1)
    assert health(rm) == (False, "ERROR a+b")
    assert all(f"'{name}' will not be run" in caplog.text for name in ("gone", "pathless", "unlisted"))


@ensureDeferred
async def test_the_rm_grants_nothing_on_an_unhealthy_node_until_it_recovers(bench, tmp_path):
    (state := tmp_path / "state").write_text("ERROR disk")
    scripts = {"a": script(tmp_path / "a", f"cat {state}", interval=0.01)}
    am = await bench.start(health_checker=HealthCheckerConfig(scripts=scripts, run_before_startup=True))
    await am.allocate(ask=map(convert.row_message, Ask().rows(1)))
    request = pb.GetClusterNodesRequest(node_states=[pb.NS_UNHEALTHY])
    (node,) = (await bench.client.call(methods.CLUSTER_NODES, request)).node_reports
    assert (node.health_report, node.num_containers) == ("ERROR disk", 0)
    state.write_text("")
    await am.allocate_until(lambda: am.grants)
