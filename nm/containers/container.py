"""One container, from its launch context to its exit status: localize, launch, watch, clean up."""

import base64
import logging
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import attrs

from nm.containers import workspace
from nm.containers.services import NodeServices
from nm.host.accounts import LocalAccount
from nm.host.background import Broadcast, begin
from nm.isolation.cgroup import Cgroup, Limits
from nm.isolation.hierarchies import Place
from nm.isolation.meter import Meter, Verdict
from nm.launch import script, state_file
from nm.launch.process_scan import new_mark
from nm.launch.processes import ProcessTree
from nm.localization.cache import CacheEntry
from nm.localization.fetch import Source
from nm.logs import local
from yarn_common.base.ids import ContainerId
from yarn_common.base.resources import GPU
from yarn_common.errors import TreadleError
from yarn_common.model.launch import LaunchContext
from yarn_common.model.records import ContainerStatus, ExitStatus, Token, Used
from yarn_common.security.tokens import ContainerTokenFields
from yarn_common.wire.utf8 import printable

log = logging.getLogger(__name__)

_GPU_WAIT = 0.1  # Seconds between looks at whether another container has let go of them.


class NodeContainer:
    def __init__(
        self, node: NodeServices, container_id: ContainerId, on_change: Callable[["NodeContainer"], None]
    ) -> None:
        self.id = container_id
        self.status = ContainerStatus(container_id, False)
        self.changed = Broadcast(node.reactor)
        self.record = state_file.Record(f"{node.folders.records}/{container_id}")
        self.token_identifier = b""  # From which a restarted RM learns what it granted.
        self.work = node.folders.work(container_id)
        self.log_folder: str | None = None
        self.tree: ProcessTree | None = None  # These two are set while it has processes.
        self.meter: Meter | None = None
        self._node = node
        self._grace = node.settings.sleep_delay_before_sigkill
        self._on_change = on_change
        self._held: list[CacheEntry] = []
        self._gpus: list[str] = []
        self._user: str | None = None  # Unset if an earlier NM launched it.
        self._ended_unseen: float | None = None
        self._verdict: Verdict | None = None  # Why it was stopped.
        self._is_to_rest = False  # Its status says so only once it does.

    def start(self, claim: ContainerTokenFields, token: Token, launch: LaunchContext) -> None:
        self.token_identifier, self._user = token.identifier, claim.user
        begin(self._run(claim, token, launch))

    def adopt(self, facts: Mapping[str, Any], held: list[CacheEntry]) -> None:
        """Goes on from the record of an earlier NM."""
        self._held = held
        self.work = facts.get("work", self.work)
        self.log_folder = self._node.logs.folder_of(self.id)
        self.token_identifier = base64.b64decode(facts.get("token", ""))
        if "verdict" in facts:
            self._verdict = (facts["verdict"][0], facts["verdict"][1])
        if "ended" in facts:
            self._end(*facts["ended"], used=Used(*facts["used"]) if facts.get("used") else None)
        elif "mark" not in facts:
            self._end(*self._verdict or (ExitStatus.ABORTED, "The NM was restarted before the launch."))
        else:
            self._adopt_processes(facts)

    def _adopt_processes(self, facts: Mapping[str, Any]) -> None:
        self._gpus = facts.get("gpus", [])
        self._node.gpus.hold(self._gpus)
        cgroup = None
        if places := facts.get("cgroup"):
            cgroup = Cgroup({controller: Place(*place) for controller, place in places.items()})
            cgroup.cpu_before = facts["cpu_before"]
        limits = Limits(memory_mib=facts.get("memory_mib"), processes=facts.get("processes"))
        self.meter = Meter(limits, cgroup, facts.get("started", time.time()))
        tree = self.tree = ProcessTree(self._node.reactor, self.record, facts["mark"], cgroup)
        tree.has_had_term = bool(self._verdict)
        tree.wrapper.adopt()
        if not tree.wrapper.is_running:
            self._ended_unseen = os.stat(self.record.path).st_mtime
        if self._verdict:
            tree.stop(max(0, facts["kill_at"] - time.time()) if "kill_at" in facts else self._grace)
        elif facts.get("suspended"):
            self.suspend()
        begin(self._watch(tree, self.meter))

    def stop(self, exit_status: int, why: str, grace: float | None = None) -> None:
        """The first stop counts. One whose command has already exited keeps its own status."""
        if self.tree:
            self.tree.wrapper.doRead()
        if self.status.ended or self._verdict or (self.tree and not self.tree.wrapper.is_running):
            return
        self._verdict = (exit_status, why)
        with suppress(OSError):
            self.record.add(verdict=self._verdict, **({} if grace is None else {"kill_at": time.time() + grace}))
        if self.tree:
            self.tree.stop(self._grace if grace is None else grace)
        else:
            self.changed.fire()

    def hurry(self) -> None:
        """Cuts a long grace down to the node's own."""
        if self.tree:
            self.tree.stop(self._grace)

    def suspend(self) -> None:
        """One that has no process yet goes on localizing, and is launched when it is resumed."""
        if self._verdict:
            return
        if self._is_to_rest:
            if self.status.suspended:
                self._on_change(self)  # The RM has resumed and suspended it between two heartbeats, and awaits word.
            return
        self._is_to_rest = True
        if self.tree:
            with suppress(OSError):
                self.record.add(suspended=True)
            self.tree.freeze(lambda: self._confirm(suspended=True))
        else:
            self._confirm(suspended=True)

    def resume(self) -> None:
        if not self._is_to_rest or self._verdict:
            return
        if self.tree:
            self.tree.thaw()
            with suppress(OSError):
                self.record.add(suspended=False)
        self._is_to_rest = False  # Only now, so that a repeated order makes up for a thaw that failed.
        self._confirm(suspended=False)
        self.changed.fire()

    def send(self, number: signal.Signals) -> None:
        if self.tree:
            self.tree.send(number)
        elif number != signal.SIGQUIT:  # There are no threads to dump.
            self.stop(128 + number, f"It was sent {number.name} before its launch.")

    def _confirm(self, *, suspended: bool) -> None:
        if self.status.suspended != suspended:
            self.status = attrs.evolve(self.status, suspended=suspended)
            self._on_change(self)

    async def _run(self, claim: ContainerTokenFields, token: Token, launch: LaunchContext) -> None:
        node = self._node
        try:
            task = launch.environment.get("TREADLE_TASK")
            self.log_folder = node.logs.create(self.id, task and script.literal(task[: local.MAX_TASK]))
            script.check_size(launch, self.log_folder)
            if launch.files or node.accounts or claim.resources.named:  # It may have to wait.
                self.record.add(**self._identity())
            account = await node.accounts.find(claim.user) if node.accounts else None
            files = await self._gather(claim, token, launch, account)
            if not self._verdict:
                self._launch(claim, launch, account, files, self.log_folder)
        except Exception as error:
            if not isinstance(error, TreadleError | OSError):
                log.exception("The launch of %s failed", self.id)
            self._verdict = (ExitStatus.UNSET, f"The launch failed on {node.name}. {error}")
            log.warning("%s: %s", self.id, self._verdict[1])
        if self.tree and self.meter:
            await self._watch(self.tree, self.meter)
        elif self._verdict:
            self._end(*self._verdict)

    def _identity(self) -> dict[str, object]:
        return {"version": state_file.VERSION, "token": base64.b64encode(self.token_identifier).decode()}

    async def _gather(
        self, claim: ContainerTokenFields, token: Token, launch: LaunchContext, account: LocalAccount | None
    ) -> dict[str, str]:
        """Gets its GPUs, and its files by their paths. Returns early on a stop, and late on a suspension."""
        node, wanted, gpu_count = self._node, workspace.files_wanted(launch), claim.resources.get(GPU)
        sources = (
            Source(file, claim.user, token, node.rm, node.settings.hdfs, node.access) for file in wanted.values()
        )
        self._held = [node.cache.hold(source, account, self.id, self.changed.fire) for source in sources]
        while not self._verdict:
            if error := next((entry.error for entry in self._held if entry.error), None):
                raise TreadleError(error)
            if self._is_to_rest or not all(entry.path for entry in self._held):
                await self.changed.wait()
            elif (taken := node.gpus.take(gpu_count)) is None:
                await self.changed.wait(_GPU_WAIT)
            else:
                self._gpus = taken
                break
        return {path: entry.path for path, entry in zip(wanted, self._held, strict=True) if entry.path}

    def _launch(
        self,
        claim: ContainerTokenFields,
        launch: LaunchContext,
        account: LocalAccount | None,
        files: Mapping[str, str],
        log_folder: str,
    ) -> None:
        node, mark, started = self._node, new_mark(), time.time()
        inherited, fixed = workspace.variables(node, claim, account, log_folder, self._gpus)
        rendered = script.render(launch, log_folder, fixed)
        workspace.build(node, claim, account, files, rendered.text, launch.credentials)
        limits = workspace.limits(node, claim, launch, self._gpus)
        cgroup = node.cgroups.take(claim.user, limits)
        try:
            self.record.add(
                **self._identity(),
                mark=mark,
                work=self.work,
                cached=[entry.name for entry in self._held],
                gpus=self._gpus,
                started=started,
                memory_mib=limits.memory_mib,
                processes=limits.processes,
                cgroup=cgroup and cgroup.places,
                cpu_before=cgroup and cgroup.cpu_before,
            )
            tree = ProcessTree(node.reactor, self.record, mark, cgroup)
            command = rendered.words(self.work, mark, account.prefix if account else ())
            with local.streams(log_folder, " ".join(launch.commands), account) as streams:
                tree.wrapper.spawn(command, cgroup.gates if cgroup else (), inherited | fixed, streams)
        except BaseException:
            if cgroup:
                cgroup.remove()
            raise
        self.tree, self.meter = tree, Meter(limits, cgroup, started)

    async def _watch(self, tree: ProcessTree, meter: Meter) -> None:
        await tree.wait(self._grace)
        used, excess = meter.finish(tree.wrapper.cpu_seconds, self._ended_unseen or time.time())
        status, cgroup = tree.wrapper.exit_status, meter.cgroup
        if not (verdict := self._verdict or excess):
            if status is None:
                verdict = (ExitStatus.ABORTED, "The container was lost while its NM was being restarted.")
            elif status:
                tail = local.stderr_tail(self.log_folder) if self.log_folder else ""
                verdict = (status, f"{_describe_exit(status)}{meter.remark()}\n{tail}".rstrip())
        is_recorded = self._record_end(*verdict or (0, ""), used)
        # Were its end not on disk, a restarted NM would take the cgroup's next processes for this one's.
        if cgroup and self._user and is_recorded and not verdict and tree.is_untouched and meter.is_barely_used:
            cgroup.cpu_before += used.cpu_seconds
            self._node.cgroups.keep(cgroup, self._user, meter.limits)
        elif cgroup:
            cgroup.remove()
        self._let_go()

    def _end(self, exit_status: int, diagnostics: str, *, used: Used | None = None) -> None:
        self._record_end(exit_status, diagnostics, used)
        self._let_go()

    def _record_end(self, exit_status: int, diagnostics: str, used: Used | None) -> bool:
        # A path in an error may not be UTF-8, and protobuf would refuse the whole heartbeat.
        diagnostics = printable(diagnostics)
        self.status = ContainerStatus(self.id, True, exit_status, diagnostics, used=used)
        try:
            self.record.add(
                version=state_file.VERSION, ended=(exit_status, diagnostics), used=used and attrs.astuple(used)
            )
        except OSError:
            return False
        return True

    def _let_go(self) -> None:
        node = self._node
        node.folders.discard(self.work)
        node.gpus.release(self._gpus)
        for entry in self._held:
            node.cache.release(entry, self.id)
        self._held, self._gpus, self.tree, self.meter = [], [], None, None
        if node.copier and self.log_folder:
            node.copier.add(self.id)
        self._on_change(self)
        self.changed.fire()


def _describe_exit(status: int) -> str:
    with suppress(ValueError):
        return f"The command exited with status {status} ({signal.Signals(status - 128).name})."
    return f"The command exited with status {status}."
