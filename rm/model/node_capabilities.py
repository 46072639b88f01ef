"""How Treadle's NM and Hadoop's differ, in each way that the RM must allow for."""

import attrs


@attrs.frozen(kw_only=True)
class NodeCapabilities:
    """What one kind of NM can do, and what the RM may count on from it."""

    can_suspend: bool
    confirms_every_stop: bool  # It reports an exit even for a container that it never started.
    # What it adds to the diagnostics of a container that it stops for the RM, if the exit status may not show that.
    stop_notice: str | None
    names_itself: bool  # If not, it is named after its host, which it may share with other NMs.
    may_join_unlisted: bool  # From another host than the RM's, while there is no include file.
    serves_shuffle: bool  # So an application needs the node after its containers there have gone.
    serves_logs: bool  # Over RPC, where the RM's pages can fetch them.
    retry_allowance: float  # How many seconds more than the node expiry it is given to find a restarted RM.


_TREADLE = NodeCapabilities(
    can_suspend=True,
    confirms_every_stop=True,
    stop_notice=None,
    names_itself=True,
    may_join_unlisted=True,
    serves_shuffle=False,
    serves_logs=True,
    retry_allowance=0.0,
)
_HADOOP = NodeCapabilities(
    can_suspend=False,
    confirms_every_stop=False,
    stop_notice="Container Killed by ResourceManager",  # A command that traps TERM keeps its own status.
    names_itself=False,
    may_join_unlisted=False,
    serves_shuffle=True,
    serves_logs=False,
    retry_allowance=60.0,  # It tries an RM that has gone only every 30 s.
)


def capabilities_of(is_treadle: bool) -> NodeCapabilities:
    return _TREADLE if is_treadle else _HADOOP
