"""What the RM answers over HTTP."""

from collections.abc import Callable
from typing import NoReturn

from klein import Klein
from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure
from twisted.web.iweb import IRequest
from twisted.web.server import Request
from werkzeug.exceptions import HTTPException, NotFound

from rm.lifecycle.manager import Manager
from rm.model.bounds import check_name
from rm.rpc.wiring import ReadServices
from rm.runtime.authenticator import Authenticator
from rm.web import handlers, metrics
from rm.web.rest import Rest
from rm.web.ui.routes import Ui
from yarn_common.errors import InvalidToken, NotAuthenticated, TreadleError
from yarn_common.http.guard import GuardedRequest, GuardedSite, presented_token
from yarn_common.security.access import Access
from yarn_common.security.tokens import Caller
from yarn_common.twisted_types import Reactor


def make_site(
    reactor: Reactor,
    manager: Manager,
    after_change: Callable[[], None],
    on_fault: Callable[[BaseException], None],
    authenticator: Authenticator,
    reads: ReadServices,
    access: Access,
) -> GuardedSite:
    """Puts all the routes of the RM behind the checks that every request passes."""
    app = Klein()
    rest, ui = Rest(manager, after_change, reads), Ui(reactor, manager, after_change, reads, access)
    for verb, path, handler in [*metrics.routes(manager, reads), *rest.routes(), *ui.routes()]:
        app.route(path, methods=[verb], endpoint=f"{verb} {path}")(handler)

    @app.handle_errors(NotFound)
    def not_found(request: IRequest, failure: Failure) -> bytes:
        assert isinstance(request, Request)
        return handlers.fail(
            request, handlers.NotFound("Treadle serves nothing at this path. docs/reference/rest.md lists the routes.")
        )

    @app.handle_errors(Exception)
    def failed(request: IRequest, failure: Failure) -> NoReturn:
        if failure.value and not failure.check(HTTPException, CancelledError, TreadleError):
            on_fault(failure.value)
        failure.raiseException()

    # Scripts written for Hadoop often end a path with a slash.
    for rule in app.url_map.iter_rules():
        rule.strict_slashes = False

    def admit(request: GuardedRequest) -> Deferred[None] | None:
        """Notes who sent a request. A refusal is raised only if the route asks `handlers.caller`."""
        try:
            request.identity = _identify(request, authenticator, manager.config.resourcemanager.web_user)
        except TreadleError as error:
            request.identity = error
            return None
        return authenticator.learn_groups(request.identity.user)

    return GuardedSite(reactor, app.resource(), manager.config, admit)


def _identify(request: Request, authenticator: Authenticator, default_user: str) -> Caller:
    """Finds who sent a request: by its token if the cluster has a secret, or else by Hadoop's `user.name`."""
    if not authenticator.secret:
        user = handlers.parameter(request, "user.name") or default_user
        check_name("user.name", user)
        return Caller(user)
    try:
        return authenticator.prove(presented_token(request))
    except InvalidToken as error:
        raise NotAuthenticated(str(error)) from None
