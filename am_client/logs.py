"""Reads containers' logs from the NMs that hold them."""

import time
from collections.abc import Iterator

import attrs

from am_client import web_logs
from am_client.cluster import RESTART_PATIENCE, Cluster, about
from am_client.nodes import NodeLinks
from yarn_common.errors import TreadleError
from yarn_common.ids import Address, ApplicationId, ContainerId
from yarn_common.records import Token
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

LOG_TIMEOUT = 10.0
FOLLOW_INTERVAL = 0.1
CHUNKS_PER_TURN = 8  # So that one talkative task does not keep the others from being heard.


@attrs.frozen
class LogChunk:
    """Bytes of one log, in order. They may end in the middle of a line or of a character."""

    container: ContainerId
    task: str
    node: str
    name: str  # "stdout", "stderr" or another file in the container's log folder
    data: bytes


class LogsMissing(TreadleError):
    """Some nodes' logs could not be read. All the others have been."""


@attrs.define(eq=False)
class Tail:
    """How far one log has been read."""

    container: ContainerId
    task: str
    node: str
    name: str
    offset: int = 0
    is_complete: bool = False

    def read(self, links: NodeLinks, address: Address, *, patience: float = 0) -> LogChunk | None:
        if web := links.web_addresses.get(address):
            data = web_logs.read(web, self.container, self.name, self.offset, LOG_TIMEOUT)
        else:
            request = ours.ReadLogRequest(
                container_id=convert.container_id_message(self.container), name=self.name, offset=self.offset
            )
            chunk = links.call(address, methods.READ_LOG, request, timeout=LOG_TIMEOUT, patience=patience)
            data, self.is_complete = chunk.data, chunk.end
        self.offset += len(data)
        return LogChunk(self.container, self.task, self.node, self.name, data) if data else None


class ApplicationLogs:
    """Finds an application's logs by asking the RM for its nodes, and each of those for a listing."""

    def __init__(self, cluster: Cluster, application: ApplicationId) -> None:
        self._cluster = cluster
        self._application = application
        self._tokens: dict[Address, Token] = {}
        self._links = NodeLinks(self._tokens, {})
        self._tails: dict[tuple[ContainerId, str], Tail] = {}
        self._missing: dict[str, str] = {}  # The cause, by node

    def read(self, follow: bool) -> Iterator[LogChunk]:
        patience = 0.0
        try:
            while follow:
                report = self._cluster.report(self._application, patience)
                if report.state.is_final and not report.containers:
                    break
                patience, began, was_quiet = RESTART_PATIENCE, time.monotonic(), True
                for chunk in self._sweep(patience, CHUNKS_PER_TURN):
                    was_quiet = False
                    yield chunk
                # Listing thousands of containers takes a while, and must not keep their NMs busy.
                time.sleep(FOLLOW_INTERVAL + (min(2.0, 4 * (time.monotonic() - began)) if was_quiet else 0))
            yield from self._sweep(patience, None)
        finally:
            self._links.close()
        if self._missing:
            raise LogsMissing(
                "\n".join(f"The logs on {node} cannot be read: {why}" for node, why in self._missing.items())
            )

    def _sweep(self, patience: float, most_chunks: int | None) -> Iterator[LogChunk]:
        self._missing.clear()
        found: list[tuple[Tail, Address, int]] = []
        for source in self._cluster.call(methods.LOG_SOURCES, about(self._application), patience).sources:
            if not source.HasField("node_id"):
                self._missing[source.node_name] = "the node is not in the cluster now."
                continue
            address = convert.read_address(source.node_id)
            self._tokens[address] = convert.read_token(source.token)
            try:
                found += self._list(source.node_name, address)
            except TreadleError as error:
                self._missing[source.node_name] = str(error)
        found.sort(key=lambda item: (item[0].container, item[0].name != "stdout", item[0].name))
        for tail, address, size in found:
            chunks = 0
            try:
                while tail.node not in self._missing and tail.offset < size and chunks != most_chunks:
                    if not (chunk := tail.read(self._links, address)):
                        break
                    chunks += 1
                    yield chunk
            except TreadleError as error:
                self._missing[tail.node] = str(error)

    def _list(self, node: str, address: Address) -> Iterator[tuple[Tail, Address, int]]:
        listing = self._links.call(address, methods.LIST_LOGS, about(self._application), timeout=LOG_TIMEOUT)
        for entry in listing.containers:
            container = convert.read_container_id(entry.container_id)
            for file in entry.files:
                if file.size:
                    fresh = Tail(container, entry.task, node, file.name)
                    yield self._tails.setdefault((container, file.name), fresh), address, file.size
