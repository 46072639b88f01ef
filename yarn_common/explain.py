"""Refusals as sentences."""

from typing import assert_never

from yarn_common.refusals import Pending, Reason, Refusal
from yarn_common.resources import describe_amount
from yarn_common.units import format_duration


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def explain(pending: Pending) -> str:
    """One line for the ask, then one for each thing in its way."""
    what = f"{counted(pending.count, 'container')} of {pending.resources}"
    verb = "has" if pending.count == 1 else "have"
    head = f"{pending.name}: {what} {verb} waited {format_duration(pending.waited)}."
    return "\n".join([head, *(f"  {r.reason}: {explain_refusal(r)}" for r in pending.refusals)])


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
        case Reason.NO_NODES:
            return "there are no nodes in the cluster."
        case Reason.UNAVAILABLE:
            return f"{nodes} {'is' if refusal.nodes == 1 else 'are'} {subject}."
        case Reason.BLACKLIST:
            return f"the application avoids {nodes}."
        case Reason.LOCALITY if not refusal.resource:
            absent = "" if refusal.used else ", and no node in the cluster matches"
            return f"it is strict about {subject}, which rules out {nodes}{absent}."
        case Reason.LOCALITY:
            return (
                f"it prefers {subject}, and passes over {nodes} until it has waited {limit} (so far {used})."
            )
        case Reason.ANTI_AFFINITY if refusal.used:
            return f"at most one of its containers may run per {subject}, which blocks {nodes}."
        case Reason.ANTI_AFFINITY:
            return f"its containers are kept apart by the label {subject}, which is missing on {nodes}."
        case Reason.NO_ROOM:
            return f"{wanted} is not free on {nodes}; the most that is free on one is {free}."
        case Reason.TURN:
            return f"it fits on {nodes}, and is waiting for its turn."
        case _:
            assert_never(refusal.reason)
