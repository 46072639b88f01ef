"""What an RM that stands by answers over HTTP: its own health, and the way to the leader."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from rm.web import metrics
from yarn_common.config.settings.model import Config
from yarn_common.http.probes import Probes, probes
from yarn_common.http.responses import as_json
from yarn_common.security.access import web_url


def make_site(reactor: Any, config: Config, leader: Callable[[], str | None]) -> Any:
    handlers = probes(lambda: metrics.text(None), lambda: metrics.objection(None))
    return Probes(config, handlers, _Signpost(config, leader).render).site(reactor)


class _Signpost:
    def __init__(self, config: Config, leader: Callable[[], str | None]) -> None:
        self._config = config
        self._leader = leader

    def render(self, request: Any) -> bytes:
        leader, ha = self._leader(), self._config.ha
        if leader in ha.rm_ids and leader and request.uri.startswith(b"/"):
            rest = quote(request.uri, safe="%/?&=:@!$'()*+,;[]")
            request.setResponseCode(307)  # Unlike 302, it keeps a POST one.
            request.setHeader("Location", web_url(self._config, ha.of(leader, "webapp_address")) + rest)
        else:
            request.setResponseCode(503)
            request.setHeader("Retry-After", "1")
        return as_json(request, {"status": "standby", "leader": leader})
