"""Real daemons on loopback, with 1 s heartbeats, through the client library. Times are by the wall clock."""

import random
import time

from am_client import Ask, Exited, Granted, Master
from tools.benchmarks.core import CLASSES
from treadle.local import LocalCluster

NODES = 3
SLOTS = 2


def _next(master: Master, kind: type[Granted | Exited]) -> Granted | Exited:
    event = master.next_event(timeout=30)
    assert isinstance(event, kind), event
    return event


def _pause() -> None:
    """So that asks fall at every point of the heartbeat cycle."""
    time.sleep(random.uniform(0.02, 0.1))


def ask_to_grant(samples: int) -> list[float]:
    times = []
    with LocalCluster(nodes=NODES) as cluster, cluster.client().master("benchmark") as master:
        for _ in range(samples):
            _pause()
            start = time.perf_counter()
            master.request(Ask(resources={"memory": 64}))
            granted = _next(master, Granted)
            times.append(time.perf_counter() - start)
            master.release(granted.container)
            _next(master, Exited)
    return times


def high_ask_to_running(samples: int) -> list[float]:
    """Every slot runs a low `sleep`. The high container's first act is to print the time."""
    times = []
    cluster = LocalCluster(None, NODES, {"priority-classes": CLASSES}, node_memory="8GiB", node_vcores=SLOTS)
    with cluster, cluster.client().master("low") as low, cluster.client().master("high") as high:
        request, to_start = low.request(Ask(count=NODES * SLOTS, class_="lo")), NODES * SLOTS
        for _ in range(samples):
            started = [_next(low, Granted).container for _ in range(to_start)]
            for container in started:
                low.launch(container, 'touch "$CONTAINER_ID"; exec sleep 600', chdir=str(cluster.dir))
            while not all((cluster.dir / str(container.id)).exists() for container in started):
                _pause()
            _pause()
            start = time.time()
            high.request(Ask(class_="hi"))
            container = _next(high, Granted).container
            high.launch(container, ["bash", "-c", "echo $EPOCHREALTIME"])
            _next(high, Exited)
            times.append(float(high.read_log(container).replace(b",", b".")) - start)
            _next(low, Exited)
            low.ask_again(request)
            to_start = 1
    return times
