"""Measures Treadle on this machine, and prints each figure with its method and its target."""

import argparse
import os
import platform
import statistics
from collections.abc import Callable, Iterator

from tools.benchmarks import core, live
from yarn_common.asks import Ask


def _best(runs: int, measure: Callable[..., float], cases: list[tuple[object, ...]]) -> list[float]:
    """A busy neighbour only ever adds time, and for seconds on end. So the cases take turns, and the least counts."""
    rounds = [[measure(*case) for case in cases] for _ in range(runs)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _spread(times: list[float]) -> str:
    return f"median {statistics.median(times) * 1e3:.1f} ms, worst {max(times) * 1e3:.1f} ms"


def latency(scale: float, runs: int) -> Iterator[str]:
    samples = max(3, round(100 * scale))
    yield f"An RM and {live.NODES} NMs as processes, 1 s heartbeats, an unmanaged AM; {samples} asks at random times."
    yield f"Ask to grant on an idle cluster: {_spread(live.ask_to_grant(samples))} (target: median under 20 ms)"


def throughput(scale: float, runs: int) -> Iterator[str]:
    nodes, queues, applications = (max(2, round(count * scale)) for count in (1000, 100, 1000))
    yield f"The scheduler alone, CPU time, best of {runs}: {nodes} nodes of {core.SLOTS} slots, {queues} queues and"
    yield f"{applications} applications that all want more."
    filling, turning = map(min, zip(*(core.contended(nodes, queues, applications) for _ in range(runs)), strict=True))
    yield f"Filling the cluster: {1 / filling:,.0f} grants a second (target: 20,000)"
    yield f"Turning it over, with a release and a node update for each: {1 / turning:,.0f} grants a second"


def placement(scale: float, runs: int) -> Iterator[str]:
    small, large = max(70, round(1000 * scale)), max(140, round(10_000 * scale))
    containers = small * core.SLOTS // 2
    asks = {
        "plain, 64 an ask": Ask(count=64),
        "gangs of 8": Ask(count=8, gang=True),
        "gangs of 64": Ask(count=64, gang=True),
        "gangs of 512": Ask(count=512, gang=True),
        "anti-affinity by node": Ask(count=64, anti_affinity="node"),
        "spread over nodes": Ask(count=64, spread={"scope": "node"}),
        f"spread over {core.ZONES} zones": Ask(count=64, spread={"scope": "zone"}),
    }
    yield f"The scheduler alone, CPU time for each grant, best of {runs}. Applications with one ask each arrive"
    yield f"in turn on an empty cluster until {containers:,} are granted; submitting them is counted."
    yield "Targets: at most 3 times a plain grant, and at most 1.5 times as much on the larger cluster."
    yield f"{'':24}{f'{small:,} nodes':>13}{'to plain':>10}{f'{large:,} nodes':>14}{'to plain':>10}{'growth':>8}"
    times = _best(runs, core.one_after_another, [(n, ask, containers) for ask in asks.values() for n in (small, large)])
    plain = times[:2]
    for name, few, many in zip(asks, times[::2], times[1::2], strict=True):
        cells = f"{few * 1e6:10.1f} µs{few / plain[0]:10.2f}{many * 1e6:11.1f} µs{many / plain[1]:10.2f}"
        yield f"{name:24}{cells}{many / few:8.2f}"
    gangs = max(10, round(1000 * scale))
    idle = [each * 1e6 for each in _best(runs, core.idle_heartbeat, [(small, waiting) for waiting in (0, 1, gangs)])]
    yield "An idle heartbeat with 0, 1 and {:,} waiting gangs that cannot fit: {:.1f}, {:.1f} and {:.1f} µs".format(
        gangs, *idle
    )


def preemption(scale: float, runs: int) -> Iterator[str]:
    samples, nodes, waiting = max(3, round(30 * scale)), max(50, round(5000 * scale)), round(10_000 * scale)
    yield f"An RM and {live.NODES} full NMs as processes, 1 s heartbeats, no grace; {samples} high asks."
    yield f"High ask to its process running: {_spread(live.high_ask_to_running(samples))} (target: median under 250 ms)"
    yield f"The scheduler alone, CPU time, with {nodes * core.SLOTS:,} low containers running (target: under 10 ms)."
    asks = {"one slot": Ask(class_="hi"), "a whole node": Ask(class_="hi", resources={"vcores": core.SLOTS})}
    for backlog in (0, waiting):
        for name, times in zip(
            asks, core.preemption_decisions(nodes, backlog, list(asks.values()), samples), strict=True
        ):
            yield f"Choosing victims for {name}, with {backlog:,} low asks waiting: {_spread(times)}"


PARTS = {part.__name__: part for part in (latency, throughput, placement, preemption)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--tiny", action="store_true", help="a run too small to measure anything, to see that it works")
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(PARTS)}")
    load = os.getloadavg()[0]
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores, load {load:.1f}")
    for name in args.parts or PARTS:
        print(f"\n{name.capitalize()}")
        for line in PARTS[name](*((0.01, 1) if args.tiny else (1, 5))):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
