"""Loads the scheduler's plugins, and tells them of asks that fit nowhere."""

import functools
import logging
from collections import deque
from collections.abc import Mapping
from typing import Any

from twisted.internet.defer import DeferredLock, ensureDeferred

from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.plugin import Plugin, Unplaceable
from yarn_common.process.threads import Threads
from yarn_common.twisted_types import Reactor

log = logging.getLogger(__name__)

GROUP = "treadle.plugins"
BACKLOG = 1000


def load_plugins(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Plugin]:
    """Makes each plugin that the configuration names, with its own settings."""
    return {name: _load(name, own) for name, own in settings.items()}


def _load(name: str, settings: Mapping[str, Any]) -> Plugin:
    from importlib.metadata import entry_points  # Most clusters have no plugin, and need not pay for this.

    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise InvalidInput(
            f"The plugin {name!r} is not installed.{did_you_mean(name, installed.names)} "
            "Install its package where the RM runs, or take it out of `plugins`."
        )
    entry = installed[name]
    try:
        cls = entry.load()
    except Exception as error:
        raise InvalidInput(f"The plugin {name!r} cannot be imported from {entry.value}: {error!r}") from error
    if not (isinstance(cls, type) and issubclass(cls, Plugin)):
        raise InvalidInput(f"The plugin {name!r} is {entry.value}, which is not a subclass of Plugin.")
    try:
        return cls(settings)
    except ValueError as error:
        raise InvalidInput(f"plugins.{name}: {error}") from error
    except Exception as error:
        raise InvalidInput(f"The plugin {name!r} failed to start: {error!r}") from error


class Watchers:
    """Calls the plugins' `unplaceable` on one thread. A plugin that hangs holds up neither the RM nor its exit."""

    def __init__(self, reactor: Reactor, plugins: Mapping[str, Plugin]) -> None:
        self._plugins = plugins
        self._thread = Threads(reactor, 1)
        self._backlog: deque[Unplaceable] = deque()
        self._is_working = self._is_behind = False
        self.idle = DeferredLock()  # Whoever holds it knows that no plugin runs on the thread, and so may fork.

    def tell(self, ask: Unplaceable) -> None:
        """Queues an ask for the plugins. One that is dropped is not lost, as the scheduler repeats it."""
        waiting = len(self._backlog)
        if waiting < BACKLOG:
            self._is_behind = self._is_behind and waiting > 0
            self._backlog.append(ask)
        elif not self._is_behind:
            self._is_behind = True
            log.warning("Plugins are %d asks behind. They will miss some until they catch up.", waiting)
        if not self._is_working:
            self._is_working = True
            ensureDeferred(self._work())

    def stop(self) -> None:
        self._plugins = {}
        self._backlog.clear()

    async def _work(self) -> None:
        while self._backlog:
            call = functools.partial(self._call_plugins, self._backlog.popleft())
            async with self.idle:
                await self._thread.run(call)
        self._is_working = False

    def _call_plugins(self, ask: Unplaceable) -> None:
        for name, plugin in self._plugins.items():
            try:
                plugin.unplaceable(ask)
            except BaseException:  # Even sys.exit() must not keep the others from hearing.
                log.exception("The scheduler plugin %s failed", name)
