"""A container's outputs: how a launch names them, and the list that its node keeps of them.

A reader gets them as two files, which it asks for as it does for logs: the list, and a tar archive of what that names,
in the same order. Where a launch has packed its own outputs, as in release 0.1.0, there is only the archive.

The list is lines of JSON: a header, and then an `OutputEntry` on each. The format is promised to later releases.
"""

import base64
import json
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from yarn_common.errors import InvalidInput

ARCHIVE_NAME = "treadle-output.tar"
PARTIAL_ARCHIVE_NAME = "treadle-output.part"  # The archive, while a launch is packing it.
LIST_NAME = "treadle-output.list"
LIST_VERSION = 1
MAX_MARKED = 100  # Containers in one call to mark outputs as fetched.

_SHA256 = re.compile(r"[0-9a-f]{64}")
_DAMAGED = "The list of the outputs is damaged."


class WantedOutputs(NamedTuple):
    """The value of a launch's OUTPUTS_VARIABLE. It is JSON in base 64, so that no shell changes it."""

    paths: tuple[str, ...]  # Or patterns.
    chdir: str | None = None  # Where the command starts, which the paths are relative to.

    def encode(self) -> str:
        return base64.b64encode(json.dumps(self._asdict()).encode()).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            fields = json.loads(base64.b64decode(text))
            paths, chdir = tuple(fields["paths"]), fields["chdir"]
            if all(map(_can_be_output, paths)) and (chdir is None or "\0" not in chdir + ""):
                return cls(paths, chdir)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise InvalidInput("The launch's list of outputs cannot be read. Name them with the library's `outputs`.")


class OutputEntry(NamedTuple):
    """One line of the list.

    What is `skipped` held nothing of the task's own, such as a pipe or a link that leads nowhere. What is `missing` was
    named or was there, and has not been kept.
    """

    kind: Literal["file", "folder", "skipped", "missing"]
    path: str
    size: int = 0
    sha256: str = ""
    executable: bool = False
    why: str = ""  # It was skipped or is missing. The words follow its path: "is a pipe".
    shipped_time: int = 0  # If it is a shipped file that the task did not change, its time of modification.

    @property
    def is_kept(self) -> bool:
        return self.kind in ("file", "folder")

    @property
    def complaint(self) -> str:
        """A sentence that says why it was not kept."""
        path = self.path if len(self.path) <= 200 else f"{self.path[:100]}...{self.path[-100:]}"
        return f"{path!r} {self.why}."

    def encode(self) -> bytes:
        return json.dumps({key: value for key, value in self._asdict().items() if value}).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Self:
        try:
            entry = cls(**json.loads(line))
            if is_beneath(entry.path) and entry.size >= 0 and (entry.kind != "file" or _SHA256.fullmatch(entry.sha256)):
                return entry
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass
        raise InvalidInput(_DAMAGED)


def encode_header(paths: Iterable[str]) -> bytes:
    """Returns the first line of a list, which has its version and the paths that the launch named."""
    return json.dumps({"version": LIST_VERSION, "paths": list(paths)}).encode() + b"\n"


def decode_header(line: bytes) -> tuple[str, ...]:
    """Returns the paths in the first line of a list."""
    try:
        header = json.loads(line)
        if (version := header["version"]) == LIST_VERSION and all(map(_can_be_output, header["paths"])):
            return tuple(header["paths"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InvalidInput(_DAMAGED) from None
    if version == LIST_VERSION:
        raise InvalidInput(_DAMAGED)
    raise InvalidInput(f"Their list has version {version}, and this release reads {LIST_VERSION}. Upgrade Treadle.")


def _can_be_output(pattern: str) -> bool:
    return is_beneath(pattern.removesuffix("/"))


def is_beneath(path: str) -> bool:
    """Whether a path is relative and plain, so that it names something beneath the folder that it starts from."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))
