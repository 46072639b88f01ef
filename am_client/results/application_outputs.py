"""Finds the outputs of all of an application's tasks."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from am_client.results.listing import list_containers
from am_client.results.log_reader import FindShared
from am_client.results.outputs import OutputFetcher, OutputsMissing
from am_client.staging.command import OUTPUT_LOG
from am_client.transport.application_nodes import ApplicationNodes
from am_client.transport.rm_client import RmClient, application_request
from yarn_common.base.ids import ApplicationId
from yarn_common.wire import methods


def fetch_application(
    rm: RmClient,
    application: ApplicationId,
    find_shared: FindShared,
    into: Path,
    on_note: Callable[[str], None],
    *,
    task: str | None = None,
    needs_all: bool = False,
) -> Iterator[Path]:
    """Unpacks the outputs of each task's latest run that left any, and yields their paths."""
    with ApplicationNodes(rm, application) as nodes:
        listing = list_containers(rm, nodes, application, find_shared())
        chosen = [each for each in listing.containers if task in (None, each.task, each.task.rpartition(".")[0])]
        faults = [f"The outputs on {node} cannot be read: {why}" for node, why in listing.unread.items()]
        faults += [
            f"{each.task} has not ended." for each in chosen if needs_all and each.task != "am" and not each.has_ended
        ]
        unpack = functools.partial(OutputFetcher(nodes, find_shared, on_note).unpack, declared=None, patience=0)
        for name, each in {
            each.task or str(each.id): each for each in chosen if OUTPUT_LOG in (each.files or ())
        }.items():
            try:
                yield from unpack(each.id, name, each.node, into, in_task_folder=True, is_copy=each.is_copy)
            except OutputsMissing as error:
                faults.append(str(error))
    if faults:
        raise OutputsMissing("\n".join(faults))


def discard_outputs(rm: RmClient, application: ApplicationId) -> None:
    with ApplicationNodes(rm, application) as nodes:
        for node in nodes.names():
            nodes.call(node, methods.DISCARD_OUTPUTS, application_request(application))
