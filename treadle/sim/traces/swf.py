"""The Standard Workload Format: each job is a gang of one-core containers, with its estimate as time limit."""

import re
from collections.abc import Iterator
from pathlib import Path

from rm.scheduler.state.messages import NodeSpec
from treadle.sim.traces.text import MAX_NODES, Options, TraceLine
from treadle.sim.workload import Stage, TraceJob, Workload
from yarn_common.base.units import Seconds
from yarn_common.model.asks import DEFAULT_SIZE, Ask

FIELDS = 18
_READ = {1: "submit time", 3: "run time", 4: "processors", 7: "processors", 8: "estimate", 11: "user", 14: "queue"}


def recognizes(first: str) -> bool:
    """Whether a trace with this first line is in the Standard Workload Format."""
    return first.startswith(";") or len(first.split()) == FIELDS


def read(path: Path, lines: Iterator[TraceLine], options: Options) -> Workload:
    """Reads the jobs that ran, with a node of one core for each of the machine's processors."""
    jobs: list[TraceJob] = []
    sizes: dict[str, int] = {}
    skipped = widest = 0
    for line in lines:
        if line.text.startswith(";"):
            if size := re.match(r";\s*(MaxProcs|MaxNodes)\s*:\s*([0-9]{1,18})\b", line.text):
                sizes[size[1]] = _processors(line, int(size[2]))
        elif job := _job(line):
            jobs.append(job)
            widest = max(widest, job.stages[0].ask.count)
            if len(jobs) == options.jobs:
                break
        else:
            skipped += 1
    count = options.nodes or sizes.get("MaxProcs") or sizes.get("MaxNodes") or widest
    nodes = [NodeSpec(name=f"n{number + 1}", resources=DEFAULT_SIZE) for number in range(count)]
    return Workload("SWF", nodes, jobs, skipped)


def _job(line: TraceLine) -> TraceJob | None:
    """Reads one job. Returns None if it did no work."""
    fields = line.text.split()
    if len(fields) != FIELDS:
        raise line.error(f"A job in this format has {FIELDS} numbers, and this line has {len(fields)}.")
    submit, runs, given, asked, estimate, user, queue = (
        line.read_number(fields[index], f"Field {index + 1}, the {name},") for index, name in _READ.items()
    )
    count = _processors(line, int(asked if asked > 0 else given))
    if runs <= 0 or count <= 0 or submit < 0:
        return None
    limit = Seconds(estimate) if estimate > 0 else None
    stage = Stage(ask=Ask(count=count, gang=count > 1, time_limit=limit), run_times=[min(runs, limit or runs)] * count)
    return TraceJob(
        arrival=submit, stages=[stage], user=f"u{max(0, user):.0f}", queue=f"q{queue:.0f}" if queue >= 0 else ""
    )


def _processors(line: TraceLine, count: int) -> int:
    if count > MAX_NODES:
        raise line.error(f"This has {count:,} processors, and at most {MAX_NODES:,} can be replayed.")
    return count
