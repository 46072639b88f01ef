"""A real RM and NM on the test's reactor, and an AM that speaks the bare protocol to them."""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from twisted.internet import task

from nm.daemon import NodeManager
from nm.isolation import hierarchies
from rm.daemon import ResourceManager
from yarn_common.base.ids import Address
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.nodemanager import CgroupUse, IsolationConfig, NodeManagerConfig
from yarn_common.config.settings.resourcemanager import ResourceManagerConfig
from yarn_common.errors import RemoteError
from yarn_common.model.asks import Ask
from yarn_common.model.launch import LaunchContext
from yarn_common.process import run
from yarn_common.rpc.twisted_channel import ReactorChannel
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb

ANY_PORT = Address("127.0.0.1", 0)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="It needs root.")


def isolation(cgroups="auto", needs=(), **settings):
    """Skips the test where this process may not use those controllers, or that version at all."""
    use = CgroupUse(cgroups)
    needs = {*needs, *([hierarchies.FREEZER] if use in (CgroupUse.V1, CgroupUse.V2) else [])}
    if lacking := needs - hierarchies.usable(use).keys():
        pytest.skip(f"It needs the cgroup controllers {sorted(lacking)} ({use}).")
    return IsolationConfig(cgroups=use, **{"poll_interval": 0.05} | settings)


def the_reactor():
    from twisted.internet import reactor

    return reactor


async def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        await task.deferLater(the_reactor(), 0.01)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_stopped(pid):
    """Whether a process is stopped by a signal, or by either version's freezer."""
    for controllers, path in hierarchies.own_cgroups(f"/proc/{pid}"):
        state = Path(path, "freezer.state" if controllers else "cgroup.events")
        if state.exists() and state.read_text().endswith(("FROZEN\n", "frozen 1\n")):
            return True
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def make_config(folder, rm=ANY_PORT, rm_settings=None, **settings):
    addresses = dict.fromkeys(("address", "scheduler_address", "resource_tracker_address", "admin_address"), rm)
    defaults = {
        "name": "n1",
        "memory_mb": 65536,
        "cpu_vcores": 64,
        "local_dirs": (f"{folder}/work",),
        "log_dirs": (f"{folder}/logs",),
        "sleep_delay_before_sigkill": 0.2,
    }
    return Config(
        resourcemanager=ResourceManagerConfig(
            **addresses, webapp_address=ANY_PORT, state_dir=f"{folder}/rm", **(rm_settings or {})
        ),
        nodemanager=NodeManagerConfig(**defaults | settings),
    )


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.closing = []

    async def start_rm(self, address=ANY_PORT, **settings):
        self.rm = ResourceManager(the_reactor(), make_config(self.folder, address, settings))
        self.closing.insert(0, self.rm.stop)
        await self.rm.start()
        self.client = self.channel(self.rm.address)

    def make_nm(self, rm=None, **settings):
        nm = NodeManager(the_reactor(), make_config(self.folder, rm or self.rm.address, **settings))
        self.closing.append(nm.stop)
        return nm

    async def start_nm(self, **settings):
        self.nm = self.make_nm(**settings)
        await self.nm.start()

    def spawn_nm(self, rm, prefix=(), **settings):
        """Starts an NM in a process of its own, for a test to kill. It would wait ten minutes before a KILL."""
        given = pickle.dumps({"sleep_delay_before_sigkill": 600} | settings).hex()
        command = [*prefix, sys.executable, "-m", "tests.nm.support", str(self.folder), str(rm), given]
        process = subprocess.Popen(command, cwd=Path(__file__).parents[2])
        self.closing.append(lambda: crash(process))
        return process

    async def start(self, **nm_settings):
        await self.start_rm()
        await self.start_nm(**nm_settings)
        return await self.master()

    def channel(self, address, token=None):
        channel = ReactorChannel(the_reactor(), address, token)
        self.closing.append(channel.close)
        return channel

    async def master(self):
        call = self.client.call
        app = (await call(methods.NEW_APPLICATION, pb.GetNewApplicationRequest())).application_id
        submission = pb.ApplicationSubmissionContext(application_id=app, unmanaged_am=True)
        await call(methods.SUBMIT, pb.SubmitApplicationRequest(application_submission_context=submission))
        answer = await call(methods.APPLICATION_REPORT, pb.GetApplicationReportRequest(application_id=app))
        rm = self.channel(self.rm.address, convert.read_token(answer.application_report.am_rm_token))
        await rm.call(methods.REGISTER_MASTER, pb.RegisterApplicationMasterRequest())
        return Master(self, app, rm)

    def left_in(self, part):
        return sorted(Path(self.folder, "work", f"treadle-{part}").iterdir())

    async def close(self):
        for close in reversed(self.closing):
            if waiting := close():
                await waiting


class Master:
    def __init__(self, cluster, app, rm):
        self.cluster, self.app, self.rm = cluster, app, rm
        self.grants, self.exits = [], {}
        self.response_id = self.asks = 0

    async def allocate(self, **fields):
        answer = await self.rm.call(methods.ALLOCATE, pb.AllocateRequest(response_id=self.response_id, **fields))
        self.response_id = answer.response_id
        self.grants += map(convert.read_container, answer.allocated_containers)
        self.exits |= {status.id: status for status in map(convert.read_status, answer.completed_container_statuses)}
        for sent in answer.nm_tokens:
            self.nm = self.cluster.channel(convert.read_address(sent.node_id), convert.read_token(sent.token))

    async def allocate_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "The RM never said so."
            await self.rm.call(methods.AWAIT_MASTER_NEWS, ours.Empty())
            await self.allocate()

    async def grant(self):
        self.asks += 1
        await self.allocate(ask=map(convert.row_message, Ask().rows(self.asks)))
        await self.allocate_until(lambda: self.grants)
        return self.grants.pop()

    async def release(self, container):
        await self.allocate(release=[convert.container_id_message(container.id)])

    async def launch(self, container, command, **context):
        start = pb.StartContainerRequest(
            container_token=convert.token_message(container.token),
            container_launch_context=convert.launch_context_message(LaunchContext(commands=(command,), **context)),
        )
        request = pb.StartContainersRequest(start_container_request=[start])
        answer = raising(await self.nm.call(methods.START_CONTAINERS, request))
        assert list(map(convert.read_container_id, answer.succeeded_requests)) == [container.id]

    async def start(self, command, **context):
        container = await self.grant()
        await self.launch(container, command, **context)
        return container

    async def script(self, text, **context):
        """Starts plain shell text, with no escaping for the two parses."""
        path = self.cluster.folder / f"{self.app.id}-{self.asks}.sh"
        path.write_text(text)
        return await self.start(f"exec sh {path}", **context)

    async def exit_of(self, container):
        await self.allocate_until(lambda: container.id in self.exits)
        return self.exits[container.id]

    async def run(self, command, **context):
        return await self.exit_of(await self.start(command, **context))

    async def output(self, command, **context):
        status = await self.run(command, **context)
        assert status.exit_status == 0, status.diagnostics
        return (await self.read(status)).data.decode()

    async def stop(self, container):
        request = pb.StopContainersRequest(container_id=[convert.container_id_message(container.id)])
        raising(await self.nm.call(methods.STOP_CONTAINERS, request))

    async def status(self, container):
        request = pb.GetContainerStatusesRequest(container_id=[convert.container_id_message(container.id)])
        return convert.read_status(raising(await self.nm.call(methods.CONTAINER_STATUSES, request)).status[0])

    async def read(self, container, name="stdout", offset=0, wait_ms=0):
        request = ours.ReadLogRequest(
            container_id=convert.container_id_message(container.id), name=name, offset=offset, wait_ms=wait_ms
        )
        return await self.nm.call(methods.READ_LOG, request)

    async def pids(self, container, count):
        """Returns the numbers in the first `count` lines that a container prints."""
        text = b""
        while text.count(b"\n") < count:
            chunk = await self.read(container, offset=len(text), wait_ms=20_000)
            assert chunk.data or not chunk.end
            text += chunk.data
        return [int(word) for word in text.split()]

    async def listing(self):
        return (await self.nm.call(methods.LIST_LOGS, ours.ApplicationRequest(application_id=self.app))).containers

    async def finish(self):
        request = pb.FinishApplicationMasterRequest(final_application_status=pb.APP_SUCCEEDED)
        await self.rm.call(methods.FINISH_MASTER, request)


def crash(process):
    process.kill()
    process.wait()


def raising(answer):
    for failed in answer.failed_requests:
        raise RemoteError.from_wire(failed.exception.class_name, failed.exception.message)
    return answer


if __name__ == "__main__":  # An NM that a test can kill.
    config = make_config(sys.argv[1], Address.parse(sys.argv[2]), **pickle.loads(bytes.fromhex(sys.argv[3])))
    run.run(lambda reactor: NodeManager(reactor, config))
