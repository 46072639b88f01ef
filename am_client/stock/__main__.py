"""The stock AM in a container."""

import os
import sys

from am_client.client import start_master
from am_client.events import Exited
from am_client.stock.handover import unpack
from am_client.stock.runner import JobRunner
from yarn_common.errors import TreadleError
from yarn_common.records import Container


class _ToLog:
    """The tasks' output stays on their nodes, so only notes are worth writing down."""

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def started(self, container: Container, task: str) -> None:
        pass

    def ended(self, event: Exited) -> None:
        pass


def main() -> int:
    log = _ToLog()
    try:
        job = unpack(os.environ)
        with start_master() as master:
            outcome = JobRunner(master, job, log).run()
            if outcome.message:
                log.note(outcome.message)
            master.finish(outcome.exit_code == 0, outcome.in_full, outcome.exit_code)
    except TreadleError as error:
        log.note(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
