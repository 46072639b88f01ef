"""The observer under Twisted: its tick, and its recorder's thread."""

import logging
from collections.abc import Callable
from typing import Any

from twisted.internet import task

from rm.lifecycle.manager import Manager
from yarn_common.telemetry import logs

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, reactor: Any, manager: Manager, settle: Callable[[], None]) -> None:
        self._reactor = reactor
        self._manager = manager
        self._context = manager.context
        self._observer = manager.context.observer
        self._settle = settle
        self._settings = manager.config.monitoring
        self._ticker = task.LoopingCall(self._tick)
        self._ticker.clock = reactor

    def start(self) -> None:
        if self._observer.recorder:
            self._observer.recorder.start()
        self._ticker.start(1.0, now=False)

    def stop(self) -> None:
        """Leaves the last of the usage in the journal."""
        if self._ticker.running:
            self._ticker.stop()
            self._observer.book()
            self._record()
            if self._observer.recorder:
                self._observer.recorder.stop()

    def _tick(self) -> None:
        try:
            if self._manager.config.monitoring != self._settings:  # By a reload.
                self._settings = self._manager.config.monitoring
                logs.configure(self._settings)
            self._record()
            self._observer.tick()
        except Exception:
            log.exception("Taking the RM's figures failed")
        self._settle()

    def _record(self) -> None:
        if recorder := self._observer.recorder:
            specs = [node.scheduled.spec for node in self._manager.nodes.by_name.values()]
            recorder.flush(self._context.environment.wall_time(), specs)
