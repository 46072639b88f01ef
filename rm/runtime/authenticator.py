"""Who may connect to the RM, and which calls are open to each kind of caller. ACLs are the router's."""

import hmac
import time
from collections.abc import Callable
from typing import Any

import attrs
from twisted.internet.defer import Deferred, ensureDeferred

from rm.lifecycle.manager import Manager
from rm.routing import user_groups
from rm.security.token_registry import Registry
from yarn_common.base.ids import ApplicationId
from yarn_common.config.settings.model import Config
from yarn_common.errors import AccessDenied, InvalidToken, RemoteError
from yarn_common.model.records import Token
from yarn_common.process.threads import Threads
from yarn_common.rpc.server import NODE_METHODS
from yarn_common.rpc.server_protocol import AuthPolicy
from yarn_common.security.secret import ClusterSecret, is_signed_with_secret
from yarn_common.security.tokens import Caller, Role
from yarn_common.wire import methods

GROUP_LOOKUPS_AT_ONCE = 4
_AWAIT_NEWS = methods.AWAIT_MASTER_NEWS.protocol, methods.AWAIT_MASTER_NEWS.name
_CHECK_CONFIG = methods.CHECK_CONFIG.protocol, methods.CHECK_CONFIG.name
_PROBE = "leads"  # No RM serves it, and anyone may find that out.

Identify = Callable[[bytes], tuple[Caller, bytes]]


class Authenticator:
    def __init__(self, reactor: Any, manager: Manager, identify_master: Identify) -> None:
        context = manager.context
        self._manager = manager
        self._identify_master = identify_master
        self._wall_time = context.environment.wall_time
        self._threads = Threads(reactor, GROUP_LOOKUPS_AT_ONCE)
        self._looking_up: dict[str, list[Deferred[None]]] = {}
        self.secret = context.keys.secret
        self.registry = Registry(context.journal, self._wall_time)
        # Hadoop's clients have no way to send a token with the admin protocol.
        self.policy = AuthPolicy(
            self._identify, not self.secret, context.config.maximum_frame_size, self._check, methods.ADMIN
        )

    def prove(self, token: Token) -> Caller:
        """For a token that comes whole, as over HTTP."""
        if not self.secret or not is_signed_with_secret(token.identifier):
            raise InvalidToken("This is not a user's token for this cluster.")
        caller, password = self.secret.identify(token.identifier)
        if not hmac.compare_digest(password, token.password):
            raise InvalidToken("The token was not issued by this cluster, or has been altered.")
        if caller.role is Role.NODE:
            raise InvalidToken("This is a node's token, not a user's.")
        self._check_still_good(caller)
        return caller

    def check_admin(self, caller: Caller) -> None:
        """An administrator's job is not one: whatever it runs could otherwise make itself any user."""
        if caller.role in (Role.OPERATOR, Role.LOCAL):
            return
        if self.secret and caller.role is not Role.USER:
            raise AccessDenied("A task's token cannot administer the cluster. Use an administrator's own.")
        self._manager.changes.check_admin(caller.user)

    def learn_groups(self, user: str) -> Deferred[None] | None:
        """Asks the host off the reactor, since it may ask a directory server. None if there is no need to wait."""
        known = self._manager.router.groups
        if known.is_fresh(user):
            return None
        if user not in self._looking_up:
            self._looking_up[user] = []
            ensureDeferred(self._threads.run(lambda: user_groups.on_host(user))).addBoth(self._learnt, user)
        if known.has_heard_of(user):
            return None
        waiting: Deferred[None] = Deferred()
        self._looking_up[user].append(waiting)
        return waiting

    def _learnt(self, found: object, user: str) -> None:
        if isinstance(found, tuple):
            self._manager.router.groups.remember(user, found)
        for waiting in self._looking_up.pop(user):
            waiting.callback(None)

    def _identify(self, identifier: bytes) -> tuple[Caller, bytes]:
        if not is_signed_with_secret(identifier):
            caller, password = self._identify_master(identifier)
            return attrs.evolve(caller, role=Role.MASTER), password
        if not self.secret:
            raise InvalidToken("This RM has no security.secret-file, so it can check no token. Set it, or send none.")
        return self.secret.identify(identifier)

    def _check(self, caller: Caller, method: tuple[str, str]) -> Deferred[None] | None:
        """On each call, so that a token which ends does so on open connections too."""
        if method in NODE_METHODS:
            if self.secret and caller.role is not Role.NODE:
                raise AccessDenied(f"Only a node may call {method[1]}, with the cluster secret.")
            return None
        if method[1] == _PROBE or (caller.attempt and (method[0] == methods.MASTER or method == _AWAIT_NEWS)):
            return None
        if self.secret:
            if caller.role is Role.NODE:
                raise AccessDenied(f"A node may not call {method[1]}.")
            if caller.role is Role.LOCAL and method[0] != methods.ADMIN:
                raise AccessDenied(f"{method[1]} needs a token.")
            self._check_still_good(caller)
            if method == _CHECK_CONFIG:  # A configuration can name files for the RM to read.
                self.check_admin(caller)
        return self.learn_groups(caller.user)

    def _check_still_good(self, caller: Caller) -> None:
        if caller.expires is not None and caller.expires <= self._wall_time():
            when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(caller.expires))
            raise InvalidToken(f"The token of {caller.user} expired at {when}. Ask an operator for another.")
        if caller.role is Role.USER and caller.subject not in self.registry.by_id:
            raise InvalidToken(f"The token of {caller.user} has been revoked. Ask an operator for another.")
        if caller.role in (Role.TASK, Role.MASTER):
            app_id = caller.attempt.application if caller.attempt else ApplicationId.parse(caller.subject)
            application = self._manager.applications.by_id.get(app_id)
            if not application or (application.state.is_final and not application.containers):
                raise InvalidToken(f"The token was for the tasks of {app_id}, which has ended.")


def standby_policy(config: Config, refusal: Callable[[], RemoteError]) -> AuthPolicy:
    """For an RM that does not lead, and so knows no token but the cluster secret."""
    secret = ClusterSecret.read(name) if (name := config.security.secret_file) else None

    def identify(identifier: bytes) -> tuple[Caller, bytes]:
        if secret and is_signed_with_secret(identifier) and (found := secret.identify(identifier))[0].role is Role.NODE:
            return found
        raise refusal()

    def check(caller: Caller, _: tuple[str, str]) -> None:
        if caller.role is Role.LOCAL:  # So that `yarn rmadmin` goes on to the leader.
            raise refusal()

    return AuthPolicy(identify, not secret, config.resourcemanager.maximum_frame_size, check, methods.ADMIN)
