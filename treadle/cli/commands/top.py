"""`top`: the overview, in a terminal."""

import contextlib
import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections import Counter
from collections.abc import Iterator, Sequence

from am_client import Client
from treadle.cli.shared.cells import brief, rough_memory
from treadle.cli.shared.parsing import Args, Parser, UsageError, checked
from treadle.cli.shared.terminal import Column, bold, print_json, safe, shortened, table_lines
from yarn_common.base.resources import MEMORY
from yarn_common.base.units import format_duration, parse_duration
from yarn_common.errors import TreadleError
from yarn_common.model.explain import counted
from yarn_common.model.overview import ApplicationOverview, Overview, dominant_share

_MIN_INTERVAL = 0.1
_BAR = 30
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"  # The other screen, with no cursor.


def _why(line: ApplicationOverview) -> str:
    return " ".join(f"{obstacle.code}: {obstacle.text}" for obstacle in line.obstacles)


_QUEUES = [
    Column("QUEUE", lambda queue: queue.path.removeprefix("root."), free_text=True),
    Column("GUARANTEE", lambda queue: brief(queue.guarantee), 1),
    Column("USED", lambda queue: brief(queue.used)),
    Column("BORROWED", lambda queue: brief(queue.borrowed), 2),
    Column("PENDING", lambda queue: brief(queue.pending)),
    Column("MAXIMUM", lambda queue: brief(queue.maximum), 3),
]
_WHOSE = [
    Column("NAME", lambda line: line.name, 2, free_text=True),
    Column("USER", lambda line: line.user, 3, free_text=True),
    Column("QUEUE", lambda line: line.queue.removeprefix("root."), 4, free_text=True),
]
_WAITING = [
    Column("WAITING", lambda line: line.id),
    *_WHOSE,
    Column("WANTS", lambda line: line.wanted or None, 5),
    Column("FOR", lambda line: format_duration(round(line.waited)) if line.wanted else None, 1),
    Column("WHY", _why, free_text=True),
]


def add_top(parser: Parser) -> None:
    parser.description = (
        "Show who has the cluster, who waits and why, and keep it up to date.\n"
        "q quits. In a pipe it prints once, in full."
    )
    add = parser.add_argument
    add("--interval", type=checked(parse_duration), default=2.0, metavar="TIME", help="between updates (default: 2s)")
    add("--once", action="store_true", help="print once, also on a terminal")
    parser.add_conf()
    parser.add_json("print once, as JSON")
    parser.calls(top, "treadle top\ntreadle top --interval 10s\ntreadle top --json")


def top(args: Args) -> None:
    if not _MIN_INTERVAL <= args.interval <= 3600:
        raise UsageError(f"--interval is from {format_duration(_MIN_INTERVAL)} to 1h.")
    with Client(args.conf) as client:
        overview, is_terminal = client.overview(), sys.stdout.isatty()
        if args.json:
            print_json(overview)
        elif args.once or not is_terminal or os.environ.get("TERM") == "dumb":
            print("\n".join(frame(overview, shutil.get_terminal_size().columns if is_terminal else None)))
        else:
            _watch(client, overview, args.interval)


def frame(overview: Overview, width: int | None, height: int | None = None, trouble: str = "") -> list[str]:
    """Returns the lines of one screen. With no width they are in full, and plain."""

    def share(line: ApplicationOverview) -> str | None:
        return f"{dominant_share(line.used, overview.capacity):.0%}" if line.containers else None

    running = [
        Column("RUNNING", lambda line: line.id),
        *_WHOSE,
        Column("CONTAINERS", lambda line: line.containers or None, 5),
        Column("USED", lambda line: brief(line.used), 1),
        Column("SHARE", share),
    ]
    leaves = [queue for queue in overview.queues if queue.is_leaf]
    leaves.sort(key=lambda queue: (-dominant_share(queue.used, overview.capacity), not queue.waiting_applications))
    tables: list[tuple[list[Column], Sequence[object], int]] = [
        (_QUEUES, leaves, len(leaves)),
        (_WAITING, overview.waiting, overview.waiting_applications),
        (running, overview.running, overview.running_applications),
    ]
    tables = [table for table in tables if table[1]]
    lines = [shortened(safe(line), width) for line in [*_summary(overview), trouble] if line]
    rooms = _divide(None if height is None else height - len(lines) - 2 * len(tables), [total for *_, total in tables])
    for (columns, records, total), room in zip(tables, rooms, strict=True):
        shown = records[: room if total <= room or room == 1 else room - 1]
        titles, *rows = table_lines(columns, shown, width)
        more = [shortened(f"and {total - len(shown)} more", width)] if len(shown) < min(total, room) else []
        lines += ["", bold(titles) if width else titles, *rows, *more]
    return lines[:height]


def _summary(overview: Overview) -> Iterator[str]:
    counts = Counter({state.lower(): count for state, count in overview.nodes.items()})
    counts.update(running=-overview.silent_nodes, silent=overview.silent_nodes)
    states = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()) if count)
    yield f"{time.strftime('%H:%M:%S', time.localtime(overview.time))}  Nodes: {states or 'none'}"
    yield (
        f"{counted(overview.running_applications, 'application')} with {counted(overview.containers, 'container')}; "
        f"{overview.waiting_applications} waiting for {overview.wanted}"
    )
    for name, total in overview.capacity.items():
        if total:
            used, spell = overview.used.get(name), rough_memory if name == MEMORY else str
            bar = "#" * round(_BAR * min(1, used / total))
            yield f"{name:7} [{bar:{_BAR}}] {used / total:4.0%}  {spell(used)} of {spell(total)}"
    if overview.users:
        shares = (f"{each.user} {dominant_share(each.used, overview.capacity):.0%}" for each in overview.users[:10])
        yield f"Users: {', '.join(shares)}"
    yield overview.deadlock


def _divide(room: int | None, wants: list[int]) -> list[int]:
    """Divides the screen's lines equally among tables. What a short table leaves goes to the others."""
    if room is None:
        return wants
    parts = {}
    for done, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        parts[index] = max(1, min(wants[index], room // (len(wants) - done)))
        room -= parts[index]
    return [parts[index] for index in range(len(wants))]


def _watch(client: Client, overview: Overview, interval: float) -> None:
    trouble, due = "", time.monotonic() + interval
    with _screen() as watched:
        while True:
            width, height = shutil.get_terminal_size()
            # The last column stays empty: there, terminals disagree about what erasing does.
            lines = frame(overview, max(2, width - 1), height, trouble)
            print("\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J", end="", flush=True)
            for source in select.select(watched, [], [], max(0, due - time.monotonic()))[0]:
                typed = os.read(source, 64)
                if source == 0 and (not typed or b"q" in typed.lower()):
                    return
            if time.monotonic() >= due:
                try:
                    overview, trouble = client.overview(), ""
                except TreadleError as error:  # It may be restarting.
                    trouble = f"Out of date. {error}"
                due = time.monotonic() + interval


@contextlib.contextmanager
def _screen() -> Iterator[list[int]]:
    """Takes the terminal over, and gives it back however this ends. Yields what is readable at a key or a resize."""
    saved = termios.tcgetattr(0) if os.isatty(0) else None
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def take() -> None:
        if saved:
            tty.setcbreak(0)
        print(_ENTER, end="", flush=True)

    def give_back() -> None:
        if saved:
            termios.tcsetattr(0, termios.TCSAFLUSH, saved)
        print(_LEAVE, end="", flush=True)

    def suspend(*_: object) -> None:
        give_back()
        os.kill(os.getpid(), signal.SIGSTOP)
        take()

    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.signal(signal.SIGTSTP, suspend)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        take()
        yield [reader, 0] if saved else [reader]
    finally:
        give_back()
