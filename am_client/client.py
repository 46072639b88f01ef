"""Submits applications and watches them."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from am_client.am.master import Master
from am_client.jobs import Job, JobResult
from am_client.results.log_tail import LogChunk
from am_client.results.outputs import check_destination
from am_client.staging.command import Command, launch_context
from am_client.staging.files import Shipper
from am_client.staging.sources import Source
from am_client.stock import handover
from am_client.stock.options import job_options, submit_options
from am_client.transport import hadoop_asks
from am_client.transport.discovery import find_cluster, goes_by_variables, load_config, own_container, own_token
from am_client.transport.rm_client import NewApplication, RmClient, as_document
from yarn_common.base.ids import ApplicationId
from yarn_common.base.units import parse_duration
from yarn_common.config.values.paths import ADDRESS_VARIABLES
from yarn_common.documents import codec
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.asks import Ask
from yarn_common.model.launch import LocalFile
from yarn_common.model.preemption import Victim
from yarn_common.model.records import AppState, ConfigCheck, NodeChange, PlanRequest, PreemptionQuery, SubmitOptions
from yarn_common.model.reports import (
    ApplicationReport,
    ConfigEffect,
    ContainerReport,
    JobPlan,
    NodeReport,
    Preemption,
    PreemptionList,
    QueueReport,
    Rebalancing,
    Reloaded,
    Why,
)
from yarn_common.security.user import current_user
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb
from yarn_common.wire.utf8 import printable

if TYPE_CHECKING:
    from am_client.results.application_logs import ApplicationLogs
    from yarn_common.config.settings.model import Config
    from yarn_common.model.overview import Overview
    from yarn_common.model.usage import UsageReport

Duration = float | str

# Hadoop's NM names no interpreter, so there the submitter's is tried, and then the node's own.
_STOCK_AM = [
    "/bin/sh",
    "-c",
    'p=${TREADLE_PYTHON:-$0}; [ -x "$p" ] || p=python3; exec "$p" -m am_client.stock',
    sys.executable,
]
# It mostly waits, and a core of its own could keep a task that needs the whole node from ever starting.
_STOCK_AM_ASK = Ask(resources={"memory": "256MiB", "vcores": 0})


class Client:
    """Nothing is connected until the first call, which fails at once if the cluster is down."""

    def __init__(self, conf: "Config | Path | str | None" = None, *, token_file: Path | str | None = None) -> None:
        """`token_file` takes the place of HADOOP_TOKEN_FILE_LOCATION."""
        self._conf = conf
        self._cluster = find_cluster(conf, token_file)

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
        return self._cluster.containers(_id(application))

    def nodes(self) -> list[NodeReport]:
        return self._cluster.nodes()

    def queues(self) -> list[QueueReport]:
        return self._cluster.document(methods.QUEUES, ours.Empty(), list[QueueReport])

    def overview(self) -> "Overview":
        """Who has the cluster, who waits and why, as `treadle top` shows it. It may be a few seconds old."""
        from yarn_common.model.overview import Overview

        return self._cluster.document(methods.OVERVIEW, ours.Empty(), Overview)

    def usage(
        self,
        since: float,
        until: float | None = None,
        *,
        user: str | None = None,
        queue: str | None = None,
        by: Literal["user", "queue"] | None = None,
    ) -> "UsageReport":
        """Resource-hours between two Unix times, as `treadle usage` shows them."""
        from yarn_common.model.usage import UsageQuery, UsageReport

        if by not in ("user", "queue", None):
            raise InvalidInput(f"Usage can be added up by 'user' or by 'queue', not by {by!r}.")
        query = UsageQuery(
            since=since,
            until=time.time() + 3600 if until is None else until,  # The RM's clock may be ahead.
            user=user,
            queue=queue,
            by_user=by != "queue",
            by_queue=by != "user",
        )
        return self._cluster.document(methods.USAGE, as_document(query), UsageReport)

    def why(self, application: ApplicationId | str) -> Why:
        return self._cluster.why(_id(application))

    def preemptions(self, application: ApplicationId | str | None = None) -> list[Preemption]:
        """The latest, oldest first: all, or those in which the application was the victim or the taker."""
        request = as_document(PreemptionQuery(None if application is None else _id(application)))
        return list(self._cluster.document(methods.PREEMPTIONS, request, PreemptionList).preemptions)

    def wait(self, application: ApplicationId | str, timeout: Duration | None = None) -> ApplicationReport:
        """Its report once it has ended, or as it is after `timeout`. An RM may restart meanwhile."""
        seconds = None if timeout is None else parse_duration(timeout)
        return self._cluster.wait(_id(application), seconds, until_gone=False)

    def logs(self, application: ApplicationId | str, follow: bool = False) -> Iterator[LogChunk]:
        """With `follow`, goes on until the application has ended. Raises LogsMissing last, if at all."""
        return self._logs(application).read(follow)

    def address(self, application: ApplicationId | str | None = None, timeout: Duration | None = None) -> str | None:
        """What its AM has published, as soon as it has, or None after `timeout`. By default, this task's own AM."""
        if application is None:
            if not (container := own_container()):
                raise InvalidInput("This process is not a task, so it has no application of its own. Name one.")
            application = container.application
        return self._cluster.address_of(_id(application), None if timeout is None else parse_duration(timeout))

    def outputs(self, application: ApplicationId | str, into: Source) -> list[Path]:
        """Writes what each task that has ended left, as `into`/TASK/PATH. Raises OutputsMissing last, if at all."""
        return self._logs(application).outputs(Path(into))

    def _logs(self, application: ApplicationId | str) -> "ApplicationLogs":
        from am_client.results.application_logs import ApplicationLogs

        shared = None if goes_by_variables(self._conf) else load_config(self._conf).nodemanager.shared_logs
        return ApplicationLogs(self._cluster, _id(application), shared)

    # Rehearsing

    def plan(self, job: Job, *, attached: bool = False) -> JobPlan:
        """What `submit_job` would do now, or with `attached`, `run_job`. It changes nothing."""
        request = PlanRequest(
            name=job.name,
            queue=job.queue or "",
            am=None if attached else _STOCK_AM_ASK,
            options=job_options(job, attached=attached),
        )
        return self._cluster.rehearse(methods.PLAN, as_document(request), JobPlan)

    def plan_config(self, conf: "Config | Path | str") -> ConfigEffect:
        """What would change, and who would be preempted, if the RM loaded this now."""
        from yarn_common.config.writers.export import to_yaml

        request = ConfigCheck(to_yaml(load_config(conf)))
        return self._cluster.rehearse(methods.CHECK_CONFIG, as_document(request), ConfigEffect)

    def plan_rebalancing(self) -> list[Victim]:
        """The containers that one round of rebalancing would requeue now."""
        return list(self._cluster.rehearse(methods.REBALANCING, ours.Empty(), Rebalancing).victims)

    # Acting

    def kill(self, application: ApplicationId | str) -> None:
        self._cluster.kill(_id(application))

    def move(self, application: ApplicationId | str, queue: str) -> None:
        """Moves it to another queue, with its containers."""
        request = pb.MoveApplicationAcrossQueuesRequest(
            application_id=convert.application_id_message(_id(application)), target_queue=printable(queue)
        )
        self._cluster.call(methods.MOVE, request)

    def set_priority(self, application: ApplicationId | str, priority: int) -> int:
        """Higher is served first in its queue and class. Returns what it now has, which the RM may have capped."""
        if not -(2**31) <= priority < 2**31:
            raise InvalidInput(f"A priority must fit in 32 bits, and {priority} does not.")
        request = pb.UpdateApplicationPriorityRequest(
            application_id=convert.application_id_message(_id(application)),
            application_priority=pb.Priority(priority=priority),
        )
        return self._cluster.call(methods.UPDATE_PRIORITY, request).application_priority.priority

    def reload(self) -> Reloaded:
        """Has the RM read its files again. If they are invalid, this raises and nothing changes."""
        return self._cluster.document(methods.RELOAD, ours.Empty(), Reloaded)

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
        decommission: bool = False,
        timeout: Duration | None = None,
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
            decommission=decommission,
            timeout=None if timeout is None else parse_duration(timeout),
        )
        return self._cluster.document(methods.CHANGE_NODE, as_document(change), NodeReport)

    def submit(
        self,
        command: Command,
        *,
        name: str = "application",
        queue: str | None = None,
        class_: str | None = None,
        ask: Ask | None = None,
        env: Mapping[str, str] | None = None,
        files: Iterable[Source] = (),
        archives: Iterable[Source] = (),
        venv: Source | None = None,
        start_within: Duration | None = None,
        max_attempts: int = 0,
        keep_containers: bool = False,
        gang: Iterable[Ask] = (),
    ) -> ApplicationId:
        """Has the cluster run `command` as an AM, in a container that `ask` describes.

        With `gang`, the AM starts only when there is room for that too, and the room is held until it asks.
        With `keep_containers`, those of an attempt that fails go on, and the next attempt inherits them.
        """
        options = submit_options(start_within, class_, gang=tuple(gang))
        new = self._cluster.new_application()
        shipper = Shipper(self._cluster, new.id, new.is_treadle)
        shipped, url = shipper.resolve(files, archives), shipper.venv(venv) if venv else None
        self._submit(
            new, name, queue, options, ask or Ask(), command, env or {}, shipped, url, max_attempts, keep_containers
        )
        return new.id

    def submit_job(self, job: Job, on_note: Callable[[str], None] = lambda note: None) -> ApplicationId:
        """Runs a job under the stock AM, in a container of its own."""
        new = self._cluster.new_application()
        env = handover.pack(handover.prepare(job, self._cluster, new, on_note))
        self._submit(
            new, job.name, job.queue, job_options(job), _STOCK_AM_ASK, _STOCK_AM, env, {}, None, 0, new.is_treadle
        )
        return new.id

    def run_job(
        self,
        job: Job,
        on_output: Callable[[LogChunk], None] = lambda chunk: None,
        on_note: Callable[[str], None] = lambda note: None,
        into: Source = ".",
    ) -> JobResult:
        """Runs a job with the stock AM in this process. It dies with the process, or on KeyboardInterrupt.

        A single task's outputs are written beneath `into`, and those of several beneath `into`/TASK.
        """
        from am_client.stock.attached import AttachedJob

        if any(task.outputs for task in job.tasks.values()):
            check_destination(Path(into))
        new = self._cluster.new_application()
        job = handover.prepare(job, self._cluster, new, on_note)
        master = self._master(new, job.name, job.queue, job_options(job, attached=True))
        return AttachedJob(self._cluster, master, on_output, on_note, Path(into)).run(job)

    def master(
        self,
        name: str = "application",
        *,
        queue: str | None = None,
        class_: str | None = None,
        start_within: Duration | None = None,
    ) -> Master:
        """Submits an application whose AM is this process. The RM kills it if the process dies."""
        options = submit_options(start_within, class_, attached=True)
        return self._master(self._cluster.new_application(), name, queue, options)

    def _master(self, new: NewApplication, name: str, queue: str | None, options: SubmitOptions) -> Master:
        cluster = self._cluster
        try:
            cluster.submit(new, name=name, queue=queue, options=options)
            return Master(
                RmClient(cluster.address, cluster.scheduler_address, cluster.access), cluster.master_token(new.id)
            )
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
        venv: str | None,
        max_attempts: int,
        keep_containers: bool,
    ) -> None:
        cluster = self._cluster
        addresses = (str(cluster.address), str(cluster.scheduler_address))
        variables = {
            **env,
            **dict(zip(ADDRESS_VARIABLES, addresses, strict=True)),
            "HADOOP_USER_NAME": current_user(),
            "TREADLE_TASK": "am",
        }
        rows = ask.rows(0, 1)
        if not new.is_treadle:
            hadoop_asks.check_ask(ask)
            rows = hadoop_asks.HadoopRows(cluster.nodes)(rows)
        am = rows, launch_context(command, variables, files, venv=venv)
        cluster.submit(
            new,
            name=name,
            queue=queue,
            options=options,
            am=am,
            max_attempts=max_attempts,
            keep_containers=keep_containers,
        )


def start_master(
    name: str = "application",
    *,
    conf: "Config | Path | str | None" = None,
    queue: str | None = None,
    class_: str | None = None,
    start_within: Duration | None = None,
) -> Master:
    """Makes this process an AM: of the application that launched it as one, or else of a new application."""
    if token := own_token():
        return Master(find_cluster(conf), token, own_container())
    with Client(conf) as client:
        return client.master(name, queue=queue, class_=class_, start_within=start_within)


def _several(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _id(application: ApplicationId | str) -> ApplicationId:
    return ApplicationId.parse(application) if isinstance(application, str) else application


def _state(written: AppState | str) -> AppState:
    return codec.structure(written.upper(), AppState)
