"""Runs a function on a private copy of this process, so that it can change anything and harm nothing."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import TypeVar

from yarn_common.errors import TreadleError

T = TypeVar("T")

MAX_RUN = 30  # Seconds.


def start_in_copy(work: Callable[[], T]) -> Callable[[], T]:
    """Forks now. The result is a function, for any thread, that waits for what `work` returns or raises.

    `work` must only compute: other threads do not exist in the copy, and nor do its sockets.
    """
    reader, writer = os.pipe()
    try:
        child = os.fork()
    except OSError as error:
        os.close(reader)
        os.close(writer)
        raise TreadleError(f"The RM cannot fork to work that out: {error.strerror}. Try again later.") from None
    if not child:
        try:
            signal.set_wakeup_fd(-1)
            signal.alarm(MAX_RUN)
            os.closerange(3, writer)
            os.closerange(writer + 1, os.sysconf("SC_OPEN_MAX"))
            try:
                answer = pickle.dumps((work(), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            with open(writer, "wb") as pipe:
                pipe.write(answer)
        finally:
            os._exit(0)
    os.close(writer)

    def finish() -> T:
        with open(reader, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(child, 0)
        if not answer:
            raise TreadleError(f"The RM did not work that out within {MAX_RUN} seconds. Ask for less at once.")
        result: T
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result

    return finish
