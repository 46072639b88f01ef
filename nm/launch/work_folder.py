"""The folder in which a container's command starts, with its files, its tokens and its script."""

import os
from collections.abc import Mapping
from contextlib import suppress

from nm.host.accounts import LocalAccount
from nm.host.folders import Folders
from nm.launch import script
from nm.localization.bounded_writer import inside
from yarn_common.base.ids import ContainerId
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import LaunchContext, LocalFile
from yarn_common.security.credentials import Credentials
from yarn_common.security.secret import write_private

# The work folder is built on the reactor.
MAX_FILES, MAX_NAME = 10_000, 1024
TOKEN_FILE, _TMP = "container_tokens", "tmp"
_NO_CREDENTIALS = Credentials().serialize()


def files_by_path(context: LaunchContext) -> dict[str, LocalFile]:
    """Checks the names of a launch's files. Returns the files by their paths in the work folder, which start with /."""
    wanted, folders = {}, set[str]()
    for name, file in context.files.items():
        if len(name) > MAX_NAME:
            raise InvalidInput(f"A file's name has {len(name)} characters; the most is {MAX_NAME}.")
        wanted[path := inside("", name)] = file
        if path[1:].partition("/")[0] in ("", script.NAME, TOKEN_FILE):
            raise InvalidInput(f"A file cannot be named {path[1:]!r}. Choose another name.")
        while (path := os.path.dirname(path)) != "/":
            folders.add(path)
        if len(wanted) + len(folders) > MAX_FILES:
            raise InvalidInput(f"A launch may name at most {MAX_FILES:,} files and folders. Pack them as an archive.")
    if both := folders & wanted.keys():
        raise InvalidInput(f"A file would lie inside another, {min(both)[1:]!r}. Choose another name.")
    return wanted


def build(
    folders: Folders,
    container: ContainerId,
    account: LocalAccount | None,
    files: Mapping[str, str],
    script_text: str,
    credentials: bytes,
) -> None:
    """Makes a container's work folder, and its application's folders if they are not there yet.

    `files` leads from each path in the work folder to the cached file.
    """
    for folder in folders.of_application(container.application):
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700)
            if account:
                account.chown(folder)
    work = folders.work(container)
    # The user's other containers could swap things for links while root builds it, so it is built out of their reach.
    draft = folders.private_path(work) if account else work
    os.mkdir(draft, 0o700)
    try:
        for path, cached in files.items():
            _link(cached, draft + path)
        with suppress(FileExistsError):
            os.mkdir(f"{draft}/{_TMP}")
        token_file, script_file = f"{draft}/{TOKEN_FILE}", f"{draft}/{script.NAME}"
        write_private(token_file, credentials or _NO_CREDENTIALS)
        write_private(script_file, script_text.encode())
        if account:
            for path in [token_file, script_file, *(folder for folder, _, _ in os.walk(draft))]:
                account.chown(path)
            os.rename(draft, work)
    except BaseException:
        folders.discard(draft)
        raise


def _link(cached: str, path: str) -> None:
    """Puts a cached file or folder at a path, by a hard link where that can be done."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        # Python looks for a script's modules beside the target of a symbolic link, not beside the link.
        os.link(cached, path)
    except OSError:  # It is a folder, or on another disk.
        os.symlink(cached, path)
