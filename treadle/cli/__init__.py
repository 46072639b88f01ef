"""The command line. Only the chosen command's module is imported, so that short commands start quickly."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from treadle.cli.parsing import Parser, UsageError
from treadle.cli.terminal import note
from yarn_common import __version__
from yarn_common.errors import TreadleError, did_you_mean
from yarn_common.unused import skip_unused_imports

# Each module has a function `add_<command>`, which declares the arguments and the function to call.
COMMANDS = {
    "run": ("jobs", "Run a job and stream its output"),
    "submit": ("jobs", "Start a job, detached, and print its id"),
    "plan": ("plan", "Say where a job would run, and what it would preempt"),
    "up": ("serve", "Run a local cluster in the foreground"),
    "rm": ("serve", "Run the resource manager"),
    "nm": ("serve", "Run a node manager"),
    "apps": ("listings", "List applications"),
    "nodes": ("listings", "List nodes"),
    "node": ("node", "Label, taint, drain or decommission a node"),
    "queues": ("listings", "List queues, with their shares and use"),
    "top": ("top", "Watch the cluster: queues, applications and who waits"),
    "ui": ("ui", "Print a link that opens the web UI, signed in"),
    "usage": ("usage", "Report resource-hours by user and queue"),
    "status": ("application", "Show an application and its containers"),
    "wait": ("application", "Wait for an application, and exit as `run` would"),
    "logs": ("application", "Print the output of an application's containers"),
    "outputs": ("application", "Bring back the files that a job's tasks left"),
    "address": ("application", "Print the address that an application's AM has published"),
    "kill": ("application", "Kill applications"),
    "why": ("application", "Say why an application is waiting, or was preempted"),
    "move": ("application", "Move an application to another queue"),
    "priority": ("application", "Change an application's priority"),
    "preemptions": ("listings", "List the latest preemptions"),
    "rebalance": ("plan", "Say what rebalancing would move"),
    "reload": ("config", "Have the RM read its configuration again"),
    "config": ("config", "Check a configuration, or convert it to YAML"),
    "sim": ("sim", "Run a scenario or replay a trace, in virtual time"),
    "token": ("token", "Issue, list or revoke tokens"),
    "completion": ("completion", "Print the script that completes commands in a shell"),
}

COMPLETE = "--complete"  # What the shells' scripts call, with the words so far.

_ABOUT = "A cluster resource manager that speaks Hadoop YARN's protocol."
_EPILOG = """\
examples:
  treadle run -- echo hello        one task, on a cluster that lasts as long
  treadle up --dir /tmp/c &        a cluster that stays; when it is ready:
  . /tmp/c/env; treadle nodes
  treadle COMMAND --help

exit status:
  0    success
  1    the job failed, a file is invalid, or the cluster refused or is down
  2    the command line is wrong
  124  a --timeout ran out
  130  interrupted (143 for SIGTERM, 141 for a closed pipe)
  `run` and `wait` pass on the exit code of a job's only task.
"""


def main(argv: Sequence[str] | None = None) -> int:
    """With no `argv`, this process is the command's own."""
    if argv is not None:
        return _main(list(argv))
    skip_unused_imports()
    ended: list[int] = []
    atexit.register(_leave, ended)  # First, so that it runs last.
    ended.append(_main(sys.argv[1:]))
    return ended[0]


def _leave(ended: list[int]) -> None:
    """Taking the interpreter apart would add a twentieth to a short command."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        if ended:
            os._exit(ended[0])


def _main(argv: list[str]) -> int:
    _prepare_streams()
    try:
        args = _parse(argv)
        status: int = args.act(args) or 0
        sys.stdout.flush()
    except TreadleError as error:
        note(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        return 128 + int(getattr(interrupt, "signal", signal.SIGINT))
    except BrokenPipeError:
        _abandon_output()
        return 128 + signal.SIGPIPE
    except OSError as error:  # Such as a full disk behind standard output.
        note(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        _abandon_output()
        return 1
    return status


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # It was closed, and the next file to be opened would take its place.
            stream = open(os.devnull, "r" if name == "stdin" else "w")  # noqa: SIM115
            setattr(sys, name, stream)
        if name != "stdin" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _abandon_output() -> None:
    """Python would otherwise try to flush it again at exit, and complain."""
    with contextlib.suppress(OSError):
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _parse(argv: list[str]) -> argparse.Namespace:
    if not argv or (argv[0].startswith("-") and argv[0] != COMPLETE) or argv == ["help"]:
        listing = "".join(f"  {name:13}{summary}\n" for name, (_, summary) in COMMANDS.items())
        top = Parser(
            prog="treadle",
            usage="treadle COMMAND [ARGS]",
            description=f"{_ABOUT}\n\ncommands:\n{listing}",
            epilog=_EPILOG,
        )
        top.add_argument("--version", action="version", version=f"treadle {__version__}")
        if top.parse_known_args(argv[:1] if argv and argv != ["help"] else ["--help"]):
            top.error(f"The command comes first, and then its flags such as {argv[0]}.")
    if argv[0] == COMPLETE:
        from treadle.cli.commands.completion import complete

        return argparse.Namespace(act=lambda _: complete(argv[1:]))
    name, *rest = [argv[1], "--help"] if argv[0] == "help" else argv
    if name not in COMMANDS:
        raise UsageError(f"{name!r} is not a command." + did_you_mean(name, COMMANDS))
    return parser_of(name).parse(rest)


def parser_of(name: str) -> Parser:
    module, summary = COMMANDS[name]
    parser = Parser(prog=f"treadle {name}", description=f"{summary}.")
    # Imports make many objects and no garbage. Not looking through them, now or at exit, saves a tenth.
    gc.disable()
    getattr(importlib.import_module(f"{__name__}.commands.{module}"), f"add_{name}")(parser)
    gc.freeze()
    gc.enable()
    return parser
