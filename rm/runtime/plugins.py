"""Loads the scheduler's plugins, and tells them of asks that fit nowhere."""

import logging
import queue
import threading
from collections.abc import Mapping
from typing import Any

from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.plugin import Plugin, Unplaceable

log = logging.getLogger(__name__)

GROUP = "treadle.plugins"
BACKLOG = 1000


def load_plugins(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Plugin]:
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
    """Calls `unplaceable` on one thread. A plugin that hangs holds up neither the RM nor its exit."""

    def __init__(self, plugins: Mapping[str, Plugin]) -> None:
        self._plugins = plugins
        self._backlog: queue.SimpleQueue[Unplaceable | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_behind = False

    def tell(self, ask: Unplaceable) -> None:
        """One that is dropped is not lost, since the scheduler repeats it while the ask waits."""
        if not self._thread:
            self._thread = threading.Thread(target=self._work, name="plugins", daemon=True)
            self._thread.start()
        waiting = self._backlog.qsize()
        if waiting < BACKLOG:
            self._is_behind = self._is_behind and waiting > 0
            self._backlog.put(ask)
        elif not self._is_behind:
            self._is_behind = True
            log.warning("Plugins are %d asks behind. They will miss some until they catch up.", waiting)

    def stop(self) -> None:
        self._plugins = {}
        self._backlog.put(None)

    def _work(self) -> None:
        while ask := self._backlog.get():
            for name, plugin in self._plugins.items():
                try:
                    plugin.unplaceable(ask)
                except BaseException:  # Even sys.exit() must not end the thread.
                    log.exception("The scheduler plugin %s failed", name)
