"""What the readers of traces share."""

import codecs
import gzip
import io
import math
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import attrs

from rm.scheduler.state.messages import NodeSpec
from yarn_common.errors import InvalidInput

MAX_LINE = 65536
MAX_LINES = 5_000_000
MAX_NODES = 1_000_000


@attrs.frozen(kw_only=True)
class Options:
    nodes: int | None = attrs.field(default=None)  # In place of the trace's own number.
    node_list: Path | None = None
    jobs: int | None = None  # Only the first so many.
    arrival_scale: float = 1.0

    @nodes.validator
    def _check_nodes(self, _: object, nodes: int | None) -> None:
        if nodes and nodes > MAX_NODES:
            raise InvalidInput(f"At most {MAX_NODES:,} nodes can be simulated, not {nodes:,}.")

    def resized(self, nodes: list[NodeSpec]) -> list[NodeSpec]:
        """An even sample of them, or copies of one, so that the mix of kinds stays the same."""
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
    path: Path
    number: int
    text: str

    def fault(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.path}:{self.number}: {problem}")

    def figure(self, text: str, what: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not abs(value) < 2**62:
            raise self.fault(f"{what} must be a number, not {text[:40]!r}.")
        return value


def lines_of(path: Path) -> Generator[TraceLine, None, None]:
    """Those that are not blank, from plain or gzipped text."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            # Only comments and names have letters that an old encoding could spoil.
            with io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", errors="replace") as text:
                for number, content in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
                    line = TraceLine(path, number, content.strip())
                    if len(content) == MAX_LINE:
                        raise line.fault("This line is too long to be part of a trace.")
                    if number > MAX_LINES:
                        raise line.fault(f"At most {MAX_LINES:,} lines are read. Replay the first jobs with --jobs.")
                    if line.text:
                        yield line
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
