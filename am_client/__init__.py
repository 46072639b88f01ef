"""Submit applications to a Treadle or Hadoop cluster, watch them, and write application masters."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from am_client.am.master import Master
    from am_client.awaitable import AsyncClient, AsyncMaster, start_async_master
    from am_client.client import Client, start_master
    from am_client.events import (
        ApplicationEnded,
        AskRefused,
        Event,
        Exited,
        ExitReason,
        GangGranted,
        Granted,
        Inherited,
        NeedsTreadle,
        NodeChanged,
        PreemptionEvent,
        PreemptionNotice,
        Request,
        Resumed,
        Spared,
        Suspended,
        Unmet,
    )
    from am_client.jobs import Job, JobResult, Task, load_job
    from am_client.results.log_tail import LogChunk, LogsMissing
    from am_client.results.outputs import OutputsMissing
    from yarn_common.base.ids import ApplicationId
    from yarn_common.errors import TreadleError
    from yarn_common.model.asks import Ask
    from yarn_common.model.records import Container

__all__ = [
    "ApplicationEnded",
    "ApplicationId",
    "Ask",
    "AskRefused",
    "AsyncClient",
    "AsyncMaster",
    "Client",
    "Container",
    "Event",
    "ExitReason",
    "Exited",
    "GangGranted",
    "Granted",
    "Inherited",
    "Job",
    "JobResult",
    "LogChunk",
    "LogsMissing",
    "Master",
    "NeedsTreadle",
    "NodeChanged",
    "OutputsMissing",
    "PreemptionEvent",
    "PreemptionNotice",
    "Request",
    "Resumed",
    "Spared",
    "Suspended",
    "Task",
    "TreadleError",
    "Unmet",
    "load_job",
    "start_async_master",
    "start_master",
]

# Each name is imported when it is first wanted, so that the stock AM starts with only what it uses.
_HOMES = (
    *(f"yarn_common.{name}" for name in ("errors", "base.ids", "model.asks", "model.records")),
    *(f"am_client.{name}" for name in ("events", "jobs", "results.outputs", "results.log_tail", "am.master")),
    *(f"am_client.{name}" for name in ("client", "awaitable")),
)

if not TYPE_CHECKING:

    def __getattr__(name):
        for home in map(importlib.import_module, _HOMES) if name in __all__ else ():
            if hasattr(home, name):
                return globals().setdefault(name, getattr(home, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
