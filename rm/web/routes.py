"""What the RM answers over HTTP."""

import json
from typing import Any

from klein import Klein
from twisted.web.server import Request, Site

from rm.manager import Manager
from yarn_common import __version__
from yarn_common.explain import counted

HADOOP_VERSION = "3.5.0"  # The release whose protocol is spoken.
IDLE_TIMEOUT = 60
LARGEST_BODY = 2**20


def make_site(reactor: Any, manager: Manager) -> Site:
    app = Klein()

    @app.route("/", methods=["GET"])
    def home(request: Any) -> bytes:
        nodes = counted(len(manager.nodes.by_name), "node")
        running = counted(len(manager.applications.live_attempts), "unfinished application")
        page = f"Treadle {__version__}\n{nodes}, {running}\n\n/health\n/ws/v1/cluster/info\n"
        return _body(request, "text/plain; charset=utf-8", page)

    @app.route("/health", methods=["GET"])
    def health(request: Any) -> bytes:
        return _json(request, {"status": "ok"})

    @app.route("/ws/v1/cluster", methods=["GET"])
    @app.route("/ws/v1/cluster/info", methods=["GET"])
    def info(request: Any) -> bytes:
        return _json(request, {"clusterInfo": _cluster_info(manager.context.cluster_timestamp)})

    return _QuietSite(  # type: ignore[no-untyped-call]
        app.resource(), requestFactory=_BoundedRequest, timeout=IDLE_TIMEOUT, reactor=reactor
    )


def _cluster_info(timestamp: int) -> dict[str, object]:
    return {
        "id": timestamp,
        "startedOn": timestamp,
        "state": "STARTED",
        "haState": "ACTIVE",
        "haZooKeeperConnectionState": "ResourceManager HA is not enabled.",
        "rmStateStoreName": "org.apache.hadoop.yarn.server.resourcemanager.recovery.NullRMStateStore",
        "resourceManagerVersion": __version__,
        "resourceManagerBuildVersion": f"Treadle {__version__}",
        "resourceManagerVersionBuiltOn": "",
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": f"{HADOOP_VERSION} as spoken by Treadle {__version__}",
        "hadoopVersionBuiltOn": "",
    }


def _json(request: Request, document: object) -> bytes:
    return _body(request, "application/json", json.dumps(document))


def _body(request: Request, content_type: str, text: str) -> bytes:
    request.setHeader("Content-Type", content_type)
    request.setHeader("X-Content-Type-Options", "nosniff")
    return text.encode()


class _QuietSite(Site):
    def log(self, request: object) -> None:
        """Health checks would fill the log."""


class _BoundedRequest(Request):
    """Twisted would write a body of any size to disk before a route saw it."""

    _received = 0

    def handleContentChunk(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > LARGEST_BODY:
            transport: Any = self.transport
            transport.abortConnection()
        else:
            Request.handleContentChunk(self, data)
