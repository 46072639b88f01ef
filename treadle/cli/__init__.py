"""The command line. `main` runs one of `commands`, and turns the way that it ends into an exit status."""

import signal
import sys
from collections.abc import Sequence

from treadle.cli.dispatch import parse
from treadle.cli.shared import streams
from treadle.cli.shared.parsing import UsageError
from treadle.cli.shared.terminal import note
from yarn_common.errors import TreadleError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, by default this process's arguments, and returns its exit status."""
    streams.prepare()
    try:
        args = parse(list(sys.argv[1:] if argv is None else argv))
        status: int = args.act(args) or 0
        sys.stdout.flush()
    except TreadleError as error:
        note(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        return 128 + int(getattr(interrupt, "signal", signal.SIGINT))
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:  # Such as a full disk behind standard output.
        note(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        return 1
    finally:
        streams.flush_or_discard()
    return status
