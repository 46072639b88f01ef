"""The HTTP port of an RM that leads."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rm.lifecycle.manager import Manager
from rm.rpc.wiring import ReadServices
from rm.runtime.authenticator import Authenticator
from yarn_common.base.ids import Address
from yarn_common.http.port import HttpPort
from yarn_common.rpc.listener import Listener
from yarn_common.security.access import Access
from yarn_common.twisted_types import Reactor

if TYPE_CHECKING:
    from twisted.web.server import Site


class WebServer(HttpPort):
    """Serves the REST API, the metrics and the web UI, whose code is imported at the first connection."""

    def __init__(
        self,
        reactor: Reactor,
        manager: Manager,
        address: Address,
        after_change: Callable[[], None],
        on_fault: Callable[[BaseException], None],
        authenticator: Authenticator,
        listener: Listener,
        reads: ReadServices,
        access: Access,
    ) -> None:
        def site() -> "Site":
            from rm.web.routes import make_site

            return make_site(reactor, manager, after_change, on_fault, authenticator, reads, access)

        super().__init__(reactor, address, site, listener)
