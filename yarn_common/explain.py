"""Refusals as sentences."""

from collections.abc import Sequence
from typing import assert_never

from yarn_common.refusals import Pending, Reason, Refusal
from yarn_common.resources import describe_amount
from yarn_common.units import format_duration


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def explain(pending: Pending) -> str:
    """One line for the ask, then one for each thing in its way."""
    what = f"{counted(pending.count, 'container')} of {pending.resources}"
    verb = "has" if pending.count == 1 else "have"
    head = f"{pending.name}: {what} {verb} waited {format_duration(pending.waited)}."
    lines = [head, *(f"  {refusal.reason}: {explain_refusal(refusal)}" for refusal in pending.refusals)]
    if pending.held_nodes:
        lines.append(f"  Room is held for it on {listed(pending.held_nodes)}.")
    if pending.starts_in is not None:
        lines.append(f"  By the time limits of what runs, it starts within {format_duration(pending.starts_in)}.")
    return "\n".join(lines)


def explain_refusal(refusal: Refusal) -> str:
    subject, nodes = refusal.subject, counted(refusal.nodes, "node")
    wanted, used, limit, free = (
        describe_amount(refusal.resource, amount).strip()
        for amount in (refusal.wanted, refusal.used, refusal.limit, max(0, refusal.limit - refusal.used))
    )
    match refusal.reason:
        case Reason.AM_LIMIT:
            return (
                f"the AMs of {subject} use {used} of the {limit} allowed, and this one needs {wanted} "
                "(maximum-am-resource-percent)."
            )
        case Reason.APP_LIMIT:
            return f"{subject} runs {used} of the {limit} applications allowed at once (max-parallel-apps)."
        case Reason.QUEUE_MAX:
            return f"queue {subject} uses {used} of its maximum of {limit}, and this needs {wanted} more."
        case Reason.USER_LIMIT:
            return f"user {subject} uses {used}, which is above their limit of {limit} in this queue."
        case Reason.RATE_LIMIT:
            return f"the rate limit of {subject} allows it in {format_duration(refusal.wanted / 1000)}."
        case Reason.NO_NODES:
            return "there are no nodes in the cluster."
        case Reason.UNAVAILABLE:
            return f"{nodes} {'is' if refusal.nodes == 1 else 'are'} {subject}."
        case Reason.PARTITION:
            where = f"partition {subject}" if subject else "the default partition"
            return f"it runs in {where}, which leaves out {nodes}."
        case Reason.SELECT:
            return f"the selector `{subject}` rules out {nodes}."
        case Reason.TAINT:
            return f"it does not tolerate the taint {subject} on {nodes}."
        case Reason.PLUGIN:
            return f"a plugin rules out {nodes}: {subject}"
        case Reason.BLACKLIST:
            return f"the application avoids {nodes}."
        case Reason.LOCALITY if refusal.case == "strict":
            return f"it is strict about {subject}, which rules out {nodes}."
        case Reason.LOCALITY if refusal.case == "absent":
            return f"it is strict about {subject}, and no node in the cluster matches."
        case Reason.LOCALITY if refusal.case == "order":
            return f"it comes after {subject}, which is waiting for a node that it prefers."
        case Reason.LOCALITY:
            left = format_duration(refusal.wanted / 1000) if refusal.case else counted(refusal.wanted, "heartbeat")
            return f"it prefers {subject}, and passes over {nodes} for another {left}."
        case Reason.ANTI_AFFINITY | Reason.CONSTRAINT | Reason.SPREAD | Reason.GANG if refusal.case == "label":
            return f"it needs the label {subject}, which is missing on {nodes}."
        case Reason.ANTI_AFFINITY if refusal.case == "theirs":
            return f"a running container keeps {subject}, which blocks {nodes}."
        case Reason.ANTI_AFFINITY:
            return f"at most one of its containers may run per {subject}, which blocks {nodes}."
        case Reason.CONSTRAINT:
            bound = "at least" if refusal.case == "min" else "at most"
            return f"it needs {bound} {limit} of {subject}, which blocks {nodes} (the nearest has {used})."
        case Reason.SPREAD if refusal.case == "domains":
            return f"it needs {limit} values of {subject} and the cluster has {used}, which blocks {nodes}."
        case Reason.SPREAD:
            return f"the skew of {subject} would be {used}, above the {limit} allowed, on {nodes}."
        case Reason.GANG if refusal.case == "same":
            return f"its gang is in {subject}, which rules out {nodes}."
        case Reason.GANG if refusal.case == "short":
            return f"gang {subject} needs {wanted} more members to start, and {used} are asked for."
        case Reason.GANG:
            where = f" in one {refusal.case}" if refusal.case else ""
            return f"gang {subject} needs {wanted} containers at once{where}, and {used} would fit."
        case Reason.UNLAUNCHED:
            return f"{limit} grants are still to be launched on {nodes} (maximum-unlaunched-per-node)."
        case Reason.NO_ROOM:
            return f"{wanted} is not free on {nodes}; the most that is free on one is {free}."
        case Reason.HELD:
            return f"the free room on {nodes} is held for {subject}."
        case Reason.TURN:
            return f"it fits on {nodes}, and is waiting for its turn."
        case _:
            assert_never(refusal.reason)
