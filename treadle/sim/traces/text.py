"""What the readers of traces share."""

import contextlib
import math
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import attrs

from rm.scheduler.state.messages import NodeSpec
from yarn_common.documents.text_file import read_lines
from yarn_common.errors import InvalidInput

MAX_LINE = 65536
MAX_LINES = 5_000_000
MAX_NODES = 1_000_000


@attrs.frozen(kw_only=True)
class Options:
    """How a trace is to be cut and scaled."""

    nodes: int | None = attrs.field(default=None)  # In place of the trace's own number.
    node_list: Path | None = None
    jobs: int | None = None  # Only the first so many.
    arrival_scale: float = 1.0

    @nodes.validator
    def _check_nodes(self, _: object, nodes: int | None) -> None:
        if nodes and nodes > MAX_NODES:
            raise InvalidInput(f"At most {MAX_NODES:,} nodes can be simulated, not {nodes:,}.")

    def resized(self, nodes: list[NodeSpec]) -> list[NodeSpec]:
        """Makes `self.nodes` nodes from a trace's, by an even sample or by copies, so that their mix stays the same."""
        if not self.nodes or not nodes:
            return nodes
        picks = [index * len(nodes) // self.nodes for index in range(self.nodes)]
        return [
            attrs.evolve(nodes[pick], name=f"{nodes[pick].name}-{index}", host="")
            if index and picks[index - 1] == pick
            else nodes[pick]
            for index, pick in enumerate(picks)
        ]


class TraceLine(NamedTuple):
    """One line of a trace, which knows its file and its number for errors."""

    path: Path
    number: int
    text: str

    def error(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.path}:{self.number}: {problem}")

    def refuse_total(self, name: str) -> None:
        """Raises if the row of this name is a spreadsheet's sums, which would pass for one huge job or node."""
        if name.lower() in ("total", "totals", "grand total"):
            raise self.error(f"The row {name!r} looks like the sums of the others. Remove it, or rename it.")

    def read_number(self, text: str, what: str) -> float:
        """Reads a number from one of the line's fields. `what` names the field in an error."""
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not abs(value) < 2**62:
            raise self.error(f"{what} must be a number, not {text[:40]!r}.")
        return value


def lines_of(path: Path) -> Generator[TraceLine, None, None]:
    """Streams the lines of a trace that are not blank."""
    # Published traces have comments in old encodings. A replaced character cannot pass for part of a number.
    with contextlib.closing(read_lines(path, MAX_LINE, errors="replace")) as lines:
        for number, text in lines:
            line = TraceLine(path, number, text.strip())
            if number > MAX_LINES:
                raise line.error(f"At most {MAX_LINES:,} lines are read. Replay the first jobs with --jobs.")
            if line.text:
                yield line
