"""One HTML page, with the table and the plots of some replays. It loads nothing from elsewhere."""

import base64
import html
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from treadle.sim import comparison
from treadle.sim.results import Results, Summary
from yarn_common.base.units import format_duration

MAX_QUEUES = 20  # In a plot. The table has them all.
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
# Users' names are text, not TeX; and the same results give the same page.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "treadle",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 76rem; margin: 2rem auto;
  padding: 0 1rem }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2rem .9rem; border-bottom: 1px solid #dde2e9; text-align: right }}
th:first-child {{ text-align: left; padding-left: 0; white-space: pre }}
tbody th {{ font-weight: normal }}
.table {{ overflow-x: auto }}
.plots {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(30rem, 100%), 1fr)); gap: 1.5rem;
  margin-top: 2rem }}
img {{ width: 100% }}
</style>
<h1>{title}</h1>
<p>{about}</p>
<div class="table"><table>
<thead><tr><th></th>{names}</tr></thead>
<tbody>
{rows}
</tbody></table></div>
<div class="plots">
{plots}
</div>
</html>
"""

Replays = Mapping[str, Results]


def page(title: str, about: str, replays: Replays) -> str:
    """The HTML of the report on some replays, which are given by name."""
    rows = (
        f'<tr><th scope="row">{html.escape(head)}</th>{"".join(f"<td>{html.escape(cell)}</td>" for cell in cells)}</tr>'
        for head, *cells in comparison.rows([results.summary for results in replays.values()])
    )
    with matplotlib.rc_context(_STYLE):
        plots = [_image(name, draw) for name, draw in _plots(replays)]
    return _PAGE.format(
        title=html.escape(title),
        about=html.escape(about),
        names="".join(f'<th scope="col">{html.escape(name)}</th>' for name in replays),
        rows="\n".join(rows),
        plots="\n".join(plots),
    )


def _plots(replays: Replays) -> Iterator[tuple[str, Callable[[Axes], None]]]:
    """Yields each plot's title, and the function that draws it."""
    summaries = {name: results.summary for name, results in replays.items()}
    queues = comparison.queues_of(list(summaries.values()))
    queues = sorted(queues, key=lambda q: -max(s.queues[q].jobs for s in summaries.values() if q in s.queues))
    del queues[MAX_QUEUES:]

    def by_queue(field: str) -> Callable[[Summary], list[float]]:
        return lambda summary: [getattr(summary.queues.get(queue), field, 0) for queue in queues]

    longest = max((max(by_queue("mean_wait")(each), default=0) for each in summaries.values()), default=0)
    unit, length = _unit(longest)

    def waits(summary: Summary) -> list[float]:
        return [wait / length for wait in by_queue("mean_wait")(summary)]

    yield f"Mean wait by queue, in {unit}", lambda axes: _bars(axes, summaries, queues, waits)
    yield "Mean slowdown by queue", lambda axes: _bars(axes, summaries, queues, by_queue("mean_slowdown"))
    yield "Jobs that waited no longer than", lambda axes: _distribution(axes, replays)
    yield "Containers waiting", lambda axes: _over_time(axes, replays, None)
    for resource in next(iter(replays.values())).used:
        yield f"Allocated: {resource}", lambda axes, name=resource: _over_time(axes, replays, name)  # type: ignore[misc]
    if any(summary.locality for summary in summaries.values()):
        yield (
            "Locality, in % of containers",
            lambda axes: _bars(axes, summaries, ["node", "rack", "elsewhere"], _levels),
        )
    yield (
        "Work lost to preemption",
        lambda axes: _bars(axes, summaries, ["vcore-hours"], lambda each: [each.lost_vcore_seconds / 3600]),
    )


def _levels(summary: Summary) -> list[float]:
    found = summary.locality
    return [100 * part for part in (found.node, found.rack, found.anywhere)] if found else [0, 0, 0]


def _unit(longest: float) -> tuple[str, int]:
    """The name and the seconds of the unit that suits an axis of this length."""
    return next(((unit, length) for unit, length in _UNITS.items() if longest >= 3 * length), ("seconds", 1))


def _bars(
    axes: Axes, summaries: Mapping[str, Summary], groups: Sequence[str], values: Callable[[Summary], list[float]]
) -> None:
    height = 0.8 / len(summaries)
    for index, (name, summary) in enumerate(summaries.items()):
        places = [group - 0.4 + (index + 0.5) * height for group in range(len(groups))]
        axes.bar_label(axes.barh(places, values(summary), height, label=name), fmt="{:,.1f}", padding=2, fontsize=8)
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.set_xlim(0, max(1e-9, *(value for each in summaries.values() for value in values(each)), 0) * 1.12 + 0.1)


def _distribution(axes: Axes, replays: Replays) -> None:
    for name, results in replays.items():
        waits = results.waits
        ranks = sorted({(len(waits) - 1) * step // 500 for step in range(501)}) if waits else []
        axes.plot([max(0.1, waits[rank]) for rank in ranks], [(rank + 1) / len(waits) for rank in ranks], label=name)
    axes.set_xscale("log")
    ticks = [0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 60 * 86400]
    axes.set_xticks([tick for tick in ticks if tick <= max(1.0, axes.get_xlim()[1])])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_duration(seconds)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _over_time(axes: Axes, replays: Replays, resource: str | None) -> None:
    """Plots the allocated part of a resource over time, or with None the number of waiting containers."""
    unit, length = _unit(max(results.summary.span for results in replays.values()))
    for name, results in replays.items():
        series = results.used[resource] if resource else results.waiting
        axes.plot([(point + 0.5) * results.step / length for point in range(len(series))], series, label=name, lw=1)
    axes.set_xlabel(unit)
    axes.set_ylim(0, 1.02 if resource else None)
    if resource:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _image(title: str, draw: Callable[[Axes], None]) -> str:
    """Draws a plot, and returns an <img> that holds it as SVG."""
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left")
    draw(axes)
    if len(axes.get_legend_handles_labels()[1]) > 1:
        figure.legend(loc="outside lower left", ncols=2, frameon=False, fontsize=8)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(title)}" src="data:image/svg+xml;base64,{source}">'
