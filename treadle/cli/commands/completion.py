"""Completion in bash and zsh. Their scripts only ask `treadle`, so they never go out of date."""

import argparse
import contextlib
import re
import signal
from collections.abc import Iterable
from pathlib import Path

from treadle.cli.commands import COMMANDS, COMPLETE, parser_of
from treadle.cli.shared.parsing import Args, Parser
from yarn_common.errors import TreadleError

PATIENCE = 2  # Seconds, for the cluster.
# The first line of an answer says what else the shell should offer.
WORDS, FILES, PROGRAMS = "words", "files", "programs"

_SCRIPTS = {
    "bash": f"""\
_treadle() {{
  local answer word=${{COMP_WORDS[COMP_CWORD]#=}}
  mapfile -t answer < <("${{1/#\\~/$HOME}}" {COMPLETE} "${{COMP_WORDS[@]:1:COMP_CWORD}}" 2>/dev/null)
  COMPREPLY=("${{answer[@]:1}}")
  case ${{answer[0]-}} in
    {FILES}) compopt -o default 2>/dev/null ;;
    {PROGRAMS}) compopt -o default 2>/dev/null; mapfile -t COMPREPLY < <(compgen -c -- "$word") ;;
  esac
  return 0
}}
complete -F _treadle treadle
""",
    "zsh": f"""\
#compdef treadle
_treadle() {{
  local -a answer
  answer=("${{(@f)$(${{~words[1]}} {COMPLETE} "${{(@Q)words[2,CURRENT]}}" 2>/dev/null)}}")
  compset -P 1 '--[a-z-]##='
  case $answer[1] in
    {FILES}) _files ;;
    {PROGRAMS}) _command_names -e ;;
    *) compadd -- "${{(@)answer[2,-1]}}" ;;
  esac
}}
if [[ $funcstack[1] == _treadle ]]; then _treadle "$@"; else compdef _treadle treadle; fi
""",
}
# A shell puts a completion on the command line unquoted, and others choose the names of nodes and queues.
_PLAIN = re.compile(r"[\w.,+/@-]+", re.ASCII)
_ONLY_LIVE = ("kill", "move", "priority")


def add_completion(parser: Parser) -> None:
    parser.description = (
        "Print the script that completes commands, flags, files, and the cluster's\n"
        "applications, queues and nodes. Load it in the shell's start-up file."
    )
    parser.add_argument("shell", choices=list(_SCRIPTS))
    parser.calls(
        lambda args: print(_SCRIPTS[args.shell], end=""),
        """
        eval "$(treadle completion bash)"     # in ~/.bashrc
        eval "$(treadle completion zsh)"      # in ~/.zshrc, after compinit
        """,
    )


def complete(words: list[str]) -> None:
    """Prints the completions of the last of `words`, which are all that has been typed after `treadle`."""
    *before, typed = _split(words) or [""]
    kind, candidates = _candidates(before, typed)
    print(kind, *(word for word in candidates if word.startswith(typed) and _PLAIN.fullmatch(word)), sep="\n")


def _split(words: list[str]) -> list[str]:
    """Makes two words of `--flag=value`, which zsh gives as one and bash as three."""
    result: list[str] = []
    for index, word in enumerate(words):
        if word == "=" and result and result[-1].startswith("--"):
            result += [""] * (index == len(words) - 1)
        else:
            result += word.split("=", 1) if word.startswith("--") else [word]
    return result


def _candidates(before: list[str], typed: str) -> tuple[str, Iterable[str]]:
    if before in ([], ["help"]):
        return WORDS, ["--help", "--version"] if typed.startswith("-") else COMMANDS
    command, *rest = before
    if command not in COMMANDS:
        return WORDS, ()
    if "--" in rest:
        return PROGRAMS if rest[-1] == "--" else FILES, ()
    actions = parser_of(command)._actions
    flags = {name: action for action in actions for name in action.option_strings}
    places = [action for action in actions if not action.option_strings]
    given, awaited = Args(conf=None), None
    for word in rest:
        if awaited:
            setattr(given, awaited.dest, word)
            awaited = None
        elif word in flags:
            awaited = flags[word] if flags[word].nargs != 0 else None
        elif places and places[0].nargs not in ("+", "*"):
            del places[0]
    if not awaited and (typed.startswith("-") or not places):
        return WORDS, [name for name in flags if name.startswith("--")]
    return _values(command, awaited or places[0], given.conf)


def _values(command: str, action: argparse.Action, conf: str | None) -> tuple[str, Iterable[str]]:
    what = str(action.metavar or action.dest).upper().removesuffix(",...")
    if action.choices:
        return WORDS, map(str, action.choices)
    if action.type is Path or what.startswith(("PATH", "DIR", "FILE")) or what.endswith(".YAML"):
        return FILES, ()
    if (command, what) == ("node", "NAME") and not action.option_strings:
        what = "NODE"
    if what in ("APP", "QUEUE", "NODE"):
        with contextlib.suppress(TreadleError, OSError):  # A cluster that is down has nothing to offer.
            return WORDS, _in_cluster(what, conf and Path(conf).expanduser(), command in _ONLY_LIVE)
    return WORDS, ()


def _in_cluster(what: str, conf: Path | str | None, only_live: bool) -> list[str]:
    from am_client import Client
    from yarn_common.model.records import AppState

    def give_up(*_: object) -> None:
        raise SystemExit(1)

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    try:
        with Client(conf or None) as client:
            if what == "APP":
                states = [state for state in AppState if not (only_live and state.is_final)]
                return [str(report.id) for report in client.applications(states)]
            if what == "NODE":
                return [node.name for node in client.nodes()]
            return [queue.path.removeprefix("root.") for queue in client.queues() if queue.is_leaf]
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
