"""Finds and reads all of an application's logs and outputs."""

import functools
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from am_client.results import outputs
from am_client.results.log_tail import (
    CHUNKS_PER_ROUND,
    LOG_TIMEOUT,
    OUTPUT_LOGS,
    OUTPUT_PATIENCE,
    LogChunk,
    LogsMissing,
    Tail,
)
from am_client.staging.command import OUTPUT_LOG
from am_client.transport.nm_client import NodeLinks
from am_client.transport.rm_client import RESTART_PATIENCE, RmClient, application_request
from yarn_common.base.ids import Address, ApplicationId, ContainerId
from yarn_common.errors import ApplicationNotFound, RemoteError, TreadleError, Unreachable
from yarn_common.model.explain import counted
from yarn_common.model.launch import OUTPUT_PREFIX
from yarn_common.model.records import Token
from yarn_common.model.reports import ContainerReport
from yarn_common.wire import convert, methods

FOLLOW_INTERVAL = 0.1


class ApplicationLogs:
    """Finds an application's logs by asking the RM for its nodes, and each of those for a listing.

    What no node has any more is read from the shared URL, if there is one.
    """

    def __init__(self, rm: RmClient, application: ApplicationId, shared_url: str | None = None) -> None:
        self._rm = rm
        self._application = application
        self._shared_url = shared_url
        self._tokens: dict[Address, Token] = {}
        self._links = NodeLinks(self._tokens, rm.access)
        self._tails: dict[tuple[ContainerId, str], Tail] = {}
        self._missing: dict[str, str] = {}  # The cause, by node

    def read(self, follow: bool) -> Iterator[LogChunk]:
        """Yields every log, and with `follow` what is added until the application ends. Raises LogsMissing last."""
        patience = 0.0
        try:
            while follow and self._is_live(patience):
                patience, began, was_quiet = RESTART_PATIENCE, time.monotonic(), True
                for chunk in self._sweep(self._on_nodes(patience), CHUNKS_PER_ROUND):
                    was_quiet = False
                    yield chunk
                # Listing thousands of containers takes a while, and must not keep their NMs busy.
                time.sleep(FOLLOW_INTERVAL + (min(2.0, 4 * (time.monotonic() - began)) if was_quiet else 0))
            yield from self._sweep(self._anywhere(patience), None)
        finally:
            self._links.close()
        if self._missing:
            raise LogsMissing("\n".join(self._gaps("logs")))

    def outputs(self, into: Path) -> list[Path]:
        """Unpacks the outputs of each task's latest run that left any, and returns their paths."""
        written, faults = [], []
        try:
            found = [tail for tail, _ in self._anywhere(0) if tail.name == OUTPUT_LOG]
            latest = {tail.task or str(tail.container): tail for tail in sorted(found, key=lambda t: t.container)}
            for task, tail in latest.items():
                try:
                    read = functools.partial(tail.read_bytes, self._links, OUTPUT_PATIENCE)
                    written += outputs.unpack(read, into / outputs.folder_of(task))
                except TreadleError as error:
                    faults.append(f"The outputs of {task} on {tail.node} did not come back. {error}")
        finally:
            self._links.close()
        if faults := faults + self._gaps("outputs"):
            raise outputs.OutputsMissing("\n".join(faults))
        return written

    def _gaps(self, what: str) -> list[str]:
        return [f"The {what} on {node} cannot be read: {why}" for node, why in self._missing.items()]

    def _is_live(self, patience: float) -> bool:
        try:
            report = self._rm.report(self._application, patience)
        except ApplicationNotFound:
            return False
        return not report.state.is_final or bool(report.containers)

    def _on_nodes(self, patience: float) -> list[tuple[Tail, float]]:
        """Returns each log that a node lists, with its size, and notes the nodes that cannot be read."""
        self._missing.clear()
        found: list[tuple[Tail, float]] = []
        for source in self._rm.call(methods.LOG_SOURCES, application_request(self._application), patience).sources:
            if not source.HasField("node_id"):
                self._missing[source.node_name] = "the node is not in the cluster now."
                continue
            address = convert.read_address(source.node_id)
            self._tokens[address] = convert.read_token(source.token)
            try:
                found += self._list(source.node_name, address)
            except TreadleError as error:
                self._missing[source.node_name] = str(error)
        return found

    def _anywhere(self, patience: float) -> list[tuple[Tail, float]]:
        """Returns each log with its size, from its node or else from its copy at the shared URL."""
        if not self._shared_url:
            return self._on_nodes(patience)
        from yarn_common.shared_logs import SharedLogs

        found, refusal = [], None
        try:
            found = self._on_nodes(patience)
        except (ApplicationNotFound, Unreachable) as error:
            refusal = error
        try:
            shared = SharedLogs(self._shared_url)
            copies = shared.containers(self._application)
        except TreadleError as error:
            if found and not self._missing:
                return found  # The nodes have it all, so a client that cannot reach the copies loses nothing.
            raise refusal if isinstance(refusal, Unreachable) else error from None
        if refusal and not copies:
            raise refusal
        on_nodes = {tail.container for tail, _ in found}
        for copy in copies:
            for name, size in copy.files.items() if copy.id not in on_nodes else ():
                tail = self._known(Tail(copy.id, copy.task, copy.node, name, Address("", 0)))
                tail.copy = shared.read(copy.id, name, tail.offset)
                found.append((tail, size))
        if isinstance(refusal, Unreachable):
            self._missing["the nodes"] = f"only what has been copied to {shared.shown} was read. {refusal}"
        elif self._missing:
            self._excuse_copied({copy.id for copy in copies}, {copy.node for copy in copies}, shared.shown)
        return found

    def _excuse_copied(self, copied: set[ContainerId], nodes: set[str], place: str) -> None:
        """Stops counting a node as missing if all its containers' logs have copies, and else says how many lack one."""
        reports = self._rm.document(
            methods.CONTAINER_REPORTS, application_request(self._application), list[ContainerReport]
        )
        uncopied = Counter(report.node for report in reports if report.id not in copied)
        for node in list(self._missing):
            if uncopied[node]:
                self._missing[node] += f" {place} has no copy for {counted(uncopied[node], 'container')} there."
            elif node in nodes:
                del self._missing[node]

    def _sweep(self, found: list[tuple[Tail, float]], max_chunks: int | None) -> Iterator[LogChunk]:
        """Yields what is new in each log, up to `max_chunks` of each."""
        found = [item for item in found if not item[0].name.startswith(OUTPUT_PREFIX)]
        found.sort(key=lambda item: (item[0].container, item[0].name != "stdout", item[0].name))
        for tail, size in found:
            chunks = 0
            try:
                while (tail.copy or tail.node not in self._missing) and tail.offset < size and chunks != max_chunks:
                    if not (chunk := tail.read(self._links)):
                        break
                    chunks += 1
                    yield chunk
            except TreadleError as error:
                self._missing[tail.node] = str(error)

    def _list(self, node: str, address: Address) -> Iterator[tuple[Tail, float]]:
        """Yields each of the application's logs on one node, with its size."""
        try:
            listing = self._links.call(
                address, methods.LIST_LOGS, application_request(self._application), timeout=LOG_TIMEOUT
            )
        except RemoteError:
            if not (http_port := self._http_ports.get(address)):
                raise
            # Hadoop's NM lists nothing, but the RM knows which containers were there.
            reports = self._rm.document(
                methods.CONTAINER_REPORTS, application_request(self._application), list[ContainerReport]
            )
            for report, name in itertools.product(reports, OUTPUT_LOGS):
                if report.node == node:
                    yield self._known(Tail(report.id, report.ask, node, name, address, http_port)), math.inf
            return
        for entry in listing.containers:
            container = convert.read_container_id(entry.container_id)
            for file in entry.files:
                if file.size:
                    yield self._known(Tail(container, entry.task, node, file.name, address)), file.size

    def _known(self, fresh: Tail) -> Tail:
        """Returns the one Tail of a log, so that reading goes on where it stopped."""
        tail = self._tails.setdefault((fresh.container, fresh.name), fresh)
        tail.address, tail.http_port = fresh.address, fresh.http_port  # Its NM may have come back on other ports.
        return tail

    @functools.cached_property
    def _http_ports(self) -> dict[Address, int]:
        return {node.address: node.http_port for node in self._rm.nodes()}
