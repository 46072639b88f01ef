"""`apps`, `nodes`, `queues` and `preemptions`."""

import re
from collections.abc import Sequence

from am_client import ApplicationId, Client
from treadle.cli.shared.cells import brief, elapsed, outcome, rough_memory
from treadle.cli.shared.parsing import Args, Parser, checked
from treadle.cli.shared.terminal import Column, note, print_json, print_table
from yarn_common.model.records import AppState
from yarn_common.model.reports import NodeReport


def _named_use(node: NodeReport) -> str:
    return ",".join(f"{name}={node.used.get(name)}/{amount}" for name, amount in node.capacity.named)


def _labels(node: NodeReport) -> str:
    return ",".join(f"{key}={value}" if value else key for key, value in sorted(node.labels.items()))


_APPS = [
    Column("ID", lambda app: app.id),
    Column("NAME", lambda app: app.name, free_text=True),
    Column("USER", lambda app: app.user, 3, free_text=True),
    Column("QUEUE", lambda app: app.queue.removeprefix("root."), 1, free_text=True),
    Column("STATE", outcome),
    Column("CONTAINERS", lambda app: app.containers, 5),
    Column("USED", lambda app: brief(app.used), 4),
    Column("TIME", lambda app: elapsed(app.submit_time, app.finish_time), 2),
]
_CLASS = Column("CLASS", lambda app: app.class_, 2, free_text=True)
_NODES = [
    Column("NAME", lambda node: node.name),
    Column("STATE", lambda node: node.state),
    Column("ADDRESS", lambda node: node.address, 5),
    Column("RACK", lambda node: node.rack, 3, free_text=True),
    Column("CONTAINERS", lambda node: node.containers, 4),
    Column(
        "MEMORY",
        lambda node: f"{rough_memory(node.used.memory_mib)}/{rough_memory(node.capacity.memory_mib)}",
    ),
    Column("VCORES", lambda node: f"{node.used.vcores}/{node.capacity.vcores}"),
]
# Shown only if some node has something to say there.
_NODE_EXTRAS = [
    Column("RESOURCES", _named_use, 1),
    Column("PARTITION", lambda node: node.partition, 1, free_text=True),
    Column("LABELS", _labels, 2, free_text=True),
    Column("TAINTS", lambda node: ",".join(node.taints), 1, free_text=True),
    Column("HEALTH", lambda node: node.health, free_text=True),
]
_QUEUES = [
    Column("QUEUE", lambda queue: queue.path),
    Column("GUARANTEE", lambda queue: brief(queue.guarantee)),
    Column("MAXIMUM", lambda queue: brief(queue.maximum), 3),
    Column("USED", lambda queue: brief(queue.used)),
    Column("PENDING", lambda queue: brief(queue.pending), 1),
    Column("RUNNING", lambda queue: queue.running_applications, 2),
    Column("WAITING", lambda queue: queue.waiting_applications, 2),
]
_QUEUE_STATE = Column("STATE", lambda queue: queue.state)
_PREEMPTIONS = [
    Column("AGO", lambda each: elapsed(each.time, None)),
    Column("CONTAINER", lambda each: each.container),
    Column("ASK", lambda each: each.victim.ask, 4, free_text=True),
    Column("NODE", lambda each: each.victim.node, 2),
    Column("CLASS", lambda each: each.victim.class_, 3, free_text=True),
    Column("ACTION", lambda each: each.victim.action),
    Column("RULE", lambda each: each.victim.rule),
    Column("FOR", lambda each: each.victim.taker, 1),
]


def add_apps(parser: Parser) -> None:
    parser.description = "List the applications that are waiting or running, oldest first."
    parser.add_argument("-a", "--all", action="store_true", help="also those that have ended")
    parser.add_conf()
    parser.add_json()
    parser.calls(apps, "treadle apps\ntreadle apps --all --json")


def apps(args: Args) -> None:
    with Client(args.conf) as client:
        found = client.applications(None if args.all else [state for state in AppState if not state.is_final])
    nothing = "There are no applications." if args.all else "Nothing is waiting or running. --all lists the rest."
    _print(args, _APPS + [_CLASS] * any(map(_CLASS.value, found)), found, nothing)


def add_nodes(parser: Parser) -> None:
    parser.description = "List nodes, with what is used of what they offer."
    parser.add_conf()
    parser.add_json()
    parser.calls(nodes, "treadle nodes\ntreadle nodes --json")


def nodes(args: Args) -> None:
    with Client(args.conf) as client:
        found = sorted(client.nodes(), key=lambda node: _natural(node.name))
    _print(args, node_columns(found), found, "There are no nodes. `treadle nm` starts one.")


def node_columns(found: Sequence[NodeReport]) -> list[Column]:
    """Returns the columns for some nodes, without the optional ones that all of them leave empty."""
    return _NODES + [column for column in _NODE_EXTRAS if any(map(column.value, found))]


def add_queues(parser: Parser) -> None:
    parser.description = "List queues, with their shares and use. RUNNING and WAITING count applications."
    parser.add_conf()
    parser.add_json()
    parser.calls(queues, "treadle queues\ntreadle queues --json")


def queues(args: Args) -> None:
    with Client(args.conf) as client:
        found = client.queues()
    columns = _QUEUES + [_QUEUE_STATE] * any(queue.state != "running" for queue in found)
    _print(args, columns, found, "There are no queues.")


def add_preemptions(parser: Parser) -> None:
    parser.description = "List the containers that were last stopped or suspended for other work, oldest first."
    parser.add_argument(
        "app", type=checked(ApplicationId.parse), nargs="?", metavar="APP", help="only where it lost or took room"
    )
    parser.add_conf()
    parser.add_json()
    parser.calls(preemptions, "treadle preemptions\ntreadle preemptions $app --json")


def preemptions(args: Args) -> None:
    with Client(args.conf) as client:
        _print(args, _PREEMPTIONS, client.preemptions(args.app), "The RM remembers no preemptions.")


def _print(args: Args, columns: Sequence[Column], records: Sequence[object], nothing: str) -> None:
    if args.json:
        print_json(list(records))
    elif records:
        print_table(columns, records)
    else:
        note(nothing)


def _natural(name: str) -> str:
    """Returns a sort key that puts n2 before n10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
