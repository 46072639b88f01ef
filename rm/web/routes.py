"""What the RM answers over HTTP."""

from collections.abc import Callable
from typing import Any

from klein import Klein
from twisted.internet.defer import Deferred
from werkzeug.exceptions import NotFound

from rm.lifecycle.manager import Manager
from rm.model.bounds import check_name
from rm.rpc.wiring import ReadServices
from rm.runtime.authenticator import Authenticator
from rm.web import handlers, metrics
from rm.web.rest import Rest
from rm.web.ui import Ui
from yarn_common.errors import InvalidToken, NotAuthenticated, TreadleError
from yarn_common.http.guard import presented_token
from yarn_common.http.port import guarded_site
from yarn_common.security.tokens import Caller


def make_site(
    reactor: Any,
    manager: Manager,
    after_change: Callable[[], None],
    authenticator: Authenticator,
    reporting: ReadServices,
) -> Any:
    app = Klein()
    rest, ui = Rest(manager, after_change, reporting), Ui(reactor, manager, after_change, reporting)
    for verb, path, handler in [*metrics.routes(manager, reporting.walks), *rest.routes(), *ui.routes()]:
        app.route(path, methods=[verb], endpoint=f"{verb} {path}")(handler)

    @app.handle_errors(NotFound)
    def not_found(request: Any, failure: object) -> bytes:
        return handlers.fail(
            request, handlers.NotFound("Treadle serves nothing at this path. docs/reference/rest.md lists the routes.")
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
        user = handlers.parameter(request, "user.name") or manager.config.resourcemanager.web_user
        check_name("user.name", user)
        return Caller(user)
    try:
        return authenticator.prove(presented_token(request))
    except InvalidToken as error:
        raise NotAuthenticated(str(error)) from None
