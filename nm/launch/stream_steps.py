"""The step of a launch that leads a container's standard output and error through pipes into its logs."""

import os

from nm.launch.container_launch import ContainerLaunch, StartRequest
from nm.launch.state_file import ContainerRecord
from nm.logs import local
from nm.logs.pipes import ContainerPipes
from yarn_common.model.launch import STREAMS_VARIABLE


async def create_pipes(launch: ContainerLaunch, request: StartRequest) -> None:
    """Creates the two logs and their pipes. The library's command mentions the logs, but does not open them here."""
    command = "" if STREAMS_VARIABLE in request.context.environment else " ".join(request.context.commands)
    logs = local.create_stream_logs(launch.log_folder, command, launch.account)
    launch.pipes = ContainerPipes(launch.services.pipes, launch.id, logs)
    launch.pipes.create()


def adopt_pipes(launch: ContainerLaunch, record: ContainerRecord) -> None:
    """A container that release 0.1.0 launched has none: it writes to its logs itself."""
    if (saved := record.unfinished_launch) and saved.stream_logs:
        logs = [path for path in saved.stream_logs if os.path.basename(os.path.dirname(path)) == str(launch.id)]
        if len(logs) == 2:
            launch.pipes = ContainerPipes(launch.services.pipes, launch.id, logs)
            launch.pipes.adopt()


async def drain_pipes(launch: ContainerLaunch, has_succeeded: bool) -> None:
    """Waits for the last of the output. If any is missing, the manifest says so, and the status stays the command's."""
    if launch.pipes:
        launch.gaps += await launch.pipes.finish()
        launch.written = launch.pipes.written()


def remove_pipes(launch: ContainerLaunch) -> None:
    if launch.pipes:
        launch.pipes.remove()
