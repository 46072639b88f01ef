"""What `treadle config check --json` prints."""

from typing import Any

from yarn_common.config.resolution.capacities import absolute_shares
from yarn_common.config.settings.model import Config
from yarn_common.config.values.types import write_share


def summary(config: Config) -> dict[str, Any]:
    """Each queue's capacity and state, with the configuration's warnings.

    The absolute capacities are fractions of the default partition, and None where they depend on its size.
    """
    queues = {
        queue.path: {
            "absolute-capacity": None if capacity is None else float(capacity),
            "absolute-maximum-capacity": None if maximum is None else float(maximum),
            "capacity": write_share(queue.capacity),
            "maximum-capacity": write_share(queue.maximum_capacity),
            "state": str(queue.state),
            "leaf": queue.is_leaf,
        }
        for queue, capacity, maximum in absolute_shares(config.root)
    }
    return {"defaults": str(config.defaults), "queues": queues, "warnings": list(config.warnings)}
