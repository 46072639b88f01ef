"""The HTTP port."""

from collections.abc import Callable
from typing import Any

from rm.manager import Manager
from rm.security.gate import Authenticator
from rm.services.reporting import Reporting
from yarn_common.ids import Address
from yarn_common.rpc.door import Door
from yarn_common.web import HttpPort


class WebServer(HttpPort):
    def __init__(
        self,
        reactor: Any,
        manager: Manager,
        address: Address,
        after_change: Callable[[], None],
        authenticator: Authenticator,
        door: Door,
        reporting: Reporting,
    ) -> None:
        def site() -> Any:
            from rm.web.routes import make_site

            return make_site(reactor, manager, after_change, authenticator, reporting)

        super().__init__(reactor, address, site, door)
