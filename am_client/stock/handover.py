"""Readies a job for its AM: checks it, ships its files, and packs it into a managed AM's environment."""

import base64
import itertools
import zlib
from collections.abc import Mapping

import attrs

from am_client import hadoop
from am_client.cluster import Cluster, NewApplication
from am_client.files import Shipper, written
from am_client.jobs import Job, Task
from yarn_common import documents
from yarn_common.errors import InvalidAsk, InvalidInput
from yarn_common.launch import FileKind
from yarn_common.resources import describe_amount

# The environment reaches the AM on Hadoop too, which has nowhere to ship a file to.
_VARIABLE = "TREADLE_JOB_V1_{}"  # The name carries the format's version.
_PIECE = 100_000
_MOST_PIECES = 8


def check_sizes(job: Job, cluster: Cluster, new: NewApplication) -> None:
    """The RM would refuse these asks, but only once the AM has waited its turn and started."""
    limits = dict(new.largest.items())
    for name, task in job.tasks.items():
        for resource, amount in task.resources.items():
            most = limits.get(resource, 0)
            if task.count and amount > most and (resource in limits or _is_bounded_by_nodes(cluster, new)):
                raise InvalidAsk(
                    f"{name} asks for {describe_amount(resource, amount)} in one container, but the largest node "
                    f"or allocation has {describe_amount(resource, most)}. Ask for less."
                )


def _is_bounded_by_nodes(cluster: Cluster, new: NewApplication) -> bool:
    """A cluster that is empty or expects to grow may yet get a resource that no node has now."""
    return any(node.capacity.memory_mib >= new.largest.memory_mib for node in cluster.nodes())


def prepare(job: Job, cluster: Cluster, new: NewApplication) -> Job:
    """The same job with URLs in place of its local files."""
    if not new.is_treadle:
        for task in job.tasks.values():
            hadoop.check_ask(task)
    shipper = Shipper(cluster, new.id, new.is_treadle)

    def shipped(task: Task) -> Task:
        found = shipper.resolve(task.files, task.archives).items()
        return attrs.evolve(
            task,
            files=[written(name, file) for name, file in found if file.kind is FileKind.FILE],
            archives=[written(name, file) for name, file in found if file.kind is FileKind.ARCHIVE],
        )

    return attrs.evolve(job, tasks={name: shipped(task) for name, task in job.tasks.items()})


def pack(job: Job) -> dict[str, str]:
    text = base64.b64encode(zlib.compress(documents.to_json(job, terse=True).encode())).decode()
    if len(text) > _PIECE * _MOST_PIECES:
        raise InvalidInput(
            f"The job takes {len(text)} bytes when packed, and the most is {_PIECE * _MOST_PIECES}. "
            "Use `count` for tasks that are alike, and `files` for data."
        )
    return {_VARIABLE.format(n): text[at : at + _PIECE] for n, at in enumerate(range(0, len(text), _PIECE))}


def unpack(environment: Mapping[str, str]) -> Job:
    names = itertools.takewhile(environment.__contains__, map(_VARIABLE.format, itertools.count()))
    if not (text := "".join(environment[name] for name in names)):
        raise InvalidInput("This AM was given no job that it can read. Submit with the node's version of Treadle.")
    return documents.from_json(zlib.decompress(base64.b64decode(text)).decode(), Job)
