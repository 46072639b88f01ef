"""`node`: shows one node, and changes it while it runs."""

from typing import Any

from am_client import Client
from treadle.cli.commands.listings import node_columns
from treadle.cli.shared.parsing import Args, Parser, UsageError, checked
from treadle.cli.shared.terminal import print_json, print_table
from yarn_common.base import labels
from yarn_common.base.units import parse_duration
from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.model.reports import NodeReport


def _label(text: str) -> tuple[str, str | None]:
    """Reads KEY=VALUE, or as kubectl has it, KEY- for a label to remove, whose value is then None."""
    key, equals, value = text.partition("=")
    if not equals and key.endswith("-"):
        return key[:-1], None
    labels.check_labels({key: value})
    return key, value


def _taint(text: str) -> str:
    if not text.endswith("-"):
        labels.parse_taint(text)
    return text


def add_node(parser: Parser) -> None:
    parser.description = (
        "Show a node, or change it while it runs. Its containers stay, unless a NoExecute taint ends them."
    )
    add = parser.add_argument
    add("name", metavar="NAME", help="as `treadle nodes` lists it")
    add("--label", type=checked(_label), action="append", default=[], metavar="KEY=VALUE", help="set; KEY- removes")
    add("--taint", type=checked(_taint), action="append", default=[], help="add KEY=VALUE:EFFECT; KEY- removes")
    add("--partition", metavar="NAME", help="move it there; '' is the default partition")
    service = parser.add_mutually_exclusive_group().add_argument
    service("--drain", action="store_const", const=True, help="give it no new containers")
    service("--undrain", action="store_const", const=False, dest="drain", help="put it back in service")
    service("--decommission", action="store_true", help="drain it, and shut its NM down once it is empty")
    add("--timeout", type=checked(parse_duration), metavar="TIME", help="shut it down by then, empty or not")
    parser.add_conf()
    parser.add_json()
    parser.calls(
        node,
        """
        treadle node n1 --label zone=a --label spot-
        treadle node n1 --taint dedicated=ml:NoSchedule
        treadle node n1 --drain
        treadle node n1 --decommission --timeout 1h
        """,
    )


def node(args: Args) -> None:
    if args.timeout is not None and not args.decommission:
        raise UsageError("--timeout is for --decommission.")
    wanted = dict(args.label)
    change: dict[str, Any] = {
        "set_labels": {key: value for key, value in wanted.items() if value is not None},
        "remove_labels": [key for key, value in wanted.items() if value is None],
        "add_taints": [taint for taint in args.taint if not taint.endswith("-")],
        "remove_taints": [taint[:-1] for taint in args.taint if taint.endswith("-")],
        "partition": args.partition,
        "draining": args.drain,
        "decommission": args.decommission,
        "timeout": args.timeout,
    }
    only_looks = not (args.label or args.taint or args.decommission) and args.partition is None and args.drain is None
    with Client(args.conf) as client:
        report = _find(client, args.name) if only_looks else client.change_node(args.name, **change)
    if args.json:
        print_json(report)
    else:
        print_table(node_columns([report]), [report])


def _find(client: Client, name: str) -> NodeReport:
    nodes = {node.name: node for node in client.nodes()}
    if name not in nodes:
        raise InvalidInput(f"There is no node called {name!r}." + did_you_mean(name, nodes))
    return nodes[name]
