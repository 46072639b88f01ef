"""Keeps a lone RM serving, by building a new one from the store after a fault in its core.

A pair needs none of this: its leader gives up the term, and the next is built from the store in any case.
"""

import logging
from collections.abc import Callable

from twisted.internet import defer, task

from rm.daemon import REBUILDING, ResourceManager
from rm.lifecycle.faults import FaultHistory
from rm.ports import IdlePorts
from yarn_common.config.load import load
from yarn_common.config.settings.model import Config
from yarn_common.errors import TreadleError
from yarn_common.rpc.leader import Standby
from yarn_common.telemetry.vitals import VITALS
from yarn_common.twisted_types import Reactor

log = logging.getLogger(__name__)

RETRY_INTERVAL = 1.0  # After a rebuild that could not start.


class StandaloneRm:
    """Runs one ResourceManager at a time. To nodes, AMs and clients, a rebuild is a quick restart."""

    def __init__(self, reactor: Reactor, config: Config, reread: Callable[[], Config] | None = None) -> None:
        self._reactor = reactor
        self._reread = reread or (lambda: load(config.source) if config.source else config)
        self._faults = FaultHistory()
        self.rm = ResourceManager(reactor, config, self._reread, faults=self._faults)
        self._idle: IdlePorts | None = None  # Answers between one RM and the next.
        self._watching: defer.Deferred[None] | None = None
        self._changing = defer.DeferredLock()  # Held while an RM starts or stops, which must not be cut short.

    async def start(self) -> None:
        await self.rm.start()
        self._watching = defer.ensureDeferred(self._rebuild_after_each_fault())

    async def stop(self) -> None:
        async with self._changing:
            if self._watching:
                self._watching.addErrback(lambda failure: failure.trap(defer.CancelledError)).cancel()
            await self._free_ports()
            await self._stop_rm()

    async def _rebuild_after_each_fault(self) -> None:
        while True:
            await self.rm.broken
            # The files may hold an edit that was never reloaded, or was refused.
            config = self.rm.manager.config
            async with self._changing:
                await self._stand_in(config)
                await self._stop_rm()
            await task.deferLater(self._reactor, self._faults.pause)
            while not await self._try_to_start(config):
                await task.deferLater(self._reactor, max(RETRY_INTERVAL, self._faults.pause))

    async def _try_to_start(self, config: Config) -> bool:
        async with self._changing:
            self.rm = ResourceManager(
                self._reactor, config, self._reread, faults=self._faults, last_ports=self.rm.ports
            )
            try:
                await self.rm.start(self._free_ports)
                return True
            except TreadleError as error:
                log.error("The RM cannot be rebuilt, and will try again. %s", error)
            except Exception as error:
                log.exception("Rebuilding the RM failed, and will be tried again")
                if not self.rm.is_broken:  # Or else it has noted the fault itself.
                    VITALS.internal_errors += 1
                    self._faults.note_rebuild(error, self._reactor.seconds())
            await self._stand_in(config)
            await self._stop_rm()
            return False

    async def _stand_in(self, config: Config) -> None:
        """Takes the RM's ports over, so that probes are answered and callers hear why they must wait."""
        try:
            await self.rm.close_ports()
            if not self._idle:
                self._idle = IdlePorts(self._reactor, config, lambda: Standby(REBUILDING))
                self._idle.open(REBUILDING, ports=self.rm.ports)
        except Exception:  # The rebuild goes on all the same.
            log.exception("The RM's ports are closed until it is rebuilt")
            await self._free_ports()

    async def _free_ports(self) -> None:
        idle, self._idle = self._idle, None
        if idle:
            await idle.close()

    async def _stop_rm(self) -> None:
        try:
            await self.rm.stop()
        except Exception:  # Every part has been asked to stop all the same.
            log.exception("Stopping the RM failed")
