"""The commands that work on files and need no cluster: `config` and `sim`."""

import sys
from pathlib import Path

from treadle.cli.parsing import Args, Parser, UsageError
from treadle.cli.terminal import Column, note, print_json, print_table, safe
from yarn_common.config.load import configured_path, load
from yarn_common.config.model import Config
from yarn_common.explain import counted


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share * 100:.4g}%"


_SHARES = [
    Column("QUEUE", lambda item: item[0]),
    Column("GUARANTEE", lambda item: _percent(item[1]["absolute-capacity"])),
    Column("MAXIMUM", lambda item: _percent(item[1]["absolute-maximum-capacity"])),
]


def add_config(parser: Parser) -> None:
    parser.description = (
        "check    validates a configuration as the daemons would, and shows each queue's\n"
        "         share of the cluster; exits 1 if it is invalid\n"
        "convert  prints it as a treadle.yaml with the same meaning"
    )
    parser.add_argument("action", choices=["check", "convert"])
    parser.add_argument(
        "path",
        type=Path,
        nargs="?",
        metavar="PATH",
        help="a file or a Hadoop folder (default: $TREADLE_CONF, then $HADOOP_CONF_DIR)",
    )
    parser.add_json("for check: print the queues and the warnings as JSON")
    parser.calls(
        config,
        """
        treadle config check treadle.yaml
        treadle config check /etc/hadoop/conf --json
        treadle config convert /etc/hadoop/conf > treadle.yaml
        """,
    )


def config(args: Args) -> None:
    from yarn_common.config.convert import to_yaml
    from yarn_common.config.summary import summary

    if not (path := args.path or configured_path()):
        raise UsageError("Name a treadle.yaml or a Hadoop configuration folder.")
    if args.json and args.action == "convert":
        raise UsageError("`config convert` prints YAML; --json is for `config check`.")
    loaded = load(path)
    if args.json:
        print_json(summary(loaded))
        return
    _warn(loaded)
    if args.action == "convert":
        sys.stdout.buffer.write(to_yaml(loaded).encode())
    else:
        print_table(_SHARES, summary(loaded)["queues"].items())
        warnings = f", with {counted(len(loaded.warnings), 'warning')}" if loaded.warnings else ""
        print(f"{safe(path)} is valid{warnings}.")


def _warn(loaded: Config) -> None:
    for warning in loaded.warnings:
        note(f"warning: {warning}")


def add_sim(parser: Parser) -> None:
    parser.description = "Run a scenario on the real scheduler, in virtual time. Exits 1 if an `expect` misses."
    parser.add_argument("scenario", type=Path, metavar="SCENARIO.yaml")
    parser.add_json("print a line of JSON for each step")
    parser.calls(sim, "treadle sim scenario.yaml\ntreadle sim scenario.yaml --json | tail -1")


def sim(args: Args) -> int:
    from treadle.sim import run_scenario_file

    return 0 if run_scenario_file(args.scenario, args.json, sys.stdout) else 1
