"""States, times and amounts, as the commands' tables show them."""

import time

from yarn_common.base.resources import Resources
from yarn_common.base.units import format_duration
from yarn_common.model.records import AppState, FinalStatus
from yarn_common.model.reports import ApplicationReport


def outcome(report: ApplicationReport, is_waiting: bool = False) -> str:
    """Returns an application's state as its user sees it.

    That is WAITING until a task has started, and its final status in place of FINISHED, which failures have too.
    """
    if is_waiting and not report.state.is_final:
        return "WAITING"
    is_told = report.state is AppState.FINISHED and report.final_status is not FinalStatus.UNDEFINED
    return report.final_status if is_told else report.state


def elapsed(start: float, finish: float | None) -> str:
    """Formats the time from `start` to `finish`, or to now."""
    seconds = max(0, (finish or time.time()) - start)
    return format_duration(round(seconds, 1) if seconds < 10 else round(seconds))


def when(moment: float | None) -> str | None:
    """Formats a moment in local time."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment)) if moment else None


def rough_memory(mib: int) -> str:
    for unit, size in (("TiB", 1024**2), ("GiB", 1024)):
        if mib >= size:
            return f"{mib / size:.1f}".removesuffix(".0") + unit
    return f"{mib}MiB" if mib else "0"


def brief(resources: Resources) -> str:
    """Formats resources with no spaces, so that a table splits into its columns."""
    if resources == Resources():
        return ""
    named = (f"{amount}{name}" for name, amount in resources.named)
    return ",".join([rough_memory(resources.memory_mib), f"{resources.vcores}vc", *named])
