"""Submits applications and watches them."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from am_client import hadoop
from am_client.cluster import Cluster, NewApplication, about
from am_client.files import Shipper, Source
from am_client.jobs import Job, JobResult
from am_client.logs import ApplicationLogs, LogChunk
from am_client.master import Master
from am_client.shell import Command, launch_context
from am_client.stock import handover
from am_client.stock.attached import AttachedJob
from am_client.stock.groups import gang_asks
from yarn_common import documents
from yarn_common.asks import Ask
from yarn_common.credentials import TOKEN_FILE_VARIABLE, Credentials
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.ids import Address, ApplicationId
from yarn_common.launch import LocalFile
from yarn_common.records import AppState, NodeChange, SubmitOptions, Token
from yarn_common.reports import ApplicationReport, ContainerReport, NodeReport, QueueReport, Why
from yarn_common.rpc.client_side import current_user
from yarn_common.tokens import MASTER_TOKEN
from yarn_common.units import parse_duration
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

if TYPE_CHECKING:
    from yarn_common.config.model import Config

Duration = float | str

_ADDRESS_VARIABLES = ("TREADLE_RM_ADDRESS", "TREADLE_RM_SCHEDULER_ADDRESS")
_STOCK_AM = 'exec "${TREADLE_PYTHON:-python3}" -m am_client.stock'
# It mostly waits, and a core of its own could keep a task that needs the whole node from ever starting.
_STOCK_AM_ASK = Ask(resources={"memory": "256MiB", "vcores": 0})


class Client:
    """Nothing is connected until the first call, which fails at once if the cluster is down."""

    def __init__(self, conf: "Config | Path | str | None" = None) -> None:
        self._cluster = _find_cluster(conf)

    def close(self) -> None:
        self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Looking

    def applications(self, states: Iterable[AppState | str] | None = None) -> list[ApplicationReport]:
        """Those in any of the states, or all that the RM remembers, oldest first."""
        return self._cluster.reports(map(_state, _several(states or ())))

    def application(self, application: ApplicationId | str) -> ApplicationReport:
        return self._cluster.report(_id(application))

    def containers(self, application: ApplicationId | str) -> list[ContainerReport]:
        return self._cluster.document(methods.CONTAINER_REPORTS, about(_id(application)), list[ContainerReport])

    def nodes(self) -> list[NodeReport]:
        return self._cluster.nodes()

    def queues(self) -> list[QueueReport]:
        return self._cluster.document(methods.QUEUES, ours.Empty(), list[QueueReport])

    def why(self, application: ApplicationId | str) -> Why:
        return self._cluster.why(_id(application))

    def wait(self, application: ApplicationId | str, timeout: Duration | None = None) -> ApplicationReport:
        """Its report once it has ended, or as it is after `timeout`. An RM may restart meanwhile."""
        seconds = None if timeout is None else parse_duration(timeout)
        return self._cluster.wait(_id(application), seconds, until_gone=False)

    def logs(self, application: ApplicationId | str, follow: bool = False) -> Iterator[LogChunk]:
        """With `follow`, goes on until the application has ended. Raises LogsMissing last, if at all."""
        return ApplicationLogs(self._cluster, _id(application)).read(follow)

    # Acting

    def kill(self, application: ApplicationId | str) -> None:
        self._cluster.kill(_id(application))

    def change_node(
        self,
        name: str,
        *,
        set_labels: Mapping[str, str] | None = None,
        remove_labels: Iterable[str] = (),
        add_taints: Iterable[str] = (),
        remove_taints: Iterable[str] = (),
        partition: str | None = None,
        draining: bool | None = None,
    ) -> NodeReport:
        """Changes a running node, and returns it as it now is. What is left out stays as it was."""
        change = NodeChange(
            name=name,
            set_labels=dict(set_labels or {}),
            remove_labels=_several(remove_labels),
            add_taints=_several(add_taints),
            remove_taints=_several(remove_taints),
            partition=partition,
            draining=draining,
        )
        return self._cluster.document(methods.CHANGE_NODE, ours.Document(json=documents.to_json(change)), NodeReport)

    def submit(
        self,
        command: Command,
        *,
        name: str = "application",
        queue: str | None = None,
        ask: Ask | None = None,
        env: Mapping[str, str] | None = None,
        files: Iterable[Source] = (),
        archives: Iterable[Source] = (),
        start_within: Duration | None = None,
        max_attempts: int = 0,
        gang: Iterable[Ask] = (),
    ) -> ApplicationId:
        """Has the cluster run `command` as an AM, in a container that `ask` describes.

        With `gang`, the AM starts only when there is room for that too, and the room is held until it asks.
        """
        options = _options(start_within, gang=gang)
        new = self._cluster.new_application()
        shipped = Shipper(self._cluster, new.id, new.is_treadle).resolve(files, archives)
        self._submit(new, name, queue, options, ask or Ask(), command, env or {}, shipped, max_attempts)
        return new.id

    def submit_job(self, job: Job) -> ApplicationId:
        """Runs a job under the stock AM, in a container of its own."""
        new = self._cluster.new_application()
        handover.check_sizes(job, self._cluster, new)
        env = handover.pack(handover.prepare(job, self._cluster, new))
        # Declaring it keeps AMs from filling the room that their gangs need.
        first_gang = next((gang_asks(name, tasks) for name, tasks in job.gangs().items()), [])
        options = _options(job.start_within, gang=first_gang)
        self._submit(new, job.name, job.queue, options, _STOCK_AM_ASK, _STOCK_AM, env, {}, 0)
        return new.id

    def run_job(
        self,
        job: Job,
        on_output: Callable[[LogChunk], None] = lambda chunk: None,
        on_note: Callable[[str], None] = lambda note: None,
    ) -> JobResult:
        """Runs a job with the stock AM in this process. It dies with the process, or on KeyboardInterrupt."""
        new = self._cluster.new_application()
        job = handover.prepare(job, self._cluster, new)
        master = self._master(new, job.name, job.queue, job.start_within)
        return AttachedJob(self._cluster, master, on_output, on_note).run(job)

    def master(
        self, name: str = "application", *, queue: str | None = None, start_within: Duration | None = None
    ) -> Master:
        """Submits an application whose AM is this process. The RM kills it if the process dies."""
        return self._master(self._cluster.new_application(), name, queue, start_within)

    def _master(self, new: NewApplication, name: str, queue: str | None, within: Duration | None) -> Master:
        cluster, options = self._cluster, _options(within, attached=True)
        try:
            cluster.submit(new, name=name, queue=queue, options=options)
            return Master(Cluster(cluster.address, cluster.scheduler_address), cluster.master_token(new.id))
        except KeyboardInterrupt:
            with contextlib.suppress(TreadleError):
                cluster.kill(new.id, "Interrupted.")
            raise

    def _submit(
        self,
        new: NewApplication,
        name: str,
        queue: str | None,
        options: SubmitOptions,
        ask: Ask,
        command: Command,
        env: Mapping[str, str],
        files: Mapping[str, LocalFile],
        max_attempts: int,
    ) -> None:
        cluster = self._cluster
        addresses = (str(cluster.address), str(cluster.scheduler_address))
        variables = {
            **env,
            **dict(zip(_ADDRESS_VARIABLES, addresses, strict=True)),
            "HADOOP_USER_NAME": current_user(),
            "TREADLE_TASK": "am",
        }
        rows = ask.rows(0, 1)
        if not new.is_treadle:
            hadoop.check_ask(ask)
            rows = hadoop.HadoopRows(cluster.nodes)(rows)
        am = rows, launch_context(command, variables, files)
        cluster.submit(new, name=name, queue=queue, options=options, am=am, max_attempts=max_attempts)


def start_master(
    name: str = "application",
    *,
    conf: "Config | Path | str | None" = None,
    queue: str | None = None,
    start_within: Duration | None = None,
) -> Master:
    """Makes this process an AM: of the application that launched it as one, or else of a new application."""
    if token := _own_token():
        return Master(_find_cluster(conf), token)
    with Client(conf) as client:
        return client.master(name, queue=queue, start_within=start_within)


def _own_token() -> Token | None:
    if not (path := os.environ.get(TOKEN_FILE_VARIABLE)):
        return None
    try:
        return Credentials.parse(Path(path).read_bytes()).of_kind(MASTER_TOKEN)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}, which {TOKEN_FILE_VARIABLE} names: {error.strerror}.") from None


def _find_cluster(conf: "Config | Path | str | None") -> Cluster:
    if conf is None and all(map(os.environ.get, _ADDRESS_VARIABLES)):
        return Cluster(*(Address.parse(os.environ[name]) for name in _ADDRESS_VARIABLES))
    if conf is None or isinstance(conf, str | os.PathLike):
        from yarn_common.config import load  # A managed AM starts sooner without the loaders.

        conf = load.load(load.configured_path() if conf is None else Path(conf))
    return Cluster(conf.resourcemanager.address, conf.resourcemanager.scheduler_address)


def _options(start_within: Duration | None, *, attached: bool = False, gang: Iterable[Ask] = ()) -> SubmitOptions:
    seconds = None if start_within is None else parse_duration(start_within)
    return SubmitOptions(start_within=seconds, attached=attached, gang=tuple(gang))


def _several(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _id(application: ApplicationId | str) -> ApplicationId:
    return ApplicationId.parse(application) if isinstance(application, str) else application


def _state(written: AppState | str) -> AppState:
    return documents.structure(written.upper(), AppState)
