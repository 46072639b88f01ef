"""Where kept outputs lie, and the small files that describe them. The formats are promised to later releases.

    <local dir>/treadle-outputs/<application>/
        application.json                    whose they are; its time is when their retention began
        unfetched/<container>/              and fetched/<container>/, to which it is moved
            outputs.json                    a `Kept`
            treadle-output.list             see `yarn_common.model.outputs`
            <sha256>                        the content of each file

Only the NM can enter. All of this blocks.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress

import attrs

from nm.host.folders import applications_in
from yarn_common.base.ids import ApplicationId
from yarn_common.documents import codec
from yarn_common.model.records import OutputsSummary
from yarn_common.security.secret import write_private

VERSION = 1
UNFETCHED, FETCHED = "unfetched", "fetched"
_APPLICATION_FILE, _KEPT_FILE = "application.json", "outputs.json"


@attrs.frozen(kw_only=True)
class Kept:
    """One container's outputs."""

    version: int = VERSION
    task: str
    summary: OutputsSummary
    archive_size: int
    disk_use: int
    complaints: tuple[str, ...]  # About the named outputs that are missing.


@attrs.define(eq=False)
class Holding:
    """One application's outputs under one local folder. Sizes are bytes on disk."""

    folder: str
    application: ApplicationId
    user: str
    since: float  # When the application was last known to be running here.
    unfetched: int = 0
    fetched: int = 0


def create(folder: str, user: str) -> None:
    """Makes an application's folder, unless it is there."""
    if not os.path.exists(path := f"{folder}/{_APPLICATION_FILE}"):
        os.makedirs(folder, 0o700, exist_ok=True)
        try:
            write_private(f"{path}.new", json.dumps({"version": VERSION, "user": user}).encode())
            os.rename(f"{path}.new", path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(f"{path}.new")


def renew(folder: str) -> None:
    """Begins the retention of an application's outputs again."""
    with suppress(OSError):
        os.utime(f"{folder}/{_APPLICATION_FILE}")


def write_kept(folder: str, kept: Kept) -> None:
    write_private(f"{folder}/{_KEPT_FILE}", json.dumps(codec.unstructure(kept)).encode())


def read_kept(folder: str) -> Kept | None:
    """Returns the description in a container's folder, or None if it has none that this release can read."""
    with suppress(OSError, ValueError), open(f"{folder}/{_KEPT_FILE}", "rb") as file:
        kept = codec.structure(json.load(file), Kept)
        return kept if kept.version == VERSION else None
    return None


def scan(root: str, without: Collection[str]) -> list[Holding]:
    """Adds up what lies under one local folder, except for the containers' folders in `without`."""
    holdings = []
    for application in applications_in(root):
        folder = f"{root}/{application}"
        with suppress(OSError):
            holding = Holding(folder, application, "", os.stat(folder).st_mtime)
            with suppress(OSError, ValueError, KeyError, TypeError), open(f"{folder}/{_APPLICATION_FILE}") as file:
                holding.since, holding.user = os.fstat(file.fileno()).st_mtime, str(json.load(file)["user"])
            holding.unfetched = _disk_use(f"{folder}/{UNFETCHED}", without)
            holding.fetched = _disk_use(f"{folder}/{FETCHED}", without)
            holdings.append(holding)
    return holdings


def _disk_use(folder: str, without: Collection[str]) -> int:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return sum(kept.disk_use for each in entries if each.path not in without and (kept := read_kept(each.path)))
    return 0
