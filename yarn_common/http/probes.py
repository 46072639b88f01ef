"""/health, /ready and /metrics, which every daemon answers in the same way."""

from collections.abc import Callable

from twisted.web.resource import Resource
from twisted.web.server import Request

from yarn_common.config.settings.model import Config
from yarn_common.errors import NotAuthenticated
from yarn_common.http.guard import GuardedSite, check_signed
from yarn_common.http.responses import as_json, as_text
from yarn_common.telemetry import metrics
from yarn_common.twisted_types import Reactor

Handler = Callable[[Request], bytes]


def probes(scrape: Callable[[], str], why_not_ready: Callable[[], str]) -> dict[str, Handler]:
    """Makes the three paths' handlers. `why_not_ready` says why the daemon is not ready for work, if it is not."""

    def ready(request: Request) -> bytes:
        if why := why_not_ready():
            return as_json(request, {"status": "not-ready", "why": why}, 503)
        return as_json(request, {"status": "ok"})

    return {
        "/health": lambda request: as_json(request, {"status": "ok"}),
        "/ready": ready,
        "/metrics": lambda request: as_text(request, metrics.CONTENT_TYPE, scrape()),
    }


class Probes(Resource):
    """Serves the probes on the port of an NM or a standby RM. `otherwise` answers all other requests."""

    isLeaf = True

    def __init__(self, config: Config, handlers: dict[str, Handler], otherwise: Handler | None = None) -> None:
        Resource.__init__(self)
        self._config, self._handlers, self._otherwise = config, handlers, otherwise

    def site(self, reactor: Reactor) -> GuardedSite:
        return GuardedSite(reactor, self, self._config)

    def render(self, request: Request) -> bytes:
        path = request.path.decode("latin-1").removesuffix("/")
        if request.method not in (b"GET", b"HEAD") or path not in self._handlers:
            if self._otherwise:
                return self._otherwise(request)
            return as_json(request, {"why": f"This port answers only a GET of {', '.join(self._handlers)}."}, 404)
        if path == "/metrics" and self._config.security.metrics_need_token:
            try:
                check_signed(request, self._config)
            except NotAuthenticated as error:
                return as_json(request, {"why": str(error)}, 401)
        return self._handlers[path](request)
