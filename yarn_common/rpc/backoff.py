"""How long to wait between tries."""

import random
from collections.abc import Iterator

CALL_TIMEOUT = 60.0
CONNECT_TIMEOUT = 10.0


def delays(first: float = 0.02, longest: float = 2.0) -> Iterator[float]:
    """Yields doubling waits, each cut by up to half at random so that peers which failed together spread out."""
    ceiling = first
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(longest, ceiling * 2)
