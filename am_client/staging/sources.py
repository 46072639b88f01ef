"""How a file for a container is written: `SOURCE` or `SOURCE#NAME`, where the source is a path or a URL."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from yarn_common.base.archive_formats import TAR_SUFFIXES
from yarn_common.model.launch import LocalFile

Source = str | os.PathLike[str]


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", source))


def anchored(source: str, folder: str) -> str:
    """Returns a source that is relative to `folder` in a form that means the same wherever this process is.

    As for rsync, a `/./` in an absolute path marks where the relative part starts.
    """
    if is_url(source) or os.path.isabs(source := os.path.expanduser(source)):
        return source
    return os.path.join(folder, "." if "/" in source or source == "." else "", source)


def source_text(name: str, file: LocalFile) -> str:
    """Returns the `URL#NAME` that stands for a file that has been resolved."""
    return f"{file.url}#{quote(name)}"


def venv_in_place(given: Source) -> str:
    """Returns the URL of an environment that is not shipped, since the nodes see it where it is."""
    from am_client.staging import venvs

    source = os.fspath(given)
    if is_url(source) or source.lower().endswith(TAR_SUFFIXES):
        return source
    venvs.check(source)
    return Path(os.path.abspath(source)).as_uri()
