"""Containers' logs: <log dir>/<application>/<container>/<name>. They outlive the application for a time."""

import json
import os
import stat
import time
from collections.abc import Collection
from contextlib import suppress

from nm.folders import Folders, applications_in, names_in, write_new
from yarn_common.errors import InvalidInput
from yarn_common.ids import ApplicationId, ContainerId

CHUNK = 1 << 20
TAIL = 4096
_ABOUT = ".container.json"
# Hadoop's names for the output that a command does not redirect.
_UNREDIRECTED = {"stdout": "prelaunch.out", "stderr": "prelaunch.err"}


class Logs:
    def __init__(self, folders: Folders, retention: float) -> None:
        self._folders = folders
        self._roots = folders.logs
        self.retention = retention

    def create(self, container: ContainerId, task: str | None) -> str:
        root = self._roots[container.number % len(self._roots)]
        os.makedirs(folder := f"{root}/{container.application}/{container}", 0o700)
        if task is not None:
            write_new(f"{folder}/{_ABOUT}", json.dumps({"version": 1, "task": task}).encode())
        return folder

    def folder_of(self, container: ContainerId) -> str | None:
        folders = (f"{root}/{container.application}/{container}" for root in self._roots)
        return next(filter(os.path.isdir, folders), None)

    def of_application(self, application: ApplicationId) -> list[tuple[ContainerId, str]]:
        found = []
        for root in self._roots:
            for name in names_in(f"{root}/{application}"):
                with suppress(InvalidInput):
                    found.append((ContainerId.parse(name), f"{root}/{application}/{name}"))
        return sorted(found)

    def application_ended(self, application: ApplicationId) -> None:
        """Their age counts from now."""
        for root in self._roots:
            with suppress(OSError):
                os.utime(f"{root}/{application}")

    def expire(self, running: Collection[ApplicationId]) -> None:
        oldest = time.time() - self.retention
        for root in self._roots:
            with suppress(OSError):
                for application in applications_in(root):
                    if application not in running and os.stat(f"{root}/{application}").st_mtime < oldest:
                        self._folders.delete(f"{root}/{application}")


def default_file(folder: str, stream: str, command: str) -> str:
    """Where a stream goes unless redirected. A command that opens the plain name would overwrite that."""
    return f"{folder}/{_UNREDIRECTED[stream] if stream in command else stream}"


def task_in(folder: str) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(read(folder, _ABOUT, 0))["task"])
    return None


def files_in(folder: str) -> dict[str, int]:
    """Their sizes by name."""
    sizes = {}
    for name in names_in(folder):
        with suppress(OSError):
            found = os.lstat(f"{folder}/{name}")
            is_noise = name == _ABOUT or (name in _UNREDIRECTED.values() and not found.st_size)
            if stat.S_ISREG(found.st_mode) and not is_noise and name.isprintable():
                sizes[name] = found.st_size
    return sizes


def read(folder: str, name: str, offset: int, size: int = CHUNK) -> bytes:
    """A file that is not there yet reads as empty."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise InvalidInput(f"{name!r} is not the name of a log. Give a plain name, such as stdout.")
    if offset < 0:
        raise InvalidInput(f"The offset into a log must be 0 or more, not {offset}.")
    try:
        # A task could leave a link to another's file here, or a pipe that would block the NM.
        file = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(file)
            if not stat.S_ISREG(found.st_mode):
                raise InvalidInput(f"The log {name!r} is not a plain file.")
            return os.pread(file, min(size, found.st_size - offset), offset) if offset < found.st_size else b""
        finally:
            os.close(file)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InvalidInput(f"The log {name!r} cannot be read as a plain file: {error.strerror}.") from None


def stderr_tail(folder: str) -> str:
    """As in Hadoop, any file with "stderr" in its name counts: DistributedShell's is AppMaster.stderr."""
    parts = []
    with suppress(OSError, InvalidInput):
        sizes = {
            name: size
            for name, size in files_in(folder).items()
            if size and ("stderr" in name.lower() or name == _UNREDIRECTED["stderr"])
        }
        for name, size in list(sizes.items())[:3]:
            share = TAIL // min(len(sizes), 3)
            text = read(folder, name, max(0, size - share), share).decode(errors="replace")
            parts.append(f"The end of {name}:\n{text.rstrip()}")
    return "\n".join(parts)
