"""Who has had how much of the cluster. Amounts are in hours: GiB-hours of memory, and unit-hours of the rest."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class UsageQuery:
    since: float  # Both are seconds since the Unix epoch.
    until: float
    user: str | None = None
    queue: str | None = None  # A path or a leaf's name. A parent's covers all beneath it.
    by_user: bool = True
    by_queue: bool = True


@attrs.frozen(kw_only=True)
class UsageRow:
    user: str | None  # None where the rows are not by user.
    queue: str | None
    containers: int  # Granted in the period.
    asked: Mapping[str, float]  # The sizes of its containers, for as long as it had them.
    measured: Mapping[str, float]  # The same, over their whole lives, of those that ended in it and were measured.
    used: Mapping[str, float]  # By those.
    lost: Mapping[str, float]  # What containers had had, when they were killed or requeued for others.


@attrs.frozen(kw_only=True)
class UsageReport:
    since: float  # What was asked for, widened to whole hours, or to whole days where only those are kept.
    until: float
    rows: tuple[UsageRow, ...]
    recent_shares: Mapping[str, float]  # Of the users in the rows: what the `usage` order goes by.
