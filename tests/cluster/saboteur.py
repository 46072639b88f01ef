"""A plugin for tests, which makes the RM fail at chosen points, and can hold a lock of its own.

Each point raises if a file of its name is in the plugin's folder. An empty file is used up by one fault. One that
names a queue stays, and concerns only that queue's applications.
"""

import functools
import threading
import time
from pathlib import Path

from rm.accounting.observer import Observer
from rm.lifecycle.apps.containers import Containers
from rm.lifecycle.apps.preemptions import Preemptions
from rm.scheduler.api import Scheduler
from rm.scheduler.state import ledger
from yarn_common.plugin import Plugin


def _queue_of_container(_, container, *__):
    return container.attempt.application.queue


# Each point raises after the function has done its part of the step, and before the rest is done.
POINTS = {
    "grant-in-the-scheduler": (ledger, "place", lambda _, allocation: allocation.app.queue_path),
    "grant-in-the-lifecycle": (Containers, "grant", lambda _, attempt, *__: attempt.application.queue),
    "exit-before-its-room-is-freed": (Observer, "ended", _queue_of_container),
    "exit-before-its-am-is-told": (Scheduler, "release", lambda _, allocation, *__: allocation.app.queue_path),
    "preemption": (Preemptions, "_record", _queue_of_container),
    "report": (Scheduler, "queue_reports", lambda *_: ""),
}


def _sabotage(trigger, owner, name, queue_of):
    original = getattr(owner, name)

    @functools.wraps(original)
    def sabotaged(*args, **options):
        result = original(*args, **options)
        if trigger.exists() and (queue := trigger.read_text()) in ("", queue_of(*args)):
            if not queue:
                trigger.unlink()
            raise ZeroDivisionError(trigger.name)
        return result

    if not hasattr(original, "__wrapped__"):  # Each rebuild makes the plugin anew.
        setattr(owner, name, sabotaged)


class Saboteur(Plugin):
    def __init__(self, settings):
        for point, place in POINTS.items():
            _sabotage(Path(settings["folder"], point), *place)


class LockHolder(Plugin):
    """Holds the lock that `filter` takes, from when it hears of an ask until the file `let-go` appears."""

    def __init__(self, settings):
        self._folder, self._lock = Path(settings["folder"]), threading.Lock()

    def filter(self, ask, node):
        with self._lock:
            return

    def unplaceable(self, ask):
        with self._lock:
            (self._folder / "held").touch()
            while not (self._folder / "let-go").exists():
                time.sleep(0.02)


def install(folder, monkeypatch):
    """Lets the daemons that are started from now on find these plugins."""
    (info := folder / "site" / "saboteur-1.dist-info").mkdir(parents=True)
    (info / "entry_points.txt").write_text(
        "[treadle.plugins]\nsaboteur = saboteur:Saboteur\nlock-holder = saboteur:LockHolder\n"
    )
    (folder / "site" / "saboteur.py").symlink_to(__file__)
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"), prepend=":")
