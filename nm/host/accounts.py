"""The local accounts under which a root NM runs its users' containers."""

import logging
import os
import pwd
import shutil
import stat
import time
from pathlib import Path
from typing import Any

import attrs

from yarn_common.config.settings.model import Config
from yarn_common.config.settings.nodemanager import RunAs
from yarn_common.errors import AccessDenied, InvalidInput
from yarn_common.process.threads import Threads

log = logging.getLogger(__name__)

_REMEMBERED_FOR = 60.0
_MAX_REMEMBERED = 4096
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


@attrs.frozen
class LocalAccount:
    name: str
    uid: int
    gid: int
    home: str
    prefix: tuple[str, ...]  # A command that follows these words is run as this account.

    def give(self, path: str) -> None:
        """Only beneath folders that no user can write: the path could be swapped for a link."""
        os.chown(path, self.uid, self.gid, follow_symlinks=False)


class Accounts:
    def __init__(self, reactor: Any, setpriv: str) -> None:
        self._setpriv = setpriv
        self._threads = Threads(reactor, 4)
        self._known: dict[str, tuple[LocalAccount, float]] = {}

    @classmethod
    def of(cls, reactor: Any, config: Config) -> "Accounts | None":
        """None if containers run as the NM's own user."""
        run_as, is_root, security = config.nodemanager.isolation.run_as, os.geteuid() == 0, config.security
        is_shared = bool(security.secret_file or security.trust_everyone_on_the_network)
        if run_as is RunAs.NM or (run_as is RunAs.AUTO and not (is_root and is_shared)):
            if is_shared and run_as is RunAs.AUTO:
                log.warning("The NM is not root, so every user's containers run as its user and can read its secret")
            return None
        if not is_root:
            raise InvalidInput(
                "Only root can run containers as their submitters. Start the NM as root, or set run-as: nm."
            )
        if not (setpriv := shutil.which("setpriv", path=_SYSTEM_PATH)):
            raise InvalidInput("Running containers as their submitters needs setpriv. Install util-linux.")
        log.info("Containers run as their submitters")
        return cls(reactor, setpriv)

    async def find(self, user: str) -> LocalAccount:
        account, expiry = self._known.get(user, (None, 0.0))
        if not account or time.monotonic() > expiry:
            account = await self._threads.run(lambda: self._look_up(user))  # It may ask a directory server.
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            self._known[user] = (account, time.monotonic() + _REMEMBERED_FOR)
        return account

    def _look_up(self, user: str) -> LocalAccount:
        try:
            entry = pwd.getpwnam(user)
        except (KeyError, ValueError):
            raise AccessDenied(f"The node has no account {user!r} to run it as. Ask the operator to add one.") from None
        if entry.pw_uid == 0:
            raise AccessDenied(f"Containers never run as root, which {user!r} is. Submit with another user's token.")
        groups = ",".join(map(str, os.getgrouplist(user, entry.pw_gid)))
        ids = (f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", f"--groups={groups}")
        return LocalAccount(
            user, entry.pw_uid, entry.pw_gid, entry.pw_dir, (self._setpriv, *ids, "--inh-caps=-all", "--")
        )


def closed_to_users(path: str, wanted: int = stat.S_IXOTH) -> str | None:
    """What keeps other users from `path`, if anything does."""
    path = os.path.realpath(path)
    while os.stat(path).st_mode & wanted:
        if path == "/":
            return None
        path, wanted = os.path.dirname(path), stat.S_IXOTH
    return path


def check_folder(root: str) -> None:
    """Users must be able to pass through a work or log folder."""
    advice = "Set nodemanager.local-dirs and log-dirs to folders such as /var/lib/treadle/work and /var/log/treadle."
    if closed := closed_to_users(root):
        raise InvalidInput(f"Containers run as their submitters, who cannot enter {closed}. {advice}")
    check_only_root_writes(root, advice)


def check_only_root_writes(top: str, advice: str) -> None:
    """Or else a user could replace what root works on there with a link. An owner can always write."""
    for folder in {Path(top), Path(top).resolve()}:
        for path in (folder, *folder.parents):
            found = path.lstat()
            is_guarded = stat.S_ISLNK(found.st_mode) or (path != folder and found.st_mode & stat.S_ISVTX)
            if found.st_uid or (found.st_mode & 0o022 and not is_guarded):
                raise InvalidInput(f"Containers run as their submitters, so only root may write {path}. {advice}")
