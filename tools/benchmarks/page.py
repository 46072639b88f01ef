"""Puts the results into docs/internals/performance.md: its tables, and the plot of cost against cluster size."""

import re
from pathlib import Path

from tools.benchmarks import table
from tools.benchmarks.results import Results

DOCS = Path(__file__).resolve().parents[2] / "docs"
RESULTS = DOCS / "internals" / "performance.json"
KEEPING_UP = 0.9  # An RM that answers a smaller share of its nodes' heartbeats is marked as falling behind.
_GENERATED = re.compile(r"(<!-- tools/benchmark --page writes from here -->\n).*(<!-- to here -->)", re.DOTALL)


def with_tables(text: str, results: Results) -> str:
    """Returns the page's text with new tables between its two markers."""
    return _GENERATED.sub(lambda found: f"{found[1]}{table.markdown(results)}\n\n{found[2]}", text)


def write(results: Results) -> None:
    """Updates the page, the samples that are kept beside it, and its plot."""
    page = DOCS / "internals" / "performance.md"
    page.write_text(with_tables(page.read_text(), results))
    RESULTS.write_bytes(results.path.read_bytes())
    plot(results, DOCS / "images" / "cost.png")


def plot(results: Results, path: Path) -> None:
    """Draws the RM's CPU against the number of nodes, and saves the picture at `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    behind = []
    for series, label in table.SERIES.items():
        cost, served = (table.by_size(results, what, series) for what in ("cost", "served"))
        if cost:
            axes.plot(list(cost), [100 * cores for cores in cost.values()], marker="o", label=label)
            behind += [(nodes, 100 * cost[nodes]) for nodes, share in served.items() if share < KEEPING_UP]
    if behind:
        axes.scatter(*zip(*behind, strict=True), marker="x", s=140, color="black", zorder=3, label="falling behind")
    axes.set(xlabel="Nodes, each with 20 containers", ylabel="RM's CPU, % of its core", xlim=(0, None), ylim=(0, 105))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower right")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
