"""The row that fills an RM's record, and times the first page of it at two sizes while nodes heartbeat."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from am_client.transport.rm_client import application_request, as_document
from tools.benchmarks.load.fleet import Fleet, Target, submit
from tools.benchmarks.load.masters import ArrayMaster
from tools.benchmarks.played import SLOTS_A_NODE, Runs, Samples, Start, playing
from tools.benchmarks.processes import Failed, timed
from tools.benchmarks.sizes import Sizes
from yarn_common.base.ids import ApplicationId
from yarn_common.documents import codec
from yarn_common.model.history import ApplicationQuery, JobSummary, TaskQuery
from yarn_common.model.tasks import TaskState
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb

NODES, HEARTBEAT = 50, 0.1
SUBMITTERS = 16
QUEUE = "q0"
PATIENCE = 3600


def history(start: Start, sizes: Sizes, system: str) -> Runs:
    """A tenth of the applications and a job of a tenth of the tasks; then the rest, and a job of all the tasks."""

    def measure() -> Samples:
        with playing(start("default", 1, HEARTBEAT), is_native=True, lifetime=0.05) as fleet:
            fleet.grow(NODES, SLOTS_A_NODE)
            made = 0
            for name, share in (("tenth", 10), ("whole", 1)):
                _make_applications(fleet, sizes.history // share - made)
                made = sizes.history // share
                job = _run_job(fleet, sizes.job // share)
                yield from _first_pages(fleet, job, name, max(2, round(30 * sizes.patient)))

    if system == "treadle":
        yield "default", measure()


def _beside(fleet: Fleet, work: Callable[[Channel], object], threads: int = 1) -> None:
    """Runs a client's work to its end while the fleet goes on."""

    def connected(rm: Target) -> None:
        with Channel(rm.for_clients, rm.client_identity) as client:
            work(client)

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(connected, fleet.rm) for _ in range(threads)]
        fleet.expect(lambda: all(future.done() for future in futures), "The client's calls", PATIENCE)
    for future in futures:
        future.result()


def _make_applications(fleet: Fleet, count: int) -> None:
    def make(client: Channel) -> None:
        for _ in turns:
            client.call(methods.KILL, pb.KillApplicationRequest(application_id=submit(client, QUEUE)))

    turns = iter(range(count))
    _beside(fleet, make, SUBMITTERS)


def _run_job(fleet: Fleet, count: int) -> ApplicationId:
    def await_record(client: Channel) -> None:
        give_up = time.monotonic() + 60
        while True:
            summary = codec.from_json(client.call(methods.JOB_SUMMARY, application_request(job)).json, JobSummary)
            if summary.counts.get(TaskState.SUCCEEDED, 0) >= count:
                return
            if summary.gaps or time.monotonic() > give_up:
                raise Failed(f"Of {count} tasks, the record has {summary.counts}. {' '.join(summary.gaps)}")
            time.sleep(0.1)

    ((app_id, token),) = fleet.admit([QUEUE])
    job, master = convert.read_application_id(app_id), ArrayMaster(fleet, token, count, NODES * SLOTS_A_NODE)
    master.connect()
    fleet.expect(lambda: master.is_done, "The job", PATIENCE)
    _beside(fleet, await_record)
    return job


def _first_pages(fleet: Fleet, job: ApplicationId, size: str, count: int) -> Samples:
    """The answers are not decoded, so that this process is free to time the heartbeats."""
    calls = {
        "tasks": (methods.TASKS, as_document(TaskQuery(application=job))),
        "failures": (methods.TASKS, as_document(TaskQuery(application=job, failures_first=True))),
        "apps": (methods.SEARCH_APPLICATIONS, as_document(ApplicationQuery())),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}

    def read(client: Channel) -> None:
        for _ in range(count):
            for name, call in calls.items():
                seconds[name].append(timed(lambda call=call: client.call(*call)))

    fleet.window(5 * HEARTBEAT)
    _beside(fleet, read)
    yield f"page-wait-{size}", [fleet.tally.reply_time(1)]
    for name, samples in seconds.items():
        yield f"page-{name}-{size}", samples


ROWS = {"history": history}
