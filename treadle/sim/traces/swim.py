"""SWIM's MapReduce jobs. The files give only bytes, so tasks, their times and their data's places are modelled."""

import csv
import functools
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from rm.scheduler.state.messages import NodeSpec
from treadle.sim.traces.text import Options, TraceLine
from treadle.sim.workload import Stage, TraceJob, Workload
from yarn_common.base.resources import Resources
from yarn_common.model.asks import MAX_COUNT, Ask

NODES = 600  # Facebook's cluster in 2009.
SLOTS = 8
RACK_SIZE = 20
BLOCK = 128 * 2**20  # Bytes for each map.
PARTITION = 2**30  # Shuffled bytes for each reduce.
BYTES_A_SECOND = 8 * 2**20
START_UP = 2.0


def recognizes(first: str) -> bool:
    """Whether a trace with this first line is a SWIM file."""
    fields = _fields(first)
    has_number = any(field.removesuffix(".0").isdigit() for field in fields[1:6])
    return 6 <= len(fields) <= 9 and not first.startswith(";") and has_number


def _fields(text: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([text], "excel-tab"))] if "\t" in text else text.split()


def read(path: Path, lines: Iterator[TraceLine], options: Options) -> Workload:
    """Reads the jobs, with a cluster of equal nodes in racks."""
    size = Resources(1024 * SLOTS, SLOTS)
    nodes = [
        NodeSpec(name=f"n{number + 1}", resources=size, rack=f"/r{number // RACK_SIZE + 1}")
        for number in range(options.nodes or NODES)
    ]
    names, jobs = [node.name for node in nodes], []
    for line in lines:
        jobs.append(_job(line, names))
        if len(jobs) == options.jobs:
            break
    return Workload("SWIM", nodes, jobs)


def _job(line: TraceLine, nodes: list[str]) -> TraceJob:
    fields = _fields(line.text)
    if len(fields) < 6:
        raise line.error(f"A SWIM job has a name and 5 numbers, and this line has {len(fields)} fields.")
    line.refuse_total(fields[0])
    submit, _, read, shuffled, written = (
        max(0.0, line.read_number(field, "Each time and size")) for field in fields[1:6]
    )
    maps, reduces = max(1, math.ceil(read / BLOCK)), math.ceil(shuffled / PARTITION)
    if max(maps, reduces) > MAX_COUNT:
        raise line.error(f"This job would have {max(maps, reduces):,} tasks, and an ask has at most {MAX_COUNT:,}.")
    blocks = functools.partial(_blocks, "".join(fields[6:7]) or fields[0], maps, nodes)
    stages = [Stage(ask=Ask(count=maps), run_times=_times(read + written * (not reduces), maps), replicas=blocks)]
    if reduces:
        stages.append(Stage(ask=Ask(count=reduces), run_times=_times(shuffled + written, reduces), after=None))
    return TraceJob(arrival=submit, stages=stages)


def _times(size: float, tasks: int) -> list[float]:
    return [START_UP + size / tasks / BYTES_A_SECOND] * tasks


def _blocks(name: str, count: int, nodes: list[str]) -> Iterator[Sequence[str]]:
    """Yields the nodes that hold each block of the input `name`. Jobs that read one input find the same nodes.

    They are placed as HDFS does: one copy anywhere, and two in another rack.
    """
    chance, racks = random.Random(name), math.ceil(len(nodes) / RACK_SIZE)
    for _ in range(count):
        first = chance.randrange(len(nodes))
        start = (first // RACK_SIZE + (chance.randrange(1, racks) if racks > 1 else 0)) % racks * RACK_SIZE
        rack = [node for node in nodes[start : start + RACK_SIZE] if node != nodes[first]]
        yield [nodes[first], *chance.sample(rack, min(2, len(rack)))]
