"""How a file for a container is written: `SOURCE` or `SOURCE#NAME`, where the source is a path or a URL."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from am_client.staging.command import VENV_ARCHIVES
from yarn_common.model.launch import LocalFile

Source = str | os.PathLike[str]


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", source))


def source_text(name: str, file: LocalFile) -> str:
    """Returns the `URL#NAME` that stands for a file that has been resolved."""
    return f"{file.url}#{quote(name)}"


def venv_in_place(given: Source) -> str:
    """Returns the URL of an environment that is not shipped, since the nodes see it where it is."""
    from am_client.staging import venvs

    source = os.fspath(given)
    if is_url(source) or source.lower().endswith(VENV_ARCHIVES):
        return source
    venvs.check(source)
    return Path(os.path.abspath(source)).as_uri()
