import time
from collections import defaultdict

from am_client import Job, Task

PATIENCE = 60
SMALL = {"memory": "64MiB"}


def eventually(probe):
    give_up = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < give_up, f"The condition at {probe.__code__} never held."
        time.sleep(0.02)
    return value


def clear(cluster):
    """Kills whatever a test left on a shared cluster, and waits until the nodes are empty."""
    with cluster.client() as client:
        for report in client.applications():
            if not report.state.is_final:
                client.kill(report.id)
        eventually(lambda: not any(node.containers for node in client.nodes()))


def take(master, kind):
    """The next event of one kind."""
    while not isinstance(event := master.next_event(PATIENCE), kind):
        assert event is not None, f"No {kind.__name__} came."
    return event


def job(command, **fields):
    return Job(tasks={"t": Task(command=command, **{"resources": SMALL, **fields})})


def by_task(chunks, name="stdout"):
    found = defaultdict(bytes)
    for chunk in chunks:
        if chunk.name == name:
            found[chunk.task] += chunk.data
    return dict(found)


class Ran:
    """Runs a job attached, and keeps all that it said."""

    def __init__(self, client, job):
        self.chunks, self.notes = [], []
        result = client.run_job(job, self.chunks.append, self.notes.append)
        self.application, self.exit_code, self.message = result.application, result.exit_code, result.message
        self.out, self.err = by_task(self.chunks), by_task(self.chunks, "stderr")
