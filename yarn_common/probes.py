"""/health, /ready and /metrics, which every daemon answers in the same way."""

import json
from collections.abc import Callable
from typing import Any

from twisted.web.resource import Resource

from yarn_common import metrics
from yarn_common.config.model import Config
from yarn_common.errors import NotAuthenticated
from yarn_common.web import guarded_site, secret_holder

Handler = Callable[[Any], bytes]


def respond(request: Any, status: int, document: object) -> bytes:
    request.setResponseCode(status)
    request.setHeader("Content-Type", "application/json")
    request.setHeader("X-Content-Type-Options", "nosniff")
    return json.dumps(document).encode()


def probes(figures: Callable[[], str], objection: Callable[[], str]) -> dict[str, Handler]:
    """By path. `objection` says why the daemon is not ready for work, if it is not."""

    def ready(request: Any) -> bytes:
        if why := objection():
            return respond(request, 503, {"status": "not-ready", "why": why})
        return respond(request, 200, {"status": "ok"})

    def scrape(request: Any) -> bytes:
        request.setHeader("Content-Type", metrics.CONTENT_TYPE)
        request.setHeader("X-Content-Type-Options", "nosniff")
        return figures().encode(errors="replace")

    return {"/health": lambda request: respond(request, 200, {"status": "ok"}), "/ready": ready, "/metrics": scrape}


class Probes(Resource):
    """For a port with no RM behind it. `otherwise` answers the other paths."""

    isLeaf = True

    def __init__(self, config: Config, handlers: dict[str, Handler], otherwise: Handler | None = None) -> None:
        Resource.__init__(self)
        self._config, self._handlers, self._otherwise = config, handlers, otherwise

    def site(self, reactor: Any) -> Any:
        return guarded_site(reactor, self, self._config)

    def render(self, request: Any) -> bytes:
        path = request.path.decode("latin-1").removesuffix("/")
        if request.method not in (b"GET", b"HEAD") or path not in self._handlers:
            if self._otherwise:
                return self._otherwise(request)
            return respond(request, 404, {"why": f"This port answers only a GET of {', '.join(self._handlers)}."})
        if path == "/metrics" and self._config.security.metrics_need_token:
            try:
                secret_holder(request, self._config)
            except NotAuthenticated as error:
                request.setHeader("WWW-Authenticate", "Bearer")
                return respond(request, 401, {"why": str(error)})
        return self._handlers[path](request)
