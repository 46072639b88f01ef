"""The calls that read a log from Treadle's NM."""

import functools
from collections.abc import Callable, Iterator

from am_client.transport.nm_client import NODE_PATIENCE, NodeLinks
from yarn_common.base.ids import Address, ContainerId
from yarn_common.model.records import Container
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

LOG_TIMEOUT = 10.0


def pieces(
    call: Callable[[ours.ReadLogRequest], ours.Chunk], container: ContainerId, name: str, offset: int
) -> Iterator[bytes]:
    """Yields what a log holds now, from `offset` on. `call` sends a request to the node."""
    message = convert.container_id_message(container)
    while (chunk := call(ours.ReadLogRequest(container_id=message, name=name, offset=offset))).data:
        yield chunk.data
        if chunk.end:
            return
        offset += len(chunk.data)


def read_whole(links: NodeLinks, container: Container, name: str, offset: int) -> bytes:
    """Returns what a log of an AM's own container holds now, from `offset` on, be its NM Treadle's or Hadoop's."""
    node = container.node_address
    if container.http_port:
        from am_client.results import hadoop_logs  # http.client is slow to import.

        web, parts = Address(node.host, container.http_port), []
        while data := hadoop_logs.read(web, container.id, name, offset, LOG_TIMEOUT):
            parts.append(data)
            offset += len(data)
        return b"".join(parts)
    call = functools.partial(links.call, node, methods.READ_LOG, timeout=LOG_TIMEOUT, patience=NODE_PATIENCE)
    return b"".join(pieces(call, container.id, name, offset))
