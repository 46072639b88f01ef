"""The HTTP port."""

from collections.abc import Callable
from typing import Any

from rm.lifecycle.manager import Manager
from rm.rpc.wiring import ReadServices
from rm.runtime.authenticator import Authenticator
from yarn_common.base.ids import Address
from yarn_common.http.port import HttpPort
from yarn_common.rpc.listener import Listener


class WebServer(HttpPort):
    def __init__(
        self,
        reactor: Any,
        manager: Manager,
        address: Address,
        after_change: Callable[[], None],
        authenticator: Authenticator,
        listener: Listener,
        reporting: ReadServices,
    ) -> None:
        def site() -> Any:
            from rm.web.routes import make_site

            return make_site(reactor, manager, after_change, authenticator, reporting)

        super().__init__(reactor, address, site, listener)
