"""What the RM answers over HTTP."""

from collections.abc import Callable
from typing import Any

from klein import Klein
from twisted.web.server import Request, Site
from werkzeug.exceptions import NotFound

from rm.manager import Manager
from rm.web import calls, metrics
from rm.web.rest import ROOT, Rest
from yarn_common import __version__
from yarn_common.explain import counted

IDLE_TIMEOUT = 60
LARGEST_BODY = 2**20


def make_site(reactor: Any, manager: Manager, after_change: Callable[[], None]) -> Site:
    app, figures = Klein(), metrics.Metrics(manager)

    @app.route("/", methods=["GET"])
    @app.route("/cluster", methods=["GET"])  # Clients of Hadoop's REST API find a live RM by this page.
    def home(request: Any) -> bytes:
        nodes = counted(len(manager.nodes.by_name), "node")
        running = counted(len(manager.applications.live_attempts), "unfinished application")
        page = f"Treadle {__version__}\n{nodes}, {running}\n\n/health\n/metrics\n{ROOT}/info\n"
        return calls.respond(request, "text/plain; charset=utf-8", page)

    @app.route("/health", methods=["GET"])
    def health(request: Any) -> bytes:
        return calls.respond_json(request, {"status": "ok"})

    @app.route("/metrics", methods=["GET"])
    def prometheus(request: Any) -> bytes:
        return calls.respond(request, metrics.CONTENT_TYPE, figures.text())

    for verb, path, handler in Rest(reactor, manager, after_change).routes():
        app.route(path, methods=[verb], endpoint=f"{verb} {path}")(handler)

    @app.handle_errors(NotFound)
    def not_found(request: Any, failure: object) -> bytes:
        return calls.fail(
            request, calls.NotFound("Treadle serves nothing at this path. docs/rest.md lists the routes.")
        )

    # Scripts written for Hadoop often end a path with a slash.
    for rule in app.url_map.iter_rules():
        rule.strict_slashes = False

    return _QuietSite(  # type: ignore[no-untyped-call]
        app.resource(), requestFactory=_BoundedRequest, timeout=IDLE_TIMEOUT, reactor=reactor
    )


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
