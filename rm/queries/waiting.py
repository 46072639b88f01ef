"""What an application waits for, in brief. Explaining it takes a look at every node, so that is for a forked copy."""

import math

from rm.lifecycle.manager import Manager
from rm.model.state import Attempt
from yarn_common.model.explain import explain_refusal
from yarn_common.model.overview import Obstacle

ASKS_EXPLAINED = 3
MIN_EXPLAINED = 4
NODES_LOOKED_AT = 40_000


def most_explained(manager: Manager) -> int:
    """Returns how many applications one report explains. On a large cluster that is only a few."""
    return max(MIN_EXPLAINED, NODES_LOOKED_AT // (1 + len(manager.nodes.by_name)))


def obstacles(manager: Manager, attempt: Attempt) -> tuple[Obstacle, ...]:
    """Returns what keeps an attempt's first few asks waiting, the widest obstacle first."""
    pending = manager.scheduler.why(attempt.scheduled, manager.context.environment.now(), most=ASKS_EXPLAINED)
    # Only the first few are shown: limits, which hold everywhere, and then what rules out the most nodes.
    found = sorted((each for ask in pending for each in ask.refusals), key=lambda each: -(each.nodes or math.inf))
    return tuple(dict.fromkeys(Obstacle(code=each.reason.value, text=explain_refusal(each)) for each in found))


def wants_a_gang(attempt: Attempt) -> bool:
    """Whether an attempt waits, and only for members of a gang."""
    return bool(asks := attempt.pending_asks) and all(request.rules.gang for request in asks)


def only_waits(attempt: Attempt) -> bool:
    """Whether an attempt wants containers, and has none but its AM's."""
    containers = attempt.application.containers.values()
    return bool(attempt.pending_asks) and all(each is attempt.master for each in containers)
