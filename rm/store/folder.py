"""The state folder, which belongs to one RM at a time."""

import fcntl
import os
from pathlib import Path

from rm.store.interface import StoreTaken
from yarn_common.errors import InvalidInput

_FIX = "Set resourcemanager.state-dir to another folder."


def sync_folder(path: Path) -> None:
    """Flushes a folder's entries to disk, which makes a rename in it durable."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class StateFolder:
    """The state folder, made if need be and locked until `close`. The kernel frees the lock if the process dies."""

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise InvalidInput(f"Cannot use the state folder {self.path}: {error.strerror}. {_FIX}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(self._lock, 0)
            os.write(self._lock, b"%d\n" % os.getpid())
        except OSError as error:
            holder = os.pread(self._lock, 20, 0).decode(errors="replace").strip() or "unknown"
            self.close()
            taken = isinstance(error, BlockingIOError)
            cause = f"another RM (process {holder}) is using it" if taken else error.strerror
            refusal = StoreTaken if taken else InvalidInput
            raise refusal(f"Cannot use the state folder {self.path}: {cause}. {_FIX}") from None

    def close(self) -> None:
        os.close(self._lock)
