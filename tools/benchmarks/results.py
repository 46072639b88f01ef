"""Figures as they were measured, kept in a file so that rows can be measured at different times."""

import json
import os
import platform
import statistics
from pathlib import Path

import attrs
import psutil

from tools.benchmarks.processes import Failed

VERSION = 1


@attrs.frozen
class Figure:
    """The samples of one measure, for one system in one of its profiles."""

    measure: str
    system: str
    profile: str
    samples: list[float]  # In seconds, bytes, cores, or so many a second.

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


class Results:
    """The figures in one file, which is written again whenever a figure is added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.versions: dict[str, str] = {}
        self.machine = _machine()
        self._figures: dict[tuple[str, str, str], Figure] = {}
        if path.exists():
            try:
                kept = json.loads(path.read_bytes())
                if kept["version"] != VERSION:
                    raise ValueError(f"its version is {kept['version']}")
                self.versions, self.machine = kept["versions"], kept["machine"]
                self._figures = {tuple(each[:3]): Figure(*each) for each in kept["figures"]}
            except (ValueError, KeyError, TypeError) as error:
                raise Failed(f"{path} does not hold results of version {VERSION}: {error}. Name another.") from None

    def add(self, figure: Figure) -> None:
        """Stores a figure, in place of any earlier one for the same measure, system and profile."""
        self._figures[figure.measure, figure.system, figure.profile] = figure
        self.machine = _machine()
        head = json.dumps({"version": VERSION, "machine": self.machine, "versions": self.versions}, indent=1)
        rows = [[*key, [float(f"{x:.4g}") for x in each.samples]] for key, each in sorted(self._figures.items())]
        lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        partial.write_text(f'{head[:-2]},\n "figures": [\n{lines}\n ]\n}}\n')
        partial.replace(self.path)

    def of(self, measure: str, system: str) -> list[Figure]:
        """Returns a system's figures for one measure, one for each profile."""
        return [each for key, each in self._figures.items() if key[:2] == (measure, system)]

    def starting(self, prefix: str) -> list[Figure]:
        """Returns the figures of every measure whose key starts with `prefix`."""
        return [each for each in self._figures.values() if each.measure.startswith(prefix)]


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores of {model}, {memory:.0f} GiB, Linux {platform.release().partition('-')[0]}"
