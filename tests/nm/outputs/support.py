import io
import tarfile

from am_client.staging.command import launch_context
from yarn_common.model.outputs import ARCHIVE_NAME
from yarn_common.wire import convert
from yarn_common.wire import treadle_pb2 as ours


async def start(rm, am, command, outputs, **token_fields):
    rm.started += 1
    container = rm.grant(rm.started, **token_fields)
    context = launch_context(command, {"TREADLE_TASK": "t"}, {}, outputs=outputs)
    await am.launch(container, context.commands[0], environment=context.environment)
    return container


async def run(rm, am, command, outputs, **token_fields):
    return await rm.exit_of(await start(rm, am, command, outputs, **token_fields))


def contents(archive):
    """Returns what a tar archive has by path: a file's bytes, or None for a folder."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {each.name.removeprefix("./"): None if each.isdir() else tar.extractfile(each).read() for each in tar}


async def kept(am, container):
    data = b""
    while chunk := (await am.read(container, ARCHIVE_NAME, len(data))).data:
        data += chunk
    return contents(data) if data else None


def request_for(*containers):
    return ours.ApplicationRequest(
        application_id=convert.application_id_message(containers[0].id.application),
        containers=[convert.container_id_message(each.id) for each in containers],
    )
