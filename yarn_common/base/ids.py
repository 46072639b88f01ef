"""The ids of applications, attempts and containers, in Hadoop's format, and network addresses.

They are tuples because they are hashed on every call.
"""

import functools
import re
from typing import NamedTuple

from yarn_common.errors import InvalidInput

EPOCH_SHIFT = 40


class ApplicationId(NamedTuple):
    """An application's id: when its RM started, in milliseconds, and a serial number."""

    cluster_timestamp: int
    number: int

    def __str__(self) -> str:
        return f"application_{self.cluster_timestamp}_{self.number:04d}"

    @classmethod
    def parse(cls, text: str) -> "ApplicationId":
        match = re.fullmatch(r"application_([0-9]{1,18})_([0-9]{1,9})", text.strip())
        if not match:
            raise InvalidInput(f"{text!r} is not an application id. One looks like application_1700000000000_0001.")
        return cls(int(match[1]), int(match[2]))


class AttemptId(NamedTuple):
    """The id of one run of an application's AM. Attempts are numbered from 1."""

    application: ApplicationId
    number: int

    def __str__(self) -> str:
        app = self.application
        return f"appattempt_{app.cluster_timestamp}_{app.number:04d}_{self.number:06d}"


class ContainerId(NamedTuple):
    """A container's id: the attempt that it was granted to, and a number that is unique in that attempt."""

    attempt: AttemptId
    number: int  # The RM's epoch is in the bits from EPOCH_SHIFT up.

    @property
    def application(self) -> ApplicationId:
        return self.attempt.application

    @property
    def epoch(self) -> int:
        """The epoch of the RM that granted the container, which tells grants before a restart from those after."""
        return self.number >> EPOCH_SHIFT

    def __str__(self) -> str:
        return _container_text(self)

    @classmethod
    def parse(cls, text: str) -> "ContainerId":
        pattern = r"container_(?:e([0-9]{1,6})_)?([0-9]{1,18})_([0-9]{1,9})_([0-9]{1,9})_([0-9]{1,12})"
        match = re.fullmatch(pattern, text.strip())
        if not match:
            raise InvalidInput(
                f"{text!r} is not a container id. One looks like container_1700000000000_0001_01_000001."
            )
        epoch, timestamp, app, attempt, serial = (int(part or 0) for part in match.groups())
        return cls(AttemptId(ApplicationId(timestamp, app), attempt), epoch << EPOCH_SHIFT | serial)


@functools.lru_cache(256)  # A launch names its container many times.
def _container_text(container: ContainerId) -> str:
    epoch, serial = divmod(container.number, 1 << EPOCH_SHIFT)
    app = container.application
    prefix = f"container_e{epoch:02d}" if epoch else "container"
    return f"{prefix}_{app.cluster_timestamp}_{app.number:04d}_{container.attempt.number:02d}_{serial:06d}"


class Address(NamedTuple):
    """Where a daemon listens. A node's address is also its identity on the wire."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([^\s:/]+)):([0-9]{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise InvalidInput(f"{text!r} is not an address. Write host:port, such as 127.0.0.1:8032.")
        return cls(match[1] or match[2], int(match[3]))
