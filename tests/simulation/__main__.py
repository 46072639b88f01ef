"""`python -m tests.simulation 0 10000` runs those seeds. With one number, it replays that seed and tells each step."""

import gc
import logging
import sys
import traceback
from collections import Counter

from tests.simulation.world import Simulation


class FailOnError(logging.Handler):
    """The RM logs a fault in a timer and goes on."""

    def emit(self, record):
        raise AssertionError(self.format(record))


def main(first, last=None):
    logging.getLogger().addHandler(FailOnError(logging.ERROR))
    if last is None:
        logging.getLogger().addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger().setLevel(logging.INFO)
        return Simulation(first, print).run()
    seen, failed = Counter(), []
    gc.freeze()
    for seed in range(first, last):
        simulation = Simulation(seed)
        try:
            simulation.run()
        except Exception as error:
            failed.append(seed)
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}, step {simulation.step}, {place.name}:{place.lineno}: {error!r:.200}", flush=True)
        seen += simulation.seen
    print(f"{last - first - len(failed)} seeds passed, {len(failed)} failed.")
    print(", ".join(f"{what}: {count}" for what, count in sorted(seen.items())))
    return bool(failed)


sys.exit(main(*map(int, sys.argv[1:])))
