"""An RM whose answers a test writes."""

import time

from twisted.internet import defer

from am_client.staging.command import launch_context
from tests.nm.support import ANY_PORT, Master, the_reactor, until
from yarn_common.base.ids import ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.model.asks import AskKey
from yarn_common.model.records import Container, ContainerStatus
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_protocol import AuthPolicy
from yarn_common.security import tokens
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb

ATTEMPT = AttemptId(ApplicationId(7, 1), 1)


class ScriptedRM:
    def __init__(self, bench):
        self.bench, self.key = bench, tokens.MasterKey.generate()
        self.registrations, self.beats, self.news = [], [], []
        self.answer = lambda status: {}
        self.interval_ms = 10
        self.started = 0
        self.server = Server(the_reactor(), AuthPolicy(None, True))
        self.server.serve(methods.REGISTER_NODE, self._register)
        self.server.serve(methods.HEARTBEAT, self._heartbeat)
        self.server.serve(methods.AWAIT_NODE_NEWS, self._await_news)
        self.address = self.server.listen(ANY_PORT)

    def _register(self, _, request):
        self.registrations.append(request)
        self.node = convert.read_address(request.node_id)
        key = pb.MasterKey(key_id=self.key.id, bytes=self.key.secret)
        return pb.RegisterNodeManagerResponse(container_token_master_key=key, nm_token_master_key=key, rm_identifier=7)

    def _heartbeat(self, _, request):
        self.beats.append(status := request.node_status)
        return pb.NodeHeartbeatResponse(
            response_id=status.response_id + 1,
            next_heart_beat_interval=self.interval_ms,
            **self.answer(status),
        )

    def take_pulses(self):
        """Serves pulses. Until this is called the RM knows none, and so sees every heartbeat."""
        self.pulses, self.pulse_answer = [], dict

        def pulse(_, request):
            self.pulses.append(request)
            return ours.NodePulseResponse(next_heart_beat_interval=self.interval_ms, **self.pulse_answer())

        self.server.serve(methods.NODE_PULSE, pulse)

    def _await_news(self, *_):
        self.news.append(defer.Deferred())
        return self.news[-1]

    async def start_nm(self, **settings):
        await self.bench.start_nm(rm=self.address, **settings)
        return self.master(self.bench.nm.address)

    def master(self, node, attempt=ATTEMPT):
        am = Master(self.bench, None, None)
        am.nm = self.bench.channel(self.node, tokens.node_token(self.key, attempt, node, "me"))
        return am

    def grant(self, number=1, **changes):
        granted = tokens.ContainerTokenFields(
            id=ContainerId(ATTEMPT, number),
            node=self.node,
            user="me",
            resources=Resources(1024, 1),
            key=AskKey(0, 0),
            is_master=False,
            issued=time.time(),
            expires=time.time() + 600,
            rm_id=7,
        )
        token = tokens.container_token(self.key, granted._replace(**changes))
        return Container(changes.get("id", granted.id), "n1", granted.node, granted.resources, granted.key, token)

    async def start(self, am, command, token_fields=None, **context):
        """Grants a container with those changes to its token's fields, and launches it. A list is a program's words."""
        self.started += 1
        container = self.grant(self.started, **token_fields or {})
        words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        made = launch_context(words, context.pop("environment", {}), {})
        await am.launch(container, made.commands[0], environment=made.environment, **context)
        return container

    async def run(self, am, command, token_fields=None, **context):
        return await self.exit_of(await self.start(am, command, token_fields, **context))

    async def output(self, am, command, token_fields=None, **context):
        status = await self.run(am, command, token_fields, **context)
        assert status.exit_status == 0, status.diagnostics
        return (await am.read(status)).data.decode()

    async def more_beats(self, count=3):
        goal = len(self.beats) + count
        await until(lambda: len(self.beats) >= goal)

    def order(self, **fields):
        """Puts orders in the answer to the next heartbeat only, and ends the NM's long poll."""
        orders = [fields]
        self.answer = lambda _: orders.pop() if orders else {}
        for waiting in self.news:
            if not waiting.called:
                waiting.callback(ours.Empty())

    def heard_of(self, container):
        """Returns the latest status that the NM has sent of a container."""
        sent = (convert.read_status(each) for beat in reversed(self.beats) for each in beat.containers_statuses)
        return next((status for status in sent if status.id == container.id), ContainerStatus(container.id, False))

    async def exit_of(self, container):
        await until(lambda: self.heard_of(container).ended)
        return self.heard_of(container)
