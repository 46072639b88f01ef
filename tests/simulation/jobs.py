"""A client that submits a job and may kill it, and an AM that drives the library's ask table."""

import contextlib

import attrs

from am_client.am.ask_table import AllocateReply, AskTable
from am_client.events import AskRefused, Exited, GangGranted, Granted, Inherited
from rm.lifecycle.peers.am_tracker import AllocateCall
from rm.model.state import Submission
from tests.simulation.network import Caller
from yarn_common.base.ids import AttemptId
from yarn_common.base.resources import Resources
from yarn_common.errors import AttemptNotFound, InvalidAsk, InvalidMasterRequest, NotRegistered, TreadleError
from yarn_common.model.asks import AM_KEY, ANYWHERE, Ask, Row
from yarn_common.model.launch import LaunchContext
from yarn_common.model.records import AppState, ExitStatus, FinalStatus, SubmitOptions
from yarn_common.model.tasks import ExitReason

ASK_OPTIONS = [
    {},
    {},
    {"tags": "role=web", "anti_affinity": "node", "name": "web"},
    {"gang": True},
    {"time_limit": 8},
    {"nodes": "n1"},
]


class Client(Caller):
    def __init__(self, sim):
        super().__init__(sim)
        chance = sim.chance
        self.id = None
        self.is_managed = chance.random() < 0.7
        self.fields = {
            "user": chance.choice(["ann", "bob"]),
            "queue": chance.choice("ab"),
            "max_attempts": chance.choice([1, 2, 3]),
            "keep_containers": chance.random() < 0.5,
            "options": SubmitOptions(
                class_=chance.choice(sim.classes[len(sim.clients) > 2]), resumes=chance.random() < 0.5
            ),
        }
        self.ask = Ask(count=chance.randint(1, 3), **chance.choice(ASK_OPTIONS))
        self.is_acknowledged = self.is_refused = self.wants_kill = False
        self.final_state = None  # Once a kill or a finish has been acknowledged.
        self.crashes = 0

    def begin(self):
        if not self.id:
            self.call(self._issue, self._issued)
        elif not (self.is_acknowledged or self.is_refused):
            self.call(self._submit, self._submitted)
        elif self.wants_kill and self.is_acknowledged and not self.final_state:
            self.call(self._kill, self._killed)

    def _issue(self, manager, answer):
        app_id = manager.applications.app_ids.issue(self.fields["user"])
        assert app_id not in self.sim.clients_by_id
        self.sim.clients_by_id[app_id] = self
        manager.context.journal.when_durable(lambda: answer(app_id), answer)

    def _issued(self, result):
        if not isinstance(result, TreadleError):
            self.id = result

    def _submit(self, manager, answer):
        am = (Row(AM_KEY, ANYWHERE, 1, Resources(1024, 0)),) if self.is_managed else ()
        launch = LaunchContext(commands=(f"run {self.id}",))
        manager.applications.submit(Submission(id=self.id, am=am, launch=launch, **self.fields))
        manager.context.journal.when_durable(answer, answer)

    def _submitted(self, error):
        if error:
            assert self.sim.disk.has_failed, error  # An id is good across restarts.
            self.is_refused = True
            return
        self.is_acknowledged = True
        if not self.is_managed:
            self.sim.masters.append(Master(self.sim, self, AttemptId(self.id, 1)))

    def _kill(self, manager, answer):
        application = manager.applications.get(self.id)
        manager.user_actions.kill(application, self.fields["user"])
        state = application.state
        manager.context.journal.when_durable(lambda: answer(state), answer)

    def _killed(self, result):
        if not isinstance(result, TreadleError):
            self.final_state = result


class Master(Caller):
    """Runs tasks until as many have ended by themselves as its ask counts."""

    def __init__(self, sim, client, attempt, node=None, own=None):
        super().__init__(sim)
        self.client, self.attempt, self.node, self.own = client, attempt, node, own
        self.table = AskTable(own)
        self.table.tells_late_successes = client.fields["options"].resumes
        self.request = self.table.add(client.ask)
        self.is_alive, self.is_registered, self.is_paused = True, False, False
        self.held, self.unlaunched, self.exited = {}, {}, set()
        self.released, self.lost = set(), set()
        self.told = {}  # The last exit status that an RM has put in an answer, for each container.

    def die(self):
        self.is_alive, self.open_call = False, None

    def act(self):
        if self.is_paused:
            return
        if self.is_alive and not (self.node and (self.node.is_cut_off or self.node.running[self.own].is_suspended)):
            for grant in self.unlaunched.values():
                self.sim.network.send(lambda grant=grant: self._launch(grant))
            super().act()

    def begin(self):
        if not self.is_registered:
            self.call(self._register, self._registered)
        elif self.table.is_idle:
            self.call(self._finish, self._finished)
        else:
            call = AllocateCall(**attrs.asdict(self.table.call(), recurse=False))
            self.call(lambda manager, answer: answer(self._allocate(manager, call)), self._answered)

    def _allocate(self, manager, call):
        attempt = manager.masters.find(self.attempt)
        last, answer = attempt and attempt.last_answer, manager.masters.allocate(self.attempt, call)
        if answer is not last:
            self.sim.check_exits(answer.exits)
            self.told.update((status.id, status.exit_status) for status in answer.exits)
            if self.table.tells_late_successes and not attempt.is_over:
                self.sim.check_losses(self.told)
        return answer

    def _register(self, manager, answer):
        attempt = manager.masters.register(self.attempt, "host", 1, "")
        answer(manager.masters.take_inherited(attempt)[0])

    def _registered(self, result):
        if isinstance(result, InvalidMasterRequest) and "already registered" in str(result):
            result = ()  # As the library takes it.
        if not self._is_error(result):
            self.is_registered = True
            self.table.inherit(result)
            self._take_events()

    def _finish(self, manager, answer):
        manager.masters.finish(self.attempt, FinalStatus.SUCCEEDED, "", "", 0)
        manager.context.journal.when_durable(lambda: answer(True), lambda _: answer(False))

    def _finished(self, result):
        if not self._is_error(result) and result:
            self.client.final_state = AppState.FINISHED
            self.exit(0)

    def exit(self, status):
        if self.node:
            self.node.end(self.own, status)
        self.die()

    def _is_error(self, result):
        if isinstance(result, NotRegistered):
            self.is_registered = False
        elif isinstance(result, AttemptNotFound):
            self.exit(1)
        else:
            assert not isinstance(result, TreadleError), result
        return isinstance(result, TreadleError)

    def _answered(self, result):
        if isinstance(result, InvalidAsk):
            assert "at once" in str(result), result  # A gang may be too big for the nodes that are left.
            self.table.refused(result)
            with contextlib.suppress(AskRefused):
                self._take_events()
            return
        if isinstance(result, NotRegistered):
            self.table.forgotten()
        if not self._is_error(result):
            news = {name: getattr(result, name) for name in ("granted", "inherited", "exits", "preemptions")}
            self.table.answered(AllocateReply(response_id=result.response_id, **news))
            self._take_events()

    def _take_events(self):
        while event := self.table.next_event():
            for each in event.members if isinstance(event, GangGranted) else [event]:
                if isinstance(each, Granted | Inherited):
                    container = each.container
                    assert container.id not in self.held and container.id not in self.exited
                    self.held[container.id] = container
                    if isinstance(each, Granted):
                        self.unlaunched[container.id] = container
                elif isinstance(each, Exited) and each.container.id not in self.held:
                    assert self.table.tells_late_successes and self.sim.outcomes[each.container.id] == 0
                    self.sim.seen["success after a loss"] += each.container.id in self.lost
                elif isinstance(each, Exited):
                    self._exited(each)
        assert sum(each.attempt == self.attempt for each in self.held) <= self.client.ask.count

    def _exited(self, event):
        sim, container = self.sim, self.held.pop(event.container.id)
        self.exited.add(container.id)
        self.unlaunched.pop(container.id, None)
        sim.seen[event.reason] += 1
        if event.reason in (ExitReason.SUCCEEDED, ExitReason.FAILED):
            assert sim.outcomes[container.id] == event.exit_status
        elif event.reason is ExitReason.LOST and container.id in sim.started:
            was_stopped = sim.outcomes.get(container.id) == ExitStatus.KILLED_BY_RM and sim.disk.has_failed
            is_excused = was_stopped or container.id in self.released or container.id.attempt != self.attempt
            assert is_excused or sim.was_disturbed(container.id), f"{container.id} was lost for no reason"
        if event.reason is ExitReason.LOST:
            self.lost.add(container.id)
        if event.reason.is_mishap and event.request is self.request:
            self.table.resize(self.request, self.request.count + 1)

    def _launch(self, grant):
        result = self.sim.nodes[grant.node_name].start(grant)
        if result is not None and self.is_alive and self.unlaunched.pop(grant.id, None) and isinstance(result, str):
            self.table.launch_failed(grant.id, result)
            self._take_events()

    def release_one(self):
        if self.is_alive and self.held:
            container_id = self.sim.chance.choice(list(self.held))
            self.released.add(container_id)
            self.table.release(container_id)
