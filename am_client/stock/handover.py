"""Readies a job for its AM: checks it, ships its files, and packs it into a managed AM's environment."""

import base64
import itertools
import zlib
from collections.abc import Callable, Mapping

import attrs

from am_client.events import NeedsTreadle
from am_client.jobs import Job, Task
from am_client.staging.files import Shipper
from am_client.staging.sources import source_text
from am_client.transport import hadoop_asks
from am_client.transport.rm_client import NewApplication, RmClient
from yarn_common.documents import codec
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import FileKind

# The environment reaches the AM on Hadoop too, which has nowhere to ship a file to.
_VARIABLE = "TREADLE_JOB_V1_{}"  # The name carries the format's version.
_PIECE = 100_000
_MAX_PIECES = 8


def prepare(job: Job, rm: RmClient, new: NewApplication, on_note: Callable[[str], None]) -> Job:
    """Checks that the RM can run a job, ships its files, and returns it with URLs in place of local paths."""
    for task in job.tasks.values():
        if not new.capabilities.has_ask_rules:
            hadoop_asks.check_ask(task)
        if task.outputs and not new.capabilities.has_outputs:
            raise NeedsTreadle("`outputs` needs Treadle's cluster, and this one is Hadoop's.")
    shipper = Shipper(rm, new.id, new.capabilities, on_note)

    def shipped(task: Task) -> Task:
        found = shipper.resolve(task.files, task.archives).items()
        return attrs.evolve(
            task,
            files=[source_text(name, file) for name, file in found if file.kind is FileKind.FILE],
            archives=[source_text(name, file) for name, file in found if file.kind is FileKind.ARCHIVE],
            venv=task.venv and shipper.venv(task.venv),
        )

    return attrs.evolve(job, tasks={name: shipped(task) for name, task in job.tasks.items()})


def pack(job: Job) -> dict[str, str]:
    """Returns the environment variables that carry a job to its managed AM."""
    text = base64.b64encode(zlib.compress(codec.to_json(job, terse=True).encode())).decode()
    if len(text) > _PIECE * _MAX_PIECES:
        raise InvalidInput(
            f"The job takes {len(text)} bytes when packed, and the most is {_PIECE * _MAX_PIECES}. "
            "Use `count` for tasks that are alike, and `files` for data."
        )
    return {_VARIABLE.format(n): text[at : at + _PIECE] for n, at in enumerate(range(0, len(text), _PIECE))}


def unpack(environment: Mapping[str, str]) -> Job:
    """Reads the job that `pack` put into the environment."""
    names = itertools.takewhile(environment.__contains__, map(_VARIABLE.format, itertools.count()))
    if not (text := "".join(environment[name] for name in names)):
        raise InvalidInput("This AM was given no job that it can read. Submit with the node's version of Treadle.")
    return codec.from_json(zlib.decompress(base64.b64decode(text)).decode(), Job)
