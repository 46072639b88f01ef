"""Reads a trace, whichever its format."""

import contextlib
import itertools
from pathlib import Path

import attrs

from rm.accounting import load_format
from rm.scheduler.state.messages import NodeSpec
from treadle.sim.traces import alibaba, swf, swim
from treadle.sim.traces.text import Options, lines_of
from treadle.sim.workload import Stage, TraceJob, Workload
from yarn_common.errors import InvalidInput

__all__ = ["Options", "read_trace"]


def read_trace(path: Path, options: Options) -> Workload:
    """Reads a trace or a recorded load. Its jobs are sorted by arrival, with the first at time 0."""
    workload = _recorded(path, options) if load_format.is_load(path) else _published(path, options)
    if options.node_list and workload.format != alibaba.FORMAT:
        raise InvalidInput(f"--node-list is for Alibaba's trace, and {path} is not that. Leave it out.")
    if not workload.jobs:
        raise InvalidInput(f"{path} holds no job that ran.")
    jobs = sorted(workload.jobs, key=lambda job: job.arrival)
    first = jobs[0].arrival
    scaled = [attrs.evolve(job, arrival=(job.arrival - first) * options.arrival_scale) for job in jobs]
    return attrs.evolve(workload, jobs=scaled)


def _published(path: Path, options: Options) -> Workload:
    """Reads a trace in one of the published formats, which its first line tells apart."""
    with contextlib.closing(lines_of(path)) as lines:
        first = next(lines, None)
        for reader in (alibaba, swim, swf) if first else ():
            if first and reader.recognizes(first.text):
                workload: Workload = reader.read(path, itertools.chain([first], lines), options)
                return workload
    raise InvalidInput(
        f"{path} is not a trace. Give a log in the Standard Workload Format, a SWIM file, Alibaba's list of pods, "
        "or a load that an RM recorded, with no title above its first row."
    )


def _recorded(path: Path, options: Options) -> Workload:
    found = load_format.read_load(path)
    nodes = [NodeSpec(**attrs.asdict(node, recurse=False)) for node in found.nodes]
    jobs = [
        TraceJob(
            arrival=app.arrival,
            stages=[Stage(ask=each.ask, run_times=each.run_times, after=each.after) for each in app.asks],
            user=app.user,
            queue=app.queue,
            priority=app.priority,
            class_=app.class_ or None,
            partition=app.partition,
            am=app.am,
            idle_for=app.duration,
        )
        for app in found.applications[: options.jobs]
    ]
    return Workload("recorded load", options.resized(nodes), jobs)
