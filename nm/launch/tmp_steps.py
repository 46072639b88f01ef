"""The step of a launch that gives the library's tasks a TMPDIR.

The folder is in the work folder, so it counts against the same limit and goes with it. That path is too long for a
socket's, which may have 107 bytes, so TMPDIR leads there through a short link.
"""

import os
import secrets
from contextlib import suppress

from nm.launch.container_launch import ContainerLaunch, StartRequest
from nm.launch.state_file import ContainerRecord
from yarn_common.model.launch import STREAMS_VARIABLE

_LINK_PREFIX = "/tmp/treadle-"  # Not the NM's own TMPDIR, which may be as long as any other path.


async def name_tmp_link(launch: ContainerLaunch, request: StartRequest) -> None:
    """Chooses the link's path. Other AMs' containers get no TMPDIR, as on Hadoop."""
    if STREAMS_VARIABLE in request.context.environment:
        launch.tmp_link = _LINK_PREFIX + secrets.token_urlsafe(6)


def make_tmp_link(launch: ContainerLaunch) -> None:
    """Makes the link and sets TMPDIR. Where /tmp takes no link, that is the long path.

    The state file must name the link first, so that the next NM removes it if this one is killed.
    """
    if launch.tmp_link:
        try:
            os.symlink(launch.work_folder, launch.tmp_link)
        except OSError:
            launch.tmp_link = None
        launch.default_variables["TMPDIR"] = f"{launch.tmp_link or launch.work_folder}/{launch.tmp_name}"


def adopt_tmp_link(launch: ContainerLaunch, record: ContainerRecord) -> None:
    launch.tmp_link = record.launch.tmp_link if record.launch else None


def remove_tmp_link(launch: ContainerLaunch) -> None:
    """Removes the link if it still leads to the work folder. After a reboot, its name may be another's."""
    with suppress(OSError):
        if launch.tmp_link and os.readlink(launch.tmp_link) == launch.work_folder:
            launch.services.folders.delete(launch.tmp_link)
