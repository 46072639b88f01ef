"""What the RM answers over HTTP."""

from collections.abc import Callable
from typing import Any

from klein import Klein
from twisted.internet.defer import Deferred
from werkzeug.exceptions import NotFound

from rm.limits import check_name
from rm.manager import Manager
from rm.security.gate import Authenticator
from rm.services.reporting import Reporting
from rm.web import calls, metrics
from rm.web.rest import Rest
from rm.web.ui import Ui
from yarn_common.errors import InvalidToken, NotAuthenticated, TreadleError
from yarn_common.tokens import Caller
from yarn_common.web import guarded_site
from yarn_common.web_guard import presented_token


def make_site(
    reactor: Any, manager: Manager, after_change: Callable[[], None], authenticator: Authenticator, reporting: Reporting
) -> Any:
    app = Klein()
    rest, ui = Rest(manager, after_change, reporting), Ui(reactor, manager, after_change, reporting)
    for verb, path, handler in [*metrics.routes(manager, reporting.walks), *rest.routes(), *ui.routes()]:
        app.route(path, methods=[verb], endpoint=f"{verb} {path}")(handler)

    @app.handle_errors(NotFound)
    def not_found(request: Any, failure: object) -> bytes:
        return calls.fail(
            request, calls.NotFound("Treadle serves nothing at this path. docs/rest.md lists the routes.")
        )

    # Scripts written for Hadoop often end a path with a slash.
    for rule in app.url_map.iter_rules():
        rule.strict_slashes = False

    def admit(request: Any) -> Deferred[None] | None:
        """A route that needs a caller asks `calls.caller`, which raises the refusal."""
        try:
            request.identity = _identify(request, manager, authenticator)
        except TreadleError as error:
            request.identity = error
            return None
        return authenticator.learn_groups(request.identity.user)

    return guarded_site(reactor, app.resource(), manager.config, admit)


def _identify(request: Any, manager: Manager, authenticator: Authenticator) -> Caller:
    if not authenticator.secret:
        user = calls.parameter(request, "user.name") or manager.config.resourcemanager.web_user
        check_name("user.name", user)
        return Caller(user)
    try:
        return authenticator.prove(presented_token(request))
    except InvalidToken as error:
        raise NotAuthenticated(str(error)) from None
