"""What a node's running containers have used, kept as the node sent it until someone asks."""

import functools
from collections.abc import Iterator, Mapping

from yarn_common.base.ids import ContainerId
from yarn_common.errors import TreadleError
from yarn_common.model.records import Used
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb
from yarn_common.wire.framing import decode


class LiveUse(Mapping[ContainerId, Used]):
    """One report of a node's. Most are replaced unread, so it is decoded on first use. A damaged one is empty."""

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded

    @functools.cached_property
    def _decoded(self) -> dict[ContainerId, Used]:
        try:
            entries = decode(pb.LiveUse, self._encoded).containers
        except TreadleError:
            return {}
        return {convert.read_container_id(each.container_id): convert.read_used(each.used) for each in entries}

    def __getitem__(self, container: ContainerId) -> Used:
        return self._decoded[container]

    def __iter__(self) -> Iterator[ContainerId]:
        return iter(self._decoded)

    def __len__(self) -> int:
        return len(self._decoded)
