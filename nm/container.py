"""One container, from its launch context to its exit status: localize, launch, watch, clean up."""

import logging
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import attrs

from nm import archives, logs, record, script
from nm.background import Signal, begin
from nm.cache import Cache, Entry
from nm.fetch import Source
from nm.folders import Folders, write_new
from nm.processes import ProcessTree, new_mark
from yarn_common.config.nm_settings import HdfsConfig
from yarn_common.credentials import TOKEN_FILE_VARIABLE, Credentials
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.ids import Address, ContainerId
from yarn_common.launch import LaunchContext
from yarn_common.records import ContainerStatus, ExitStatus, Token
from yarn_common.tokens import ContainerClaim

log = logging.getLogger(__name__)

_SCRIPT, _TOKENS, _TMP = "launch_container.sh", "container_tokens", "tmp"
_NO_CREDENTIALS = Credentials().serialize()


@attrs.frozen(kw_only=True)
class Node:
    """What the containers of a node have in common."""

    reactor: Any
    name: str
    address: Address
    rm: Address
    hdfs: HdfsConfig
    folders: Folders
    cache: Cache
    logs: logs.Logs
    grace: float
    inherited: Mapping[str, str]  # Variables that an application may replace.
    python: str


class Container:
    def __init__(self, node: Node, container_id: ContainerId, on_change: Callable[["Container"], None]) -> None:
        self.id = container_id
        self.status = ContainerStatus(container_id, False)
        self.changed = Signal(node.reactor)
        self.record = record.Record(f"{node.folders.records}/{container_id}")
        self._node = node
        self._on_change = on_change
        self._work = node.folders.work(container_id)
        self._log_folder: str | None = None
        self._held: list[Entry] = []
        self._tree: ProcessTree | None = None
        self._verdict: tuple[int, str] | None = None  # Why it was stopped.
        self._is_to_rest = False  # Its status says so only once it does.

    def start(self, claim: ContainerClaim, token: Token, launch: LaunchContext) -> None:
        begin(self._run(claim, token, launch))

    def adopt(self, facts: Mapping[str, Any], held: list[Entry]) -> None:
        """Goes on from the record of an earlier NM."""
        self._held = held
        self._work = facts.get("work", self._work)
        self._log_folder = self._node.logs.folder_of(self.id)
        if "verdict" in facts:
            self._verdict = (facts["verdict"][0], facts["verdict"][1])
        if "ended" in facts:
            self._end(*facts["ended"])
        elif "mark" not in facts:
            self._end(*self._verdict or (ExitStatus.ABORTED, "The NM was restarted before the launch."))
        else:
            self._tree = ProcessTree(self._node.reactor, self.record, facts["mark"])
            self._tree.adopt(has_had_term=bool(self._verdict))
            if self._verdict:
                self._tree.stop(max(0, facts["kill_at"] - time.time()) if "kill_at" in facts else self._node.grace)
            elif facts.get("suspended"):
                self.suspend()
            begin(self._watch(self._tree))

    def stop(self, exit_status: int, why: str, grace: float | None = None) -> None:
        """The first stop counts. One whose command has already exited keeps its own status."""
        if self._tree:
            self._tree.doRead()
        if self.status.ended or self._verdict or (self._tree and not self._tree.main_is_running):
            return
        self._verdict = (exit_status, why)
        with suppress(OSError):
            self.record.add(verdict=self._verdict, **({} if grace is None else {"kill_at": time.time() + grace}))
        if self._tree:
            self._tree.stop(self._node.grace if grace is None else grace)
        else:
            self.changed.fire()

    def hurry(self) -> None:
        """Cuts a long grace down to the node's own."""
        if self._tree:
            self._tree.stop(self._node.grace)

    def suspend(self) -> None:
        """One that has no process yet goes on localizing, and is launched when it is resumed."""
        if self._verdict:
            return
        if self._is_to_rest:
            if self.status.suspended:
                self._on_change(self)  # The RM has resumed and suspended it between two heartbeats, and awaits word.
            return
        self._is_to_rest = True
        if self._tree:
            with suppress(OSError):
                self.record.add(suspended=True)
            self._tree.freeze(lambda: self._confirm(suspended=True))
        else:
            self._confirm(suspended=True)

    def resume(self) -> None:
        if not self._is_to_rest or self._verdict:
            return
        if self._tree:
            self._tree.thaw()
            with suppress(OSError):
                self.record.add(suspended=False)
        self._is_to_rest = False  # Only now, so that a repeated order makes up for a thaw that failed.
        self._confirm(suspended=False)
        self.changed.fire()

    def send(self, number: signal.Signals) -> None:
        if self._tree:
            self._tree.send(number)
        elif number != signal.SIGQUIT:  # There are no threads to dump.
            self.stop(128 + number, f"It was sent {number.name} before its launch.")

    def _confirm(self, *, suspended: bool) -> None:
        if self.status.suspended != suspended:
            self.status = attrs.evolve(self.status, suspended=suspended)
            self._on_change(self)

    async def _run(self, claim: ContainerClaim, token: Token, launch: LaunchContext) -> None:
        try:
            task = launch.environment.get("TREADLE_TASK")
            self._log_folder = self._node.logs.create(self.id, task and script.literal(task))
            files = await self._localize(claim, token, launch) if launch.files else {}
            if not self._verdict:
                self._tree = self._launch(claim, launch, files, self._log_folder)
        except Exception as error:
            if not isinstance(error, TreadleError | OSError):
                log.exception("The launch of %s failed", self.id)
            self._verdict = (ExitStatus.UNSET, f"The launch failed on {self._node.name}. {error}")
            log.warning("%s: %s", self.id, self._verdict[1])
        if self._tree:
            await self._watch(self._tree)
        elif self._verdict:
            self._end(*self._verdict)

    async def _localize(self, claim: ContainerClaim, token: Token, launch: LaunchContext) -> dict[str, str]:
        """From each path in the work folder to the cached file. Returns early on a stop, and late on a suspension."""
        node = self._node
        wanted = {archives.inside(self._work, name): file for name, file in launch.files.items()}
        for path in wanted:
            name = path[len(self._work) + 1 :]
            if name.partition("/")[0] in ("", _SCRIPT, _TOKENS):
                raise InvalidInput(f"A file cannot be named {name!r}. Choose another name.")
            while len(path := os.path.dirname(path)) > len(self._work):
                if path in wanted:
                    raise InvalidInput(f"The file {name!r} would lie inside another. Choose another name.")
        self.record.add(version=record.VERSION)
        sources = (Source(file, claim.user, token, node.rm, node.hdfs) for file in wanted.values())
        self._held = [node.cache.hold(source, self.id.application, self.id, self.changed.fire) for source in sources]
        while not self._verdict:
            if error := next((entry.error for entry in self._held if entry.error), None):
                raise TreadleError(error)
            if all(entry.path for entry in self._held) and not self._is_to_rest:
                break
            await self.changed.wait()
        return {path: entry.path for path, entry in zip(wanted, self._held, strict=True) if entry.path}

    def _launch(
        self, claim: ContainerClaim, launch: LaunchContext, files: Mapping[str, str], log_folder: str
    ) -> ProcessTree:
        node, work, mark = self._node, self._work, new_mark()
        application_folders = node.folders.of_application(self.id.application)
        inherited = {**node.inherited, **dict.fromkeys(("USER", "LOGNAME", "HADOOP_USER_NAME"), claim.user)}
        fixed = {
            "CONTAINER_ID": str(self.id),
            "NM_HOST": node.address.host,
            "NM_PORT": str(node.address.port),
            "NM_HTTP_PORT": "0",
            "LOCAL_DIRS": ",".join(application_folders),
            "LOG_DIRS": log_folder,
            "PWD": work,
            TOKEN_FILE_VARIABLE: f"{work}/{_TOKENS}",
            "TREADLE_NODE": node.name,
            "TREADLE_PYTHON": node.python,
        }
        text = script.render(launch, log_folder, inherited, fixed)
        self.record.add(version=record.VERSION, mark=mark, work=work, cached=[entry.name for entry in self._held])
        for folder in application_folders:
            if not os.path.isdir(folder):
                os.makedirs(folder, 0o700)
        os.mkdir(work, 0o700)
        for path, cached in files.items():
            _link(cached, path)
        with suppress(FileExistsError):
            os.mkdir(f"{work}/{_TMP}")
        write_new(f"{work}/{_TOKENS}", launch.credentials or _NO_CREDENTIALS)
        write_new(f"{work}/{_SCRIPT}", text.encode())
        command = " ".join(launch.commands)
        out, err = (logs.default_file(log_folder, stream, command) for stream in ("stdout", "stderr"))
        tree = ProcessTree(node.reactor, self.record, mark)
        tree.spawn(f"./{_SCRIPT}", work, inherited | fixed, out, err)
        return tree

    async def _watch(self, tree: ProcessTree) -> None:
        await tree.wait(self._node.grace)
        if self._verdict:
            self._end(*self._verdict)
        elif tree.exit_status is None:
            self._end(ExitStatus.ABORTED, "The container was lost while its NM was being restarted.")
        elif tree.exit_status == 0:
            self._end(0, "")
        else:
            tail = logs.stderr_tail(self._log_folder) if self._log_folder else ""
            self._end(tree.exit_status, f"{_describe_exit(tree.exit_status)}\n{tail}".rstrip())

    def _end(self, exit_status: int, diagnostics: str) -> None:
        # A path in an error may not be UTF-8, and protobuf would refuse the whole heartbeat.
        diagnostics = diagnostics.encode(errors="replace").decode()
        with suppress(OSError):
            self.record.add(version=record.VERSION, ended=(exit_status, diagnostics))
        self._node.folders.discard(self._work)
        for entry in self._held:
            self._node.cache.release(entry, self.id)
        self._held, self._tree = [], None
        self.status = ContainerStatus(self.id, True, exit_status, diagnostics)
        self._on_change(self)
        self.changed.fire()


def _link(cached: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        # Python looks for a script's modules beside the target of a symbolic link, not beside the link.
        os.link(cached, path)
    except OSError:  # It is a folder, or on another disk.
        os.symlink(cached, path)


def _describe_exit(status: int) -> str:
    with suppress(ValueError):
        return f"The command exited with status {status} ({signal.Signals(status - 128).name})."
    return f"The command exited with status {status}."
