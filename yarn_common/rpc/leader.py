"""Finding the RM that leads, when there may be several."""

import functools
from collections.abc import Iterable
from typing import Any

from yarn_common.base.ids import Address
from yarn_common.errors import RemoteError
from yarn_common.wire.methods import Method
from yarn_common.wire.treadle_pb2 import Empty

# A leader that is frozen or cut off refuses nothing: it only fails to answer. So while a call waits, the others
# are asked at these intervals whether one of them leads by now. A leader that is merely slow gets no extra load.
LOOK_AROUND = 0.5
LOOK_AROUND_WHILE_HELD = 5.0  # For a call that the RM may hold on purpose.
PROBE_NAME = "leads"
PROBE_TIMEOUT = 1.0
MAX_PAUSE = 1.0  # Between an NM's tries, so that an RM is never asked much more often than by heartbeats.


class Standby(RemoteError):
    """This RM does not lead. Hadoop's clients go on to the next one too."""

    java_class = "org.apache.hadoop.ipc.StandbyException"


class Leader:
    """The best guess so far, which the channels of one process share."""

    def __init__(self, candidates: Address | Iterable[Address]) -> None:
        self.candidates = (candidates,) if isinstance(candidates, Address) else tuple(candidates)
        self.address = self.candidates[0]

    @classmethod
    def parse(cls, text: str) -> "Leader":
        return cls(map(Address.parse, text.split(",")))

    def __str__(self) -> str:
        return ",".join(map(str, self.candidates))

    def others(self, address: Address) -> list[Address]:
        at = self.candidates.index(address)
        return [*self.candidates[at + 1 :], *self.candidates[:at]]

    def is_not(self, address: Address) -> None:
        if self.address == address and (others := self.others(address)):
            self.address = others[0]


@functools.cache
def probe(protocol: str) -> Method[Any, Any]:
    """No RM has this method. A leader says so, be it Treadle's or Hadoop's, where a standby says that it is one."""
    return Method(protocol, PROBE_NAME, Empty, Empty)


def look_around_after(method: Method[Any, Any]) -> float:
    return LOOK_AROUND_WHILE_HELD if method.name.startswith("await") else LOOK_AROUND
