"""Reads one log of a container from the NM that holds it."""

from collections.abc import Iterator
from typing import Self

import attrs

from am_client.results.log_chunks import LogChunk as LogChunk
from am_client.results.log_chunks import LogsMissing as LogsMissing
from am_client.transport.nm_client import NodeLinks
from yarn_common.base.ids import Address, ContainerId
from yarn_common.model.records import Container
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

OUTPUT_LOGS = ("stdout", "stderr")
LOG_TIMEOUT = 10.0
OUTPUT_PATIENCE = 60.0  # For an NM that is restarting.
CHUNKS_PER_ROUND = 8  # So that one talkative task does not keep the others from being heard.


@attrs.define(eq=False)
class Tail:
    """How far one log has been read."""

    container: ContainerId
    task: str
    node: str
    name: str
    address: Address
    http_port: int = 0  # Only Hadoop's NM has one, and it serves logs only there.
    offset: int = 0
    is_complete: bool = False
    copy: Iterator[bytes] | None = None  # The rest of it, from the shared URL.

    @classmethod
    def of(cls, container: Container, task: str, name: str, offset: int = 0) -> Self:
        return cls(container.id, task, container.node_name, name, container.node_address, container.http_port, offset)

    def read(self, links: NodeLinks, *, patience: float = 0) -> LogChunk | None:
        """Returns the next chunk of the log, or None if there is no more for now."""
        if self.copy:
            data = next(self.copy, b"")
        elif self.http_port:
            from am_client.results import hadoop_logs  # http.client is slow to import.

            web = Address(self.address.host, self.http_port)
            data = hadoop_logs.read(web, self.container, self.name, self.offset, LOG_TIMEOUT)
        else:
            request = ours.ReadLogRequest(
                container_id=convert.container_id_message(self.container), name=self.name, offset=self.offset
            )
            chunk = links.call(self.address, methods.READ_LOG, request, timeout=LOG_TIMEOUT, patience=patience)
            data, self.is_complete = chunk.data, chunk.end
        self.offset += len(data)
        return LogChunk(self.container, self.task, self.node, self.name, data) if data else None

    def read_bytes(self, links: NodeLinks, patience: float) -> bytes:
        chunk = None if self.is_complete else self.read(links, patience=patience)
        return chunk.data if chunk else b""
