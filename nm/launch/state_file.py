"""A container's file on disk, from which a restarted NM picks it up.

Each line is a JSON object, and later keys replace earlier ones. The NM and the wrapper only ever append.
Nothing is synced: a crash of the machine, which could lose a line, also ends the processes.
"""

import errno
import json
import os
from contextlib import suppress
from typing import Any

VERSION = 1


class Record:
    def __init__(self, path: str) -> None:
        self.path = path
        self.lifeline = f"{path}.fifo"  # Held open by the wrapper for as long as it lives.

    def add(self, **facts: object) -> None:
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            # The first break ends a line that a full disk cut short.
            line = f"\n{json.dumps(facts)}\n".encode()
            if os.write(file, line) < len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
        finally:
            os.close(file)

    def read(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        with suppress(OSError), open(self.path, "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # Cut short by a crash or a full disk.
                    facts.update(json.loads(line))
        return facts

    def remove(self) -> None:
        for path in (self.lifeline, self.path):
            with suppress(OSError):
                os.unlink(path)
