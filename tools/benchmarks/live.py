"""The rows in which real daemons run real processes. Times are by the wall clock."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.benchmarks.processes import run, timed
from tools.benchmarks.sizes import Sizes
from tools.benchmarks.systems import SLOTS, Cluster, pause

Samples = Iterator[tuple[str, list[float]]]
BUDGET = 15  # Seconds, after which a row is content with the least number of samples.


def footprint(cluster: Cluster, sizes: Sizes, who: str) -> Samples:
    time.sleep(2 * sizes.patient)
    for name, daemon in cluster.daemons.items():
        yield f"{name}-start", [daemon.startup]
        yield f"{name}-memory", [daemon.memory()]


def tasks(cluster: Cluster, sizes: Sizes, who: str) -> Samples:
    count = sizes.tasks[who]
    if who.startswith("yarn"):
        cluster.run_tasks(count // 2)  # To warm the JVMs.
    yield "tasks", _samples(lambda: count / timed(lambda: cluster.run_tasks(count)), 1, sizes.repeats)


def bare_tasks(sizes: Sizes) -> Samples:
    count = sizes.tasks["treadle default"]
    xargs = ["xargs", f"-P{SLOTS}", "-n1", "true"]
    yield "tasks", [count / timed(lambda: run(xargs, stdin="x\n" * count)) for _ in range(sizes.repeats)]


def submit(cluster: Cluster, sizes: Sizes, who: str) -> Samples:
    def sample() -> float:
        pause(sizes.patient)
        return _until_running(cluster.submit, cluster.folder)

    yield "submit", _samples(sample, sizes.repeats, round(10 * sizes.patient))


def attached(cluster: Cluster, sizes: Sizes, who: str) -> Samples:
    def sample() -> float:
        pause(0.2 * sizes.patient)
        return timed(cluster.run_attached)

    if hasattr(cluster, "run_attached"):
        yield "run", _samples(sample, sizes.repeats, round(20 * sizes.patient))


def preempt(cluster: Cluster, sizes: Sizes, who: str) -> Samples:
    def sample() -> float:
        cluster.fill()
        pause(sizes.patient)
        return _until_running(cluster.run_urgent, cluster.folder)

    yield "preempt", _samples(sample, sizes.repeats, round(10 * sizes.patient))


def _samples(sample: Callable[[], float], least: int, most: int) -> list[float]:
    samples, end = [], time.monotonic() + BUDGET
    while len(samples) < least or (len(samples) < most and time.monotonic() < end):
        samples.append(sample())
    return samples


def _until_running(start: Callable[[str], None], folder: Path) -> float:
    """The task's first act is to write the time. It is a script, since each system quotes in its own way."""
    stamp, script = folder / "stamp", folder / "stamp.sh"
    stamp.unlink(missing_ok=True)
    script.write_text(f"date +%s.%N >'{stamp}'\n")
    began = time.time()
    start(f"sh {script}")
    return float(stamp.read_text()) - began


# In the order in which they run on one cluster: the first needs it untouched, and the last leaves it full.
ROWS = {"footprint": footprint, "tasks": tasks, "submit": submit, "run": attached, "preempt": preempt}
