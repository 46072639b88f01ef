"""What the library tells a node about a launch's files, within the fields that Hadoop's protocol has for them."""

import base64
import json
import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from yarn_common.model.launch import SHIPPED_SCHEME, LaunchContext

VENV_FOLDER = ".treadle-venv"  # Where a launch's Python environment lies in its working folder.
CALLERS_FOLDER_VARIABLE = "TREADLE_CALLERS_FOLDER_V1"  # Has a CallersFolder's text. Only a personal node heeds it.
FOLDER = "folder.tar"

_URL = re.compile(rf"{SHIPPED_SCHEME}:///([^/]*)/([^/]*)(?:/([^/]+))?")
_FILE = re.compile(r"file-([0-7]{3})-([0-9]{1,11})")


class ShippedFile(NamedTuple):
    """A file in the RM's store. Its URL is treadle:///SHA256/NAME/FORM, and release 0.1.0 left out the form.

    The form is `folder.tar`, `archive.tar`, `archive.zip` or `file-MODE-TIME`. It comes last because an NM of 0.1.0
    unpacks a file by the end of its URL.
    """

    sha256: str
    name: str
    form: str = ""

    @classmethod
    def plain_file(cls, sha256: str, name: str, mode: int, mtime: int) -> Self:
        return cls(sha256, name, f"file-{mode & 0o777:03o}-{max(0, mtime)}")

    @classmethod
    def parse(cls, url: str) -> Self | None:
        """Reads a URL, and returns None if it is not that of a shipped file."""
        match = _URL.fullmatch(url)
        return cls(match[1], unquote(match[2]), match[3] or "") if match else None

    @property
    def url(self) -> str:
        return f"{SHIPPED_SCHEME}:///{self.sha256}/{quote(self.name, safe='')}/{self.form}".removesuffix("/")

    @property
    def mode_and_time(self) -> tuple[int, int] | None:
        """The permissions and the modification time that a plain file had on its submitter's machine."""
        match = _FILE.fullmatch(self.form)
        return (int(match[1], 8), int(match[2])) if match else None


class CallersFolder(NamedTuple):
    """A folder whose entries are to appear in a task's working folder, as links.

    With `private_outputs`, what matches one of those patterns is left out, so that each task makes its own. With none,
    what the task makes in its working folder is put in the caller's when it ends.
    """

    path: str
    private_outputs: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        path, outputs = json.loads(base64.b64decode(text))
        return cls(path, tuple(outputs))

    @property
    def text(self) -> str:
        """JSON in base 64, which no shell changes."""
        return base64.b64encode(json.dumps(self).encode()).decode()


def is_from_library(context: LaunchContext) -> bool:
    """Whether Treadle's library, of any release, made a launch. Any other is treated as Hadoop's NM would."""
    return "TREADLE_WORK_DIR" in context.environment
