"""The steps of a launch that fetch a container's files and build its work folder. `steps.STEPS` has their order."""

import os

from nm.launch import script, work_folder
from nm.launch.container_launch import ContainerLaunch, StartRequest
from nm.launch.state_file import ContainerRecord
from nm.localization.fetch import Source
from yarn_common.errors import TreadleError
from yarn_common.security.credentials import TOKEN_FILE_VARIABLE


async def localize_files(launch: ContainerLaunch, request: StartRequest) -> None:
    """Holds the container's files in the cache, and waits until all have been fetched."""
    services, wanted = launch.services, work_folder.files_by_path(request.context)
    entries = launch.cache_entries
    for file in wanted.values():
        source = Source(file, request.granted.user, request.token, services.rm, services.settings.hdfs, services.access)
        entries.append(services.cache.hold(source, launch.account, launch.id, launch.changed.fire))
    while not all(entry.path for entry in entries):
        if error := next((entry.error for entry in entries if entry.error), None):
            raise TreadleError(error)
        await launch.wait()
    launch.files = {path: entry.path for path, entry in zip(wanted, entries, strict=True) if entry.path}


def adopt_files(launch: ContainerLaunch, record: ContainerRecord) -> None:
    if record.launch:
        launch.cache_entries = launch.services.cache.adopt(record.launch.cached, launch.id)


def release_files(launch: ContainerLaunch) -> None:
    for entry in launch.cache_entries:
        launch.services.cache.release(entry, launch.id)


async def build_work_folder(launch: ContainerLaunch, request: StartRequest) -> None:
    """Builds the folder that the command starts in, with its files, its tokens and its script, and sets PWD.

    The script leaves out the application's own values of the fixed variables, so no later step may fix another.
    """
    services = launch.services
    launch.work_folder = services.folders.work(launch.id)
    launch.fixed_variables |= {
        "LOCAL_DIRS": ",".join(services.folders.of_application(launch.id.application)),
        "PWD": launch.work_folder,
        TOKEN_FILE_VARIABLE: f"{launch.work_folder}/{work_folder.TOKEN_FILE}",
    }
    launch.script = script.render(request.context, launch.log_folder, launch.fixed_variables)
    credentials = services.task_access.credentials(request.context.credentials, request.granted)
    work_folder.build(services.folders, launch.id, launch.account, launch.files, launch.script.text, credentials)


def adopt_work_folder(launch: ContainerLaunch, record: ContainerRecord) -> None:
    """Goes by the record, since the earlier NM may have had other local folders, unless its path is damaged."""
    saved = record.launch.work if record.launch else None
    if saved and os.path.basename(saved) == str(launch.id):
        launch.work_folder = saved
    else:
        launch.work_folder = launch.services.folders.work(launch.id)


def discard_work_folder(launch: ContainerLaunch) -> None:
    if launch.work_folder:
        launch.services.folders.discard(launch.work_folder)
