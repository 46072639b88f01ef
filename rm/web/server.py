"""The HTTP port."""

import functools
from collections.abc import Callable
from typing import Any

from twisted.internet import defer
from twisted.internet.protocol import Factory
from twisted.protocols.policies import WrappingFactory

from rm.manager import Manager
from yarn_common.ids import Address
from yarn_common.rpc.server import listen


class WebServer:
    def __init__(self, reactor: Any, manager: Manager, address: Address, after_change: Callable[[], None]) -> None:
        self._factory = WrappingFactory(_LazySite(reactor, manager, after_change))  # It tracks the connections.
        self._factory.noisy = False
        self._listening = listen(reactor, address, self._factory)
        self.port: int = self._listening.getHost().port

    async def stop(self) -> None:
        for connection in list(self._factory.protocols):
            connection.transport.abortConnection()
        await defer.maybeDeferred(self._listening.stopListening)


class _LazySite(Factory):
    """Importing klein would add a third to the RM's start, so that waits for the first visitor."""

    noisy = False

    def __init__(self, reactor: Any, manager: Manager, after_change: Callable[[], None]) -> None:
        self._reactor = reactor
        self._manager = manager
        self._after_change = after_change

    @functools.cached_property
    def _site(self) -> Any:
        from rm.web.routes import make_site

        return make_site(self._reactor, self._manager, self._after_change)

    def buildProtocol(self, addr: Any) -> Any:
        return self._site.buildProtocol(addr)
