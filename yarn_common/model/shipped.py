"""What the library tells a node about a launch's files, within the fields that Hadoop's protocol has for them."""

import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from yarn_common.model.launch import SHIPPED_SCHEME, LaunchContext

VENV_FOLDER = ".treadle-venv"  # Where a launch's Python environment lies in its working folder.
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


def is_from_library(context: LaunchContext) -> bool:
    """Whether Treadle's library, of any release, made a launch. Any other is treated as Hadoop's NM would."""
    return "TREADLE_WORK_DIR" in context.environment
