"""Brings back what a task left for its user: an archive among its container's logs."""

import functools
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from am_client.results import node_logs
from am_client.results.log_reader import FindShared
from am_client.staging.command import OUTPUT_LOG
from am_client.transport.application_nodes import ApplicationNodes
from yarn_common.base.ids import ContainerId
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.tasks import TaskState, TryReport
from yarn_common.wire import methods


class OutputsMissing(TreadleError):
    """Some tasks' outputs could not be brought back."""


class _Stream(io.RawIOBase):
    """A readable file over a function that returns bytes piece by piece."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(self._read())
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


def folder_of(task: str) -> str:
    """Returns the name of a task's folder, with whatever a file's name cannot safely hold escaped."""
    name = quote(task, safe=" +,=@") if "/" in task or "%" in task or not task.isprintable() else task
    return name.replace(".", "%2E") if name in (".", "..") else name


def unpack(read: Callable[[], bytes], into: Path, declared: Sequence[str] | None = None) -> list[Path]:
    """Writes only plain files and folders, beneath `into`, and of those only the `declared`.

    `read` returns the archive piece by piece. A file replaces an older one only once it is whole.
    """
    import tarfile

    written: dict[str, Path] = {}
    try:
        with tarfile.open(fileobj=io.BufferedReader(_Stream(read)), mode="r|", bufsize=2**16) as archive:
            for entry in archive:
                name = PurePosixPath(entry.name)
                is_declared = declared is None or any(map(name.is_relative_to, declared))
                if not name.parts or name.is_absolute() or ".." in name.parts or not is_declared:
                    raise InvalidInput(f"They hold {entry.name!r}, which is not an output.")
                path = into / name
                if entry.isdir():
                    path.mkdir(parents=True, exist_ok=True)
                elif entry.isfile() or (entry.islnk() and entry.linkname in written):
                    content = archive.extractfile(entry) if entry.isfile() else written[entry.linkname].open("rb")
                    assert content
                    with content:
                        _write(path, content, 0o777 if entry.mode & 0o100 else 0o666)
                    written[entry.name] = path
    except tarfile.TarError as error:
        raise InvalidInput(f"They are damaged or cut short: {error}.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot write {error.filename2 or error.filename or into}: {error.strerror}.") from None
    return list(written.values())


def _write(path: Path, content: Any, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".treadle-{os.urandom(6).hex()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            while part := content.read(2**20):
                stream.write(part)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_destination(into: Path) -> None:
    """Raises unless outputs can be written in `into`, so that a long job does not end with nowhere to put them."""
    nearest = next(folder for folder in (into.absolute(), *into.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InvalidInput(f"The outputs cannot go into {into}: {nearest} is not a folder that you may write in.")


class OutputFetcher:
    """Fetches the outputs of an application's tasks, from their nodes or their copies."""

    def __init__(self, nodes: ApplicationNodes, find_shared: FindShared, on_note: Callable[[str], None]) -> None:
        self._nodes = nodes
        self._find_shared = find_shared

    def fetch(
        self, tries: Sequence[TryReport], into: Path, declared: Sequence[str], *, in_task_folder: bool, patience: float
    ) -> Iterator[Path]:
        """Writes the outputs of a task's latest try. One that failed may have left some, or none."""
        last = tries[-1]
        try:
            yield from self.unpack(last.container, last.task, last.node, into, declared, in_task_folder, patience)
        except OutputsMissing:
            if last.state is TaskState.SUCCEEDED:
                raise

    def unpack(
        self,
        container: ContainerId,
        task: str,
        node: str,
        into: Path,
        declared: Sequence[str] | None,
        in_task_folder: bool,
        patience: float,
        is_copy: bool = False,
    ) -> list[Path]:
        call = functools.partial(self._nodes.call, node, methods.READ_LOG, patience=patience)
        shared = self._find_shared() if is_copy else None
        pieces = shared.read(container, OUTPUT_LOG) if shared else node_logs.pieces(call, container, OUTPUT_LOG, 0)
        try:
            return unpack(lambda: next(pieces, b""), into / folder_of(task) if in_task_folder else into, declared)
        except TreadleError as error:
            raise OutputsMissing(
                f"The outputs of {task} on {node} did not come back. {error} "
                f"Try `treadle outputs {container.application}`."
            ) from None

    def close(self) -> None:
        """Ends the fetching. The nodes keep what was fetched as long as they keep logs."""
