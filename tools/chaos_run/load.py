"""The work that the faults fall on: jobs that record their own runs, and a probe that is always asking."""

import contextlib
import random
import threading
import time
from pathlib import Path

import attrs

from am_client import Ask, Client, Granted, Job, Task
from yarn_common.base.ids import EPOCH_SHIFT, ApplicationId
from yarn_common.errors import TreadleError
from yarn_common.model.records import AppState

MAX_UNFINISHED = 40
TASKS = 2
# Shipped with the job, and different for each, so that it has to survive with the RM's state.
_SCRIPT = """\
note() {{ echo "$1 {job} $TREADLE_TASK_INDEX $CONTAINER_ID $TREADLE_NODE $(date +%s.%N)" >> '{ledger}'; }}
note began
sleep {seconds:.2f}
note ended
"""


@attrs.frozen
class Note:
    what: str
    job: int
    task: int
    container: str
    node: str
    time: float


class Jobs:
    """Submits `allowed` jobs, as that rises."""

    def __init__(self, conf: Path, seed: int) -> None:
        self.allowed = 0
        self.acknowledged: dict[int, ApplicationId] = {}
        self.in_doubt = 0  # Submissions that ended in an error. Each is made again as a new job.
        self._conf = conf
        self._ledger = conf.with_name("ledger")
        self._ledger.touch()
        self._chance = random.Random(seed)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._submit_all, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(20)

    @property
    def is_submitting(self) -> bool:
        return self._thread.is_alive()

    def notes(self) -> list[Note]:
        lines = map(str.split, self._ledger.read_text().splitlines())
        return [
            Note(what, int(job), int(task), container, node, float(at))
            for what, job, task, container, node, at in lines
        ]

    def _submit_all(self) -> None:
        room = 0
        with Client(self._conf) as client:
            while not self._stopped.wait(0.02 if room else 0.25):
                if len(self.acknowledged) >= self.allowed:
                    continue
                if room:
                    self._submit(client)
                    room -= 1
                    continue
                with contextlib.suppress(TreadleError):
                    room = max(0, MAX_UNFINISHED - len(client.applications([AppState.ACCEPTED, AppState.RUNNING])))

    def _submit(self, client: Client) -> None:
        number = len(self.acknowledged) + self.in_doubt
        script = self._conf.with_name("task.sh")
        script.unlink(missing_ok=True)
        script.write_text(_SCRIPT.format(job=number, ledger=self._ledger, seconds=self._chance.expovariate(1 / 2)))
        task = Task(command=["sh", "task.sh"], files=[script], count=TASKS, resources={"memory": "64MiB"})
        try:
            self.acknowledged[number] = client.submit_job(Job(name=f"job-{number}", tasks={"task": task}))
        except TreadleError:
            self.in_doubt += 1
            self._stopped.wait(0.25)


class Probe:
    """An AM that asks for a container, gives it back, and asks again. It notes when each epoch first granted one."""

    def __init__(self, conf: Path) -> None:
        self.first_grants: dict[int, float] = {}
        self.last_grant = 0.0
        self._conf = conf
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_asking, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(20)

    def _keep_asking(self) -> None:
        while not self._stopped.wait(0.1):
            with contextlib.suppress(TreadleError), Client(self._conf) as client, client.master("probe") as master:
                request = master.request(Ask(resources={"memory": "1MiB", "vcores": 0}))
                while not self._stopped.is_set():
                    if isinstance(event := master.next_event(0.25), Granted):
                        self.last_grant = time.monotonic()
                        self.first_grants.setdefault(event.container.id.number >> EPOCH_SHIFT, self.last_grant)
                        master.release(event.container)
                        self._stopped.wait(0.1)
                        master.ask_again(request)
