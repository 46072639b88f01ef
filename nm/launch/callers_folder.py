"""Gives a task of a local `treadle run` its caller's files, where it cannot simply start in the caller's folder.

Its work folder then has a symbolic link to each entry of that folder, beside the files that it ships. Only a personal
node does this, whose containers are all the NM's own user's. All of it blocks.
"""

import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator

from yarn_common.errors import TreadleError

# A file in the work folder. It has what `bring_back` needs, also in an NM that has restarted.
_NOTE = ".treadle-callers-folder-v1"


def link_entries(origin: str, work: str, own: Collection[str]) -> None:
    """Links to the caller's entries from a work folder. `own` has the paths, from a /, of what was put there for it."""
    _link_beneath("", origin, work, own)
    with open(f"{work}/{_NOTE}", "x") as note:
        json.dump({"path": origin, "own": [*own]}, note)


def _link_beneath(at: str, origin: str, work: str, own: Collection[str]) -> None:
    """Links to one folder's entries. A folder that is there already, for a shipped file, is filled likewise."""
    for entry in list(os.scandir(origin + at)):
        if (path := f"{at}/{entry.name}") in own or path == f"/{_NOTE}":
            continue
        if not os.path.lexists(work + path):
            os.symlink(entry.path, work + path)
        elif entry.is_dir():
            _link_beneath(path, origin, work, own)


def is_to_bring_back(work: str) -> bool:
    return os.path.exists(f"{work}/{_NOTE}")


def bring_back(work: str) -> None:
    """Puts what a task has made in its work folder into the caller's, as if it had run there. Nothing is deleted."""
    try:
        with open(f"{work}/{_NOTE}") as note:
            saved = json.load(note)
        origin, made = saved["path"], list(_made_beneath("", saved["path"], work, set(saved["own"])))
        drafts = {}
        # All are read before any is replaced, since one may be a link to the caller's file that the task has renamed.
        for path in made:
            if os.path.isdir(work + path) and not os.path.islink(work + path):
                os.makedirs(origin + path, exist_ok=True)
            else:
                os.makedirs(folder := os.path.dirname(origin + path), exist_ok=True)
                drafts[path] = f"{folder}/.treadle-{secrets.token_hex(8)}"
                _copy(work + path, drafts[path], origin)
        for path, draft in drafts.items():
            os.replace(draft, origin + path)
    except OSError as error:
        raise TreadleError(f"What the task made cannot be put in your folder: {error}") from None


def _made_beneath(at: str, origin: str, work: str, own: Collection[str]) -> Iterator[str]:
    """Yields the paths of the files, links and empty folders that were not there when the task started."""
    entries = list(os.scandir(work + at))
    if not entries and at != "/tmp":  # Every work folder has that one.
        yield at
    for entry in entries:
        path = f"{at}/{entry.name}"
        if path in own or path.startswith("/.treadle-") or (entry.is_symlink() and os.readlink(entry) == origin + path):
            continue
        yield from _made_beneath(path, origin, work, own) if entry.is_dir(follow_symlinks=False) else [path]


def _copy(source: str, copy: str, origin: str) -> None:
    is_callers_file = os.path.islink(source) and os.readlink(source).startswith(f"{origin}/") and os.path.isfile(source)
    shutil.copy2(source, copy, follow_symlinks=is_callers_file)
