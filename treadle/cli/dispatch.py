"""Reads the first word of the command line: a command's name, `help`, or a flag of `treadle` itself."""

from treadle.cli.commands import COMMANDS, COMPLETE, parser_of
from treadle.cli.shared.parsing import Args, Parser, UsageError
from yarn_common import __version__
from yarn_common.errors import did_you_mean

_ABOUT = "A cluster resource manager that speaks Hadoop YARN's protocol."
_EPILOG = """\
examples:
  treadle run -- echo hello        one task, on a cluster that lasts as long
  treadle up --dir /tmp/c &        a cluster that stays; when it is ready:
  . /tmp/c/env; treadle nodes
  treadle COMMAND --help

exit status:
  0    success
  1    the job failed, a result is partial, a file is invalid, or the cluster
       refused or is down
  2    the command line is wrong
  124  a --timeout ran out
  130  interrupted (143 for SIGTERM, 141 for a closed pipe)
  `run` and `wait` pass on the exit code of a job's only task.
"""


def parse(argv: list[str]) -> Args:
    """Returns the arguments of the command that `argv` names, with the function that carries it out as `act`."""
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

        return Args(act=lambda _: complete(argv[1:]))
    name, *rest = [argv[1], "--help"] if argv[0] == "help" else argv
    if name not in COMMANDS:
        raise UsageError(f"{name!r} is not a command." + did_you_mean(name, COMMANDS))
    return parser_of(name).parse(rest)
