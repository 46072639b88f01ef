"""Alibaba's GPU trace: a list of pods, and one of nodes. A pod that shared a card or a core takes a whole one."""

import contextlib
import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path

from rm.scheduler.state.messages import NodeSpec
from treadle.sim.traces.text import Options, TraceLine, lines_of
from treadle.sim.workload import Stage, TraceJob, Workload
from yarn_common.base.resources import GPU, MEMORY, VCORES, Resources
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import Ask

FORMAT = "Alibaba GPU"
_POD = ("cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time")
_NODE = ("sn", "cpu_milli", "memory_mib", "gpu")


def recognizes(first: str) -> bool:
    """Whether a trace with this first line is a list of pods."""
    return "cpu_milli" in first.lower()


def read(path: Path, lines: Iterator[TraceLine], options: Options) -> Workload:
    """Reads each pod that ran as a job of one container, and the nodes from their own list."""
    jobs: list[TraceJob] = []
    skipped = 0
    for line, pod in _rows(lines, _POD):
        created, deleted = (line.read_number(pod[name], name) for name in _POD[3:])
        runs = deleted - line.read_number(pod.get("scheduled_time") or pod["creation_time"], "scheduled_time")
        if runs <= 0:
            skipped += 1
            continue
        models = sorted({model for model in pod.get("gpu_spec", "").split("|") if model})
        size = _size(line, pod, "num_gpu")
        try:
            ask = Ask(resources=size, select=[f"model in ({', '.join(models)})"] if models else [])
        except InvalidInput as error:
            raise line.error(str(error)) from None
        jobs.append(
            TraceJob(arrival=created, stages=[Stage(ask=ask, run_times=[runs])], queue=pod.get("qos", "").lower())
        )
        if len(jobs) == options.jobs:
            break
    return Workload(FORMAT, options.resized(_nodes(options.node_list or _node_list_beside(path))), jobs, skipped)


def _node_list_beside(pods: Path) -> Path:
    if len(found := sorted(pods.parent.glob("*node_list*"))) != 1:
        raise InvalidInput(f"There is not just one list of nodes beside {pods}. Name it with --node-list.")
    return found[0]


def _nodes(path: Path) -> list[NodeSpec]:
    nodes: dict[str, NodeSpec] = {}
    with contextlib.closing(lines_of(path)) as lines:
        for line, row in _rows(lines, _NODE):
            if row["sn"] in nodes:
                raise line.error(f"The node {row['sn']} is listed twice.")
            labels = {"model": row["model"]} if row.get("model") else {}
            nodes[row["sn"]] = NodeSpec(name=row["sn"], resources=_size(line, row, "gpu"), labels=labels)
    if not nodes:
        raise InvalidInput(f"{path} lists no node. Name a list that does with --node-list.")
    return list(nodes.values())


def _size(line: TraceLine, row: dict[str, str], cards: str) -> Resources:
    memory, milli, gpus = (line.read_number(row[name], name) for name in ("memory_mib", "cpu_milli", cards))
    try:
        return Resources.parse({MEMORY: math.ceil(memory), VCORES: math.ceil(milli / 1000), GPU: math.ceil(gpus)})
    except InvalidInput as error:
        raise line.error(str(error)) from None


def _rows(lines: Iterator[TraceLine], needed: tuple[str, ...]) -> Iterator[tuple[TraceLine, dict[str, str]]]:
    """Yields each row of a CSV file by its columns' names. A spreadsheet may have saved it with another separator."""
    names: list[str] = []
    separator = ","
    for line in lines:
        if not names and (found := re.search("[,;\t]", line.text)):
            separator = found[0]
        cells = [cell.strip() for cell in next(csv.reader([line.text], delimiter=separator))]
        if not names:
            names = [cell.lower() for cell in cells]
            if missing := [name for name in needed if name not in names]:
                listed = "pods" if needed is _POD else "nodes"
                raise line.error(f"There is no column {missing[0]}, which a list of {listed} has.")
        elif any(cells[len(names) :]):
            raise line.error(f"This row has {len(cells)} cells, and the first has {len(names)}.")
        elif any(cells):
            row = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
            line.refuse_total(cells[0])
            for name in needed if separator == ";" else ():
                # Where spreadsheets part cells with semicolons, they group thousands with points.
                if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", row[name]):
                    raise line.error(f"{name} is {row[name]}, which may mean thousands. Save it with no point.")
            yield line, row
