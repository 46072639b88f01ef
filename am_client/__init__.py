"""Submit applications to a Treadle or Hadoop cluster, watch them, and write application masters."""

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
from am_client.logs import LogChunk, LogsMissing
from am_client.master import Master
from am_client.outputs import OutputsMissing
from yarn_common.asks import Ask
from yarn_common.errors import TreadleError
from yarn_common.ids import ApplicationId
from yarn_common.records import Container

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
