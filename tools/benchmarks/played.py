"""The rows in which the load generator plays to an RM. Each has a core of its own."""

import contextlib
import random
import statistics
from collections.abc import Callable, Generator, Iterator, Sequence

from tools.benchmarks.load.fleet import Fleet, Target, Window
from tools.benchmarks.load.links import clock
from tools.benchmarks.processes import GENERATOR_CORE, RM_CORE, pinned
from tools.benchmarks.sizes import Sizes

Samples = Iterator[tuple[str, list[float]]]
# From a profile, a number of queues and the nodes' heartbeat interval to an RM.
Start = Callable[[str, int, float], contextlib.AbstractContextManager[Target]]
# A row yields each of its runs as the profile's name and the samples.
Runs = Iterator[tuple[str, Samples]]

CONTAINERS_A_NODE, SLOTS_A_NODE = 20, 24
LIFETIME = 196  # A little under 200 s, so that chance does not take 200,000 containers below 1,000 grants a second.
BUSY_SLOTS, BUSY_LIFETIME = 8, 5
EAGER = 0.002
ASKS_A_SECOND = 50


@contextlib.contextmanager
def playing(rm: contextlib.AbstractContextManager[Target], **options) -> Iterator[Fleet]:
    with rm as target, pinned(GENERATOR_CORE), Fleet(target, **options) as fleet:
        yield fleet


def _queues(count: int) -> list[str]:
    return [f"q{number}" for number in range(count)]


def latency(start: Start, sizes: Sizes, system: str) -> Runs:
    """Each AM asks for one container at a random time, and again once that has ended."""

    def measure(name: str, profile: str, heartbeat: float, poll: float, masters: int) -> Samples:
        options = {"is_native": system == "treadle", "lifetime": 0.05, "poll": poll}
        with playing(start(profile, 1, heartbeat), **options) as fleet:
            fleet.populate(10, 64, max(2, round(masters * sizes.patient)), _queues(1))
            fleet.pause = len(fleet.masters) / ASKS_A_SECOND
            for master in fleet.masters:
                fleet.loop.at(clock() + random.uniform(0, fleet.pause), master.time_one_ask)
            fleet.window(sizes.jvm_warm_up / 5 if system == "yarn" else sizes.patient)
            fleet.loop.run(sizes.window)
            fleet.expect(lambda: len(fleet.tally.waits) > 1, "Two grants")
        yield name, [statistics.median(fleet.tally.waits)]
        yield f"{name}-p99", [statistics.quantiles(fleet.tally.waits, n=100, method="inclusive")[-1]]

    tuned = "tuned" if system == "yarn" else "default"
    yield "default", measure("ask", "default", 1, 1, masters=100)
    yield tuned, measure("ask-fast", tuned, 0.1, 0.1, masters=20)
    # Many AMs that polled so often would be a load, and the cluster is to be idle.
    yield tuned, measure("ask-eager", tuned, 0.1, EAGER, masters=2)


def throughput(start: Start, sizes: Sizes, system: str) -> Runs:
    """A full cluster in which every AM wants more. Both RMs get the very same calls, which are Hadoop's."""

    def measure(profile: str) -> Samples:
        slots = sizes.busy_nodes * BUSY_SLOTS
        with playing(start(profile, sizes.queues, 1), is_native=False, lifetime=BUSY_LIFETIME) as fleet:
            # A cold JVM under the whole load falls so far behind that its compiler never gets to run.
            with fleet.rm.daemon.unpinned():
                fleet.populate(sizes.busy_nodes // 8, BUSY_SLOTS, sizes.applications, _queues(sizes.queues))
                fleet.want(2 * slots)
                fleet.window(sizes.jvm_warm_up if system == "yarn" else 0)
                fleet.grow(sizes.busy_nodes, BUSY_SLOTS)
                fleet.window(sizes.jvm_warm_up if system == "yarn" else sizes.window)
            fleet.expect(lambda: fleet.running > 0, "The first grant")
            windows = [fleet.window(sizes.window) for _ in range(sizes.repeats)]
        yield "grants-per-cpu", [each.tally.grants / each.rm_cpu for each in windows]
        yield from _load("busy", windows)

    for profile in ("default", "synchronous") if system == "yarn" else ("default",):
        yield profile, measure(profile)


def growth(start: Start, sizes: Sizes, system: str) -> Runs:
    """Nodes that list every container in every heartbeat, as Hadoop's do."""

    def measure(profile: str) -> Samples:
        with playing(start(profile, sizes.queues, 1), is_native=False, lifetime=LIFETIME) as fleet:
            last = yield from _grow(fleet, sizes, "lists", sizes.jvm_warm_up if system == "yarn" else 0)
        yield from _load("lists", [last])

    profile = "synchronous" if system == "yarn" else "default"
    yield profile, measure(profile)


def scale(start: Start, sizes: Sizes, system: str) -> Runs:
    """The long run, with Treadle's own kind of node and AM. Then the RM is killed, and started again."""

    def measure() -> Samples:
        with playing(start("default", sizes.queues, 1), is_native=True, lifetime=LIFETIME) as fleet:
            yield from _grow(fleet, sizes, "changes", 0)
            count = 10 if sizes.repeats > 1 else 2
            windows = [fleet.window(sizes.long_run / count) for _ in range(count)]
            yield from _load("scale", windows)
            yield "scale-seconds", [sizes.long_run]
            yield "scale-drift", [windows[-1].rm_memory / windows[count // 2 - 1].rm_memory]
            yield "scale-worst", [max(each.tally.reply_time(1) for each in windows)]
            yield from _restart(fleet)

    if system == "treadle":
        yield "default", measure()


def _grow(fleet: Fleet, sizes: Sizes, kind: str, warm_up: float) -> Generator[tuple[str, list[float]], None, Window]:
    """Step by step, with the same work on each node. Returns the last step's window."""
    fleet.populate(sizes.growth[0], SLOTS_A_NODE, sizes.applications, _queues(sizes.queues))
    for nodes in sizes.growth:
        with fleet.rm.daemon.unpinned():  # A JVM's compiler needs the other core.
            fleet.grow(nodes, SLOTS_A_NODE)
            _fill(fleet, patience=60)
            fleet.window(sizes.window / 4 + warm_up / (1 if nodes == sizes.growth[0] else 4))
        _settle(fleet, sizes.window / 6, tries=15)
        window = fleet.window(sizes.window)
        yield f"cost-{kind}-{nodes}", [window.rm_cpu / window.seconds]
        yield f"reply-{kind}-{nodes}", [window.tally.reply_time(0.99)]
        yield f"served-{kind}-{nodes}", [window.tally.heartbeats / window.seconds / nodes]
    return window


def _fill(fleet: Fleet, patience: float) -> None:
    """An RM that cannot do it in time is measured as it is, and the table says how many ran."""
    containers = len(fleet.nodes) * CONTAINERS_A_NODE
    fleet.want(containers)
    fleet.loop.run(patience, lambda: fleet.running >= 0.995 * containers)


def _settle(fleet: Fleet, seconds: float, tries: int) -> None:
    """Filling may have left the RM behind, or have had it thin out the pulses."""
    for _ in range(tries):
        if fleet.window(seconds).tally.heartbeats >= 1.02 * len(fleet.nodes) * seconds:
            return


def _restart(fleet: Fleet) -> Samples:
    fleet.rm.daemon.kill()
    fleet.expect(lambda: not fleet.nodes_in and not fleet.masters_in, "Losing the RM")
    began = clock()
    with pinned(RM_CORE):
        fleet.rm.daemon.start()
    fleet.window(0)
    awaited = {
        "restart-nodes": lambda: fleet.nodes_in == len(fleet.nodes),
        "restart-grant": lambda: fleet.tally.grants > 0,
    }
    while awaited:
        fleet.expect(lambda: any(has_come() for has_come in awaited.values()), "Recovering")
        for name in [name for name, has_come in awaited.items() if has_come()]:
            del awaited[name]
            yield name, [clock() - began]
    fleet.loop.run(3 * fleet.rm.heartbeat)
    yield "restart-stopped", [fleet.tally.stopped]


def _load(prefix: str, windows: Sequence[Window]) -> Samples:
    yield f"{prefix}-cpu", [each.rm_cpu / each.seconds for each in windows]
    yield f"{prefix}-generator", [each.own_cpu / each.seconds for each in windows]
    yield f"{prefix}-grants", [each.tally.grants / each.seconds for each in windows]
    yield f"{prefix}-heartbeats", [each.tally.heartbeats / each.seconds for each in windows]
    yield f"{prefix}-p99", [each.tally.reply_time(0.99) for each in windows]
    yield f"{prefix}-memory", [each.rm_memory for each in windows]
    yield f"{prefix}-running", [each.running for each in windows]


ROWS = {"latency": latency, "throughput": throughput, "growth": growth, "scale": scale}
